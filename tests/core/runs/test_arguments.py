"""`runtime.chats` refuses what it could not carry out, and changes nothing."""

from datetime import UTC, datetime, timedelta

import pytest

from manywire.composition import Runtime
from manywire.core import (
    BadRequest,
    Deleted,
    Message,
    NotFound,
    Refusal,
    ToolPart,
    UsageError,
    User,
)

pytestmark = pytest.mark.anyio

ANN = User("ann")
THEN = datetime(2020, 1, 1, tzinfo=UTC)
OPEN_CALL = Message("m", "assistant", [ToolPart("c", "look", "input-available", {})])


async def answer(ctx):
    ctx.write_text("Hello.")


def imported(chats, **times):
    return chats.import_chat("new", [Message.user("hi")], owner=ANN, **times)


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda c: c.start("a\nb", "hi", user=ANN), UsageError, "no control characters"),
        (lambda c: c.post("c", OPEN_CALL, user=ANN), UsageError, "needs a result"),
        (lambda c: c.run([], user=ANN), UsageError, "nothing to answer"),
        (lambda c: c.run("hi", user=ANN, continues=Message.user("x")), UsageError, "was paused"),
        (lambda c: c.history("c", ANN, limit=0), BadRequest, "at least 1"),
        (lambda c: c.history("c", ANN, before="absent"), NotFound, "no message with this id"),
        (lambda c: c.list_chats(ANN, 0), BadRequest, "at least 1"),
        (lambda c: c.erase_user(""), UsageError, "not empty"),
        (lambda c: c.erase_user("ann", usage_to=""), UsageError, "usage_to: .*not empty"),
        (lambda c: c.erase_user("ann", usage_to="ann"), UsageError, "another id"),
        (lambda c: c.purge(older_than=timedelta(days=-1)), UsageError, "delete everything"),
        (lambda c: imported(c, created_at=THEN.replace(year=1960)), UsageError, "before 1970"),
        (
            lambda c: imported(c, created_at=THEN, updated_at=THEN - timedelta(1)),
            UsageError,
            "before created_at",
        ),
    ],
)
async def test_a_bad_argument_is_named(call, kind, cause):
    async with Runtime(answer, store="memory") as runtime:
        chats = runtime.chats
        await (await chats.start("c", "hi", user=ANN)).result()
        before = await chats.history("c", ANN)
        with pytest.raises(kind, match=cause):
            await call(chats)
        assert (await chats.history("c", ANN), await chats.history("new", ANN)) == (before, [])


async def test_a_generated_id_that_the_chat_has_does_not_replace_that_answer():
    async with Runtime(answer, store="memory", generate_id=lambda: "same") as runtime:
        chats = runtime.chats
        await (await chats.start("c", "hi", user=ANN)).result()
        before = await chats.history("c", ANN)
        with pytest.raises(Refusal):
            await chats.start("c", "again", user=ANN)
        assert await chats.history("c", ANN) == before


async def test_the_result_of_a_run_whose_chat_is_deleted_says_so():
    async with Runtime(answer, store="memory") as runtime:
        run = await runtime.chats.start("c", "hi", user=ANN)
        await run.result()
        await runtime.chats.delete("c", ANN)
        with pytest.raises(Deleted):
            await run.result()
