"""A turn in a chat that its node remembers sends the model what any other node would."""

import copy
import gc
import itertools
import json
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress

import anyio
import attrs
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.adapters.models.responses import ResponsesModel
from manywire.adapters.stores.sqlite import SQLiteStore
from manywire.composition import Runtime
from manywire.core import Agent, Data, File, Limits, Message, Refusal, User, tool
from support import mock_responses as responses
from support.chatting import calls_of
from support.files import attached, inline, photo
from support.mock_openai import call, calls, delta, mock_openai, refusal, says
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ANN = User("ann")


async def read(size: int) -> dict:
    """Read a log."""
    return {"lines": ["a line of the log"] * size}


@tool(needs_approval=True)
async def pay() -> str:
    """Pay."""
    return "paid"


def reply_to(body):
    """Answer by a checksum of the request, so that one wrong prompt changes all that follows."""
    number = zlib.crc32(json.dumps(body).encode())
    draw = random.Random(number)
    name, arguments = draw.choice(
        [("read", '{"size": 2}'), ("read", '{"size": 90}'), ("pay", "{}")]
    )
    kind = draw.choice(["text"] * 6 + ["call"] * 4 + ["failure"])
    if kind == "failure":
        return refusal(401, "No.")
    if "messages" in body:
        said = (
            calls(call(name, arguments, id=f"c{number}")) if kind == "call" else says(f"{number}")
        )
        return [delta(reasoning_content="Hm"), *said]
    thought = responses.thought("Hm", id=f"rs_{number}", encrypted_content=f"{number}")
    if kind == "text":
        return responses.responds(thought, responses.message(f"{number}", id=f"msg_{number}"))
    ids = {"id": f"fc_{number}", "call_id": f"c{number}"}
    return responses.responds(thought, responses.function_call(name, arguments, **ids))


def spoil(messages):
    """Change all that can be changed in these messages, which are a list."""
    for message in messages:
        message.notes.clear()
        if message.role == "user" and message.metadata:
            message.metadata["author"]["name"] = "Spoilt"
        for each in message.tool_calls:
            if isinstance(each.output, dict):
                each.output["lines"].append("spoilt")
    del messages[:1]


class Spoiling(ChatCompletionsModel):
    async def generate(self, request, output):
        for each in (each for message in request.messages for each in message.tool_calls):
            each.input["spoilt"] = each.input.get("spoilt", 0) + 1
        return await super().generate(request, output)


def handler_for(url):
    def agent(model=ChatCompletionsModel, name="m", **options):
        options = {"tools": [read, pay], "max_steps": 4, "retries": 0} | options
        return Agent(model(name, base_url=url), name="agent", **options)

    def drop_second(_, plan):
        del plan.messages[1:2]

    agents = [
        *[agent(), agent(instructions="Be brief.", tools=[]), agent(context_window=1500)] * 2,
        *(agent(name=name) for name in ("other", "other", "gemini", "kimi", "mistral")),
        *[agent(ResponsesModel), agent(ResponsesModel, "other")] * 2,
        agent(Spoiling),
        agent(prepare_step=drop_second),
    ]

    async def handler(ctx):
        draw = random.Random(ctx.body.get("seed"))
        if draw.random() < 0.15:
            spoil(ctx.messages)
        elif draw.random() < 0.2:
            shown = [(m.text, m.author, (m.metadata or {}).get("version")) for m in ctx.messages]
            ctx.write_text(f"{zlib.crc32(repr(shown).encode())}")
        await draw.choice(agents)(ctx)

    return handler


async def act(draw, node, chat, name):
    """Do one thing to a chat, which may be refused. Return its history before that."""
    chats, history = node.runtime.chats, await node.history(chat)
    who = draw.choice(["ann"] * 7 + ["bob"]) if len(history) > 10 else "ann"
    http, message = node.as_user(who), user(f"Message {name}. " * draw.choice([1, 40]), name)
    some = draw.choice(history[-6:] if draw.random() < 0.7 else history) if history else None
    kind = draw.choice([*"sssssssseerrvvpf", "erase"]) if history else "s"
    options = {"seed": draw.random()}
    calls_made = calls_of(history[-1]) if history else []
    if waiting := [each for each in calls_made if each["state"] == "approval-requested"]:
        kind = draw.choice([kind, "approve"])
    events = None
    if kind == "s":
        events = await http.send(chat, message, **options)
    elif kind == "f":
        data = draw.choice([(photo(90_000),), (b"Some notes", "notes.txt", "text/plain")])
        events = await http.send(chat, attached(inline(*data), id=name), **options)
    elif kind == "e":
        events = await http.send(
            chat, message | {"id": some["id"]}, messageId=some["id"], **options
        )
    elif kind == "r":
        events = await http.send(chat, some, trigger="regenerate-message", **options)
    elif kind == "approve":
        for each in waiting:
            each.update(state="approval-responded", approval=each["approval"] | {"approved": True})
        events = await http.send(chat, history[-1], messageId=history[-1]["id"], **options)
    with suppress(Refusal):
        if kind == "v":
            await chats.select(chat, some["id"], 0, User(who))
        elif kind == "p":
            await chats.post(chat, Message.from_wire(message), user=User(who))
        elif kind == "erase":
            await chats.erase_user("bob")
    if events and events.status == 200:
        await events.rest()
    assert not events or events.status < 500
    return [(m["id"], m.get("metadata", {}).get("version"), text_of(m)) for m in history]


