"""Two users do all that a chat allows, at random, on three nodes that keep restarting."""

import json
import os
import random
from collections import Counter, defaultdict
from contextlib import AsyncExitStack

import anyio
import pytest
import structlog.testing

from manywire.adapters.models import Call, ScriptedModel
from manywire.composition import Runtime
from manywire.composition.storage import load_store
from manywire.core import Agent, Limits, Refusal, User, tool
from manywire.core.chats.chat import Span
from manywire.core.engine.tasks import background
from manywire.core.protocol.chunks import Ending, Error, Start
from manywire.core.protocol.reducer import Reducer
from manywire.transports.dialects.ai_sdk.requests import read_send
from support.cluster import decided, eventually
from support.puppets import anyone
from support.wire import text_of, typed_text, user

pytestmark = pytest.mark.anyio
SEEDS = range(*map(int, os.environ.get("RANDOM_USE_SEEDS", "1").split(":")))
"""Set `RANDOM_USE_SEEDS=10:99` to try a range of them."""
LIMITS = Limits(shutdown_grace=0.02, resume_attempts=99, queued_sends=99)
CHATS = "abc"
ANN = User("ann")
USERS = [ANN, ANN, User("bob", data="only one node has this")]


class Screen:
    """A client. `answers` has each message that it saw to its end, and `history` a room's."""

    def __init__(self, *, folds=True):
        self.answers, self.history, self.ended = [], [], anyio.Event()
        self._folds, self._reducer = folds, None

    def write(self, chunk):
        if isinstance(chunk, Start) and self._folds:
            self._reducer = Reducer()
        if self._reducer:
            self._reducer.apply(chunk)
        if isinstance(chunk, Ending):
            if self._reducer and not isinstance(chunk, Error):
                self.answers.append(self._reducer.message)
            self.ended.set()

    def show_history(self, start, bodies, has_earlier):
        self.history[start:] = map(json.loads, bodies)

    def write_transient(self, *_):
        pass

    show_presence = refuse = write_transient


class World:
    """The nodes, their agent, and a record of all that happened."""

    def __init__(self, seed, tasks, **options):
        self.random, self.tasks, self.options = random.Random(seed), tasks, options
        self.nodes, self.members, self.exits = {}, {}, {}
        self.effects, self.regenerated = Counter(), Counter()
        self.accepted, self.finished = defaultdict(list), defaultdict(list)
        self.screens, self.open_streams = [], []
        self.agent = Agent(ScriptedModel(self._step), tools=[self.look, self.pay])

    @tool
    async def look(self, question: str, step: int) -> None:
        """Look."""
        self.effects[question, step] += 1
        await self.pause()

    @tool(needs_approval=True)
    async def pay(self, question: str, step: int) -> None:
        """Pay."""
        self.effects[question, step] += 1
        await self.pause()

    def _step(self, request):
        start = max(n for n, message in enumerate(request.messages) if message.role == "user")
        question, *steps = typed_text(request.messages[start]).split()
        done = sum(len(message.tool_calls) for message in request.messages[start:])
        calls = [Call(name, {"question": question, "step": done}) for name in steps[done:]]
        return ["About ", self.pause, f"{question}.", *calls[:1]]

    async def pause(self):
        await anyio.sleep(self.random.choice([0, 0, 0.002, 0.01, 0.04]))

    async def _on_finish(self, result):
        self.finished[result.message.id].append(result.message.parts)
        await self.pause()

    async def serve(self, name, *, task_status):
        options = {"authorize": anyone, "limits": LIMITS, "on_finish": self._on_finish}
        leave, left = self.exits[name] = anyio.Event(), anyio.Event()
        async with AsyncExitStack() as stack:
            runtime = Runtime(self.agent, **options, **self.options)
            await stack.enter_async_context(runtime)
            for chat in CHATS:
                self.screens.append(member := Screen())
                self.members[name, chat] = member
                await stack.enter_async_context(runtime.chats.join(chat, ANN, member))
            self.nodes[name] = runtime.chats
            task_status.started()
            await leave.wait()
            await runtime.chats.shut_down()
        left.set()

    async def close(self, name):
        del self.nodes[name]
        leave, left = self.exits[name]
        leave.set()
        await left.wait()

    async def restart(self):
        if len(self.nodes) > 1:
            await self.close(name := self.random.choice(sorted(self.nodes)))
            await self.tasks.start(self.serve, name)

    def _node(self):
        return self.nodes[self.random.choice(sorted(self.nodes))]

    def _question(self, message_id=None):
        name = f"q{self.random.getrandbits(40)}"
        steps = self.random.choices(["look", "look", "pay"], k=self.random.randrange(3))
        return user(" ".join([name, *steps]), message_id or name)

    async def history(self, chat):
        return [json.loads(body) for body in await self._node().history(chat, ANN)]

    async def _watch(self, screen, what):
        self.open_streams.append(what)
        await screen.ended.wait()
        self.open_streams.remove(what)

    async def _request(self, chat, message, *, is_new=False, **fields):
        fields |= {"id": chat, "messages": [message], "key": "a-secret"}
        screen, who = Screen(folds=message["role"] == "user"), self.random.choice(USERS)
        self.screens.append(screen)
        with self._node().send(read_send(fields, LIMITS), who, screen) as submission:
            asked_after = [*self.accepted[chat]]
            await submission.accepted()
            if is_new:
                self.accepted[chat].append((message["id"], [name for name, _ in asked_after]))
            await self._watch(screen, fields)

    async def send(self, chat):
        when_busy = self.random.choice(["interrupt", "steer", "queue", "queue", "refuse"])
        await self._request(chat, question := self._question(), is_new=True, whenBusy=when_busy)
        if self.random.random() < 0.2:
            await self._request(chat, question)

    async def approve(self, chat):
        for last in (await self.history(chat))[-1:]:
            if last.get("metadata", {}).get("outcome") == "paused":
                await self._request(chat, decided(last))

    async def go_on(self, chat):
        for last in (await self.history(chat))[-1:]:
            await self._request(chat, last, trigger="continue", messageId=last["id"])

    async def rewrite(self, chat):
        for last in [m for m in await self.history(chat) if m["role"] == "user"][-1:]:
            if self.random.random() < 0.5:
                await self._request(chat, self._question(last["id"]), messageId=last["id"])
            else:
                self.regenerated[text_of(last).split()[0]] += 1
                await self._request(chat, last, trigger="regenerate-message")

    async def stop(self, chat):
        await self._node().stop(chat, self.random.choice(USERS))

    async def resume(self, chat):
        self.screens.append(screen := Screen())
        async with self._node().resume(chat, ANN, screen) as is_found:
            if is_found:
                await self._watch(screen, f"resume {chat}")

    async def attempt(self, action, chat):
        try:
            await action(chat)
        except Refusal as refusal:
            assert refusal.status in (409, 503), refusal


