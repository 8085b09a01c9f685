"""A client that sends its whole chat each time is understood, though most of it is passed over."""

import json

import pytest

from manywire.core import Limits
from support.servers import live
from support.wire import Events, text_of, user

pytestmark = pytest.mark.anyio


async def echo(ctx):
    ctx.write_text(f"{len(ctx.messages)} {ctx.messages[-1].text} {dict(ctx.body)}")


def history(count):
    roles = ["user", "assistant"] * (count // 2)
    return [user("Some words. " * 100, f"m{n}") | {"role": role} for n, role in enumerate(roles)]


async def take_turn(client, messages, *texts, **fields):
    """Send as the stock client does, and return the answer's text."""
    messages += map(user, texts)
    chunks = await (await client.send("chat", *messages, **fields)).rest()
    messages.append(user(text_of(chunks), chunks[0]["messageId"]) | {"role": "assistant"})
    return text_of(chunks)


@pytest.mark.parametrize("is_socket", [False, True])
async def test_the_values_of_earlier_messages_are_not_decoded_again(is_socket):
    messages = history(100)
    async with live(echo, limits=Limits(request_values=800)) as http, http.socket() as socket:
        for number in range(40):
            answer = await take_turn(socket if is_socket else http, messages, "Hi")
            assert answer == f"{101 + 2 * number} Hi {{}}"
        assert (await http.send("other", *messages, "Hi")).status == 413


async def test_any_order_of_keys_and_a_body_with_messages_of_its_own():
    messages = [dict(reversed(message.items())) for message in history(60)]
    others = history(14)
    async with live(echo) as http:
        for number in range(3):
            messages.append(user("Hi"))
            body = {"early": {"messages": others[:number]}, "messages": messages, "late": others}
            data = json.dumps(body | {"id": "chat"}, separators=(",", ":"))
            headers = {"Content-Type": "application/json"}
            chunks = await Events(await http.call("POST", data=data, headers=headers)).rest()
            del body["messages"]
            assert text_of(chunks) == f"{61 + 2 * number} Hi {body}"
            messages.append(user("", chunks[0]["messageId"]) | {"role": "assistant"})


async def test_a_copy_of_the_messages_in_the_body_is_read_whole():
    async def count(ctx):
        ctx.write_text(f"{len(ctx.messages)} {len(ctx.body.get('copy', {}).get('messages', ()))}")

    messages = history(60)
    async with live(count) as http:
        await take_turn(http, messages, "A")
        messages.append(user("B"))
        body = {"copy": {"messages": messages}, "id": "chat", "messages": messages}
        assert text_of(await Events(await http.call("POST", json=body)).rest()) == "63 63"


async def test_edits_retries_and_many_new_messages():
    messages = history(60)
    async with live(echo) as http:
        await take_turn(http, messages, "A")
        assert await take_turn(http, messages, *"abcdefghijklmnopqrstuvwxyz") == "88 z {}"
        del messages[-1]
        assert await take_turn(http, messages, trigger="regenerate-message") == "88 z {}"
        messages[40:] = [user("Edited", "m40")]
        assert await take_turn(http, messages, messageId="m40") == "41 Edited {}"
        assert await take_turn(http, messages, "B") == "43 B {}"


async def test_a_copy_of_the_chat_under_another_id_is_read_whole():
    messages = history(60)
    async with live(echo) as http:
        await take_turn(http, messages, "A")
        assert text_of(await http.ask("copy", *messages, "B")) == "63 B {}"


@pytest.mark.parametrize(
    ("fault", "words"),
    [({"role": "system"}, "messages[62].role"), ({"id": 5}, "messages[62].id")],
)
async def test_a_fault_is_named_by_its_place_in_the_whole_request(fault, words):
    messages = history(60)
    async with live(echo) as http:
        await take_turn(http, messages, "A")
        events = await http.send("chat", *messages, user("B") | fault)
        assert (events.status, words in await events.response.text()) == (400, True)