async def prompts_of(seed, store, mock, limits):
    draw, ids, chat = random.Random(seed), itertools.count(), f"chat-{limits.cache_memory}"
    options = {
        "store": store,
        "limits": limits,
        "authorize": lambda *_: True,
        "generate_id": lambda: f"answer-{next(ids)}",
        "on_finish": lambda result: len(result.messages) % 5 or spoil(result.messages),
    }
    async with AsyncExitStack() as stack:
        handler = handler_for(mock.url)
        nodes = [await stack.enter_async_context(live(handler, **options)) for _ in range(2)]
        shown = [await act(draw, nodes[draw.random() < 0.25], chat, f"q{n}") for n in range(70)]
    bodies, mock.bodies = mock.bodies, []
    assert len(bodies) > 40
    return [*bodies, *shown]


@pytest.mark.parametrize("seed", range(2))
async def test_prompts_and_histories_are_the_same_with_and_without_the_cache(any_store, seed):
    async with mock_openai(reply_to) as mock:
        cold = await prompts_of(seed, any_store, mock, Limits(cache_memory=1))
        warm = await prompts_of(seed, any_store, mock, Limits())
    for expected, found in zip(cold, warm, strict=True):
        assert found == expected


class CountingStore(SQLiteStore):
    loaded = 0

    async def load(self, chat_id, span=None):
        chat = await super().load(chat_id, span)
        self.loaded += len(chat.messages)
        return chat


async def ask(runtime, chat, text):
    await (await runtime.chats.start(chat, text, user=ANN)).result()


@pytest.mark.parametrize(("limits", "is_kept"), [(Limits(), True), (Limits(cache_memory=1), False)])
async def test_a_turn_loads_only_the_end_of_a_chat_that_fits_the_cache(db, limits, is_kept):
    async def count(ctx):
        seen.append(len(ctx.messages))

    seen, store = [], CountingStore(db)
    async with live(count, store=store, limits=limits) as http:
        for _ in range(20):
            store.loaded = 0
            await http.ask("chat", "Hi")
    assert seen == [*range(1, 40, 2)]
    assert (store.loaded < 20) == is_kept


async def test_a_handlers_changes_hold_for_its_own_run_alone():
    async def handler(ctx):
        if ctx.messages[-1].text == "Forget":
            ctx.messages[0].metadata["spoilt"] = True
            del ctx.messages[1:3]
        firsts.append(ctx.messages[0].metadata)
        await Agent(model)(ctx)

    firsts, model = [], ScriptedModel([["1"], ["2"], ["3"], ["4"], ["5"]])
    async with Runtime(handler, store="memory") as runtime:
        for text in ("A", "B", "C", "Forget", "D"):
            await ask(runtime, "chat", text)
    texts = [" ".join(message.text for message in request.messages) for request in model.requests]
    assert texts[3:] == ["A 2 C 3 Forget", "A 1 B 2 C 3 Forget 4 D"]
    assert ["spoilt" in metadata for metadata in firsts] == [False, False, False, True, False]


async def test_one_models_form_of_the_chat_is_not_sent_to_another():
    async with mock_openai(lambda _: [delta(reasoning_content="Hm"), *says("Fine.")]) as mock:
        agents = {name: Agent(ChatCompletionsModel(name, base_url=mock.url)) for name in "ab"}
        async with live(lambda ctx: agents[ctx.messages[-1].text](ctx)) as http:
            for name in "aaaaba":
                await http.ask("chat", name)
    counts = [json.dumps(body).count("reasoning_content") for body in mock.bodies]
    assert counts == [0, 1, 2, 3, 0, 4]


async def test_a_second_author_puts_labels_on_the_earlier_messages():
    model = ScriptedModel([["Fine."]] * 5)
    async with live(Agent(model), authorize=lambda *_: True) as http:
        for name in ("ann", "ann", "ann", "ann", "bob"):
            await http.as_user(name).ask("chat", "Hi")
    counts = [sum("Speaker" in m.text for m in request.messages) for request in model.requests]
    assert counts == [0, 0, 0, 0, 5]