@pytest.fixture(params=["sqlite", "postgres", "postgres and redis"])
def options(request, tmp_path):
    if request.param == "sqlite":
        return {"store": tmp_path / "chats.db"}
    bus = request.getfixturevalue("redis").url() if "redis" in request.param else None
    return {"store": request.getfixturevalue("postgres").new_database(), "bus": bus}


@pytest.mark.parametrize("seed", SEEDS)
async def test_every_message_is_answered_once_and_every_viewer_agrees(options, seed):
    async def has_settled():
        for chat in CHATS:
            tasks.start_soon(world.attempt, world.approve, chat)
        chats = [await store.load(chat) for chat in CHATS]
        return not world.open_streams and not any(c.live_run or c.queue for c in chats)

    async def members_agree():
        histories = {chat: await world.history(chat) for chat in CHATS}
        return all(m.history == histories[chat] for (_, chat), m in world.members.items())

    with structlog.testing.capture_logs() as logs:
        async with (store := load_store(options["store"])).open(), background() as tasks:
            world = World(seed, tasks, **options)
            for name in range(3):
                await tasks.start(world.serve, name)
            actions = [world.send] * 3 + [world.approve] * 3
            actions += [world.go_on, world.rewrite, world.stop, world.resume]
            async with anyio.create_task_group() as restarts:
                for number in range(100):
                    tasks.start_soon(world.attempt, *map(world.random.choice, (actions, CHATS)))
                    if number % 25 == 20:
                        restarts.start_soon(world.restart)
                    await world.pause()
            await eventually(has_settled)
            await eventually(members_agree)
            chats = [await store.load(chat, Span()) for chat in CHATS]
            stored = {chat: {node.id for node in await store.outline(chat)} for chat in CHATS}
            for name in range(3):
                await world.close(name)

    assert [entry for entry in logs if entry["log_level"] == "error"] == []
    for chat in chats:
        assert [m.role for m in chat.messages] == ["user", "assistant"] * (len(chat.messages) // 2)
        assert not any(message.request_body for message in chat.messages[:-1])
        ids = [message.id for message in chat.messages]
        assert len(set(ids)) == len(ids)
        for name, earlier in world.accepted[chat.id]:
            assert name in stored[chat.id]
            assert name not in ids or not set(ids[ids.index(name) :]) & set(earlier)
    for (question, _), count in world.effects.items():
        assert count <= 1 + world.regenerated[question]
    for answer in (answer for screen in world.screens for answer in screen.answers):
        assert answer.parts in world.finished[answer.id]