async def test_a_message_that_prepare_step_gives_another_author_gets_another_label():
    def set_author(ctx, plan):
        plan.messages[0] = attrs.evolve(plan.messages[0], author=ctx.messages[-1].text)

    model = ScriptedModel([["Fine."]] * 6)
    async with live(Agent(model, prepare_step=set_author), authorize=lambda *_: True) as http:
        await http.as_user("bob").ask("chat", "bob")
        for author in ("bob", "bob", "ann", "nobody", "bob"):
            await http.as_user("ann").ask("chat", author)
    labels = [request.messages[0].text[:10] for request in model.requests]
    assert labels[2:] == ["[Speaker 1", "[Speaker 2", "bob", "[Speaker 1"]


async def test_a_thread_may_read_the_messages_while_an_agent_starts():
    class Waiting:
        """Lets the thread read another message in the middle of a comparison."""

        def __eq__(self, other):
            with ThreadPoolExecutor() as threads:
                threads.submit(self.messages.__getitem__, 1).result()
            return True

    async def handler(ctx):
        if len(ctx.messages) > 1:
            ctx.messages[0].metadata["author"] = waiting = Waiting()
            waiting.messages = ctx.messages
        await Agent(ScriptedModel([["Fine."]]))(ctx)

    async with live(handler) as http:
        assert [text_of(await http.ask("chat", "Hi")) for _ in range(2)] == ["Fine."] * 2


async def test_the_messages_can_be_used_as_a_list():
    async def handler(ctx):
        messages, more = ctx.messages, [Message.user("More")]
        ctx.write(Data("chat", messages))
        plain = copy.deepcopy(messages)
        seen.append([messages == plain, (messages + more)[:-1] == (more + messages)[1:] == plain])

    seen = []
    async with live(handler) as http:
        for _ in range(3):
            chunks = await http.ask("chat", "Hi")
        (data,) = (chunk["data"] for chunk in chunks if chunk["type"] == "data-chat")
        assert data == (await http.history("chat"))[:-1]
    assert seen == [[True, True]] * 3


def is_in_memory(chat):
    gc.collect()
    return any(type(it) is Message and it.id == f"first of {chat}" for it in gc.get_objects())


async def fill(runtime, chat):
    await ask(runtime, chat, Message.from_wire(user("Secret " * 5000, f"first of {chat}")))
    for _ in range(2):
        await ask(runtime, chat, "And?")


async def until_forgotten(chat):
    with anyio.fail_after(20):
        while is_in_memory(chat):
            await anyio.sleep(0.5)


@pytest.mark.parametrize("how", ["delete", "erase"])
async def test_a_node_forgets_what_another_has_erased(db, how):
    async def agent(ctx):
        await Agent(ScriptedModel([["Fine."]]))(ctx)

    async with Runtime(agent, store=db) as runtime, Runtime(agent, store=db) as other:
        await fill(runtime, how)
        assert is_in_memory(how)
        await other.chats.add_member(how, "bob")
        await other.chats.post(how, "Me too", user=User("bob"))
        await (other.chats.delete(how, ANN) if how == "delete" else other.chats.erase_user("ann"))
        await until_forgotten(how)


async def test_the_chat_that_has_rested_longest_makes_room():
    async def handler(ctx):
        ctx.write_text("Fine.")

    async with Runtime(handler, store="memory", limits=Limits(cache_memory=200_000)) as runtime:
        for chat in "abcde":
            await fill(runtime, chat)
        await until_forgotten("a")
        assert is_in_memory("e")


async def test_the_last_answer_counts_towards_the_limit():
    async def handler(ctx):
        calls_made = [Call("read", {"size": 20_000})] if ctx.messages[-1].text == "Read" else []
        await Agent(ScriptedModel([*calls_made, "Fine."]), tools=[read])(ctx)

    async with Runtime(handler, store="memory", limits=Limits(cache_memory=200_000)) as runtime:
        await fill(runtime, "large")
        assert is_in_memory("large")
        await ask(runtime, "large", "Read")
        await until_forgotten("large")


async def test_the_bytes_of_small_files_do_not_stay_in_memory():
    async def agent(ctx):
        await Agent(ScriptedModel([["Fine."]]))(ctx)

    def is_file_in_memory():
        gc.collect()
        return any(type(it) is File and it.url == part["url"] for it in gc.get_objects())

    part = inline(photo(seed=7))
    async with live(agent) as http:
        for message in (attached(part), "And?", "And?"):
            await http.ask("chat", message)
        with anyio.fail_after(20):
            while is_file_in_memory():
                await anyio.sleep(0.5)
