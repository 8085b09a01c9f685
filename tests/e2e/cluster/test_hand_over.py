"""Work that one node accepts and another carries out."""

import anyio
import pytest

from manywire.adapters.buses.redis import RedisBus
from manywire.core import durable
from support.cluster import eventually, summary
from support.puppets import Puppet, begun, texts
from support.servers import live
from support.wire import user

pytestmark = pytest.mark.anyio


@pytest.fixture
def shared(postgres, redis):
    return {"store": postgres.new_database(), "bus": redis.url()}


async def test_a_closing_node_offers_its_durable_run_on_the_bus(shared, redis):
    old, new, offers = durable(Puppet()), durable(Puppet()), []
    new.release("hold")
    listener = RedisBus(redis.url())
    listener.subscribe("work", offers.append)
    async with listener.open(), live(old, **shared) as first, live(new, **shared) as second:
        await begun(await first.send("c", "hold"))
        await first.runtime.chats.shut_down(grace=0)

        async def answered():
            return len(history := await second.history("c")) == 2 and offers and history

        assert summary(await eventually(answered)) == ["hold", ("re: hold", "completed")]
    assert (offers, old.prompts, new.prompts) == ([b"c"], [["hold"]], [["hold"]])


async def test_a_queued_edit_that_needs_no_answer_ends_its_senders_stream_on_another_node(shared):
    puppet = Puppet()
    options = shared | {"on_busy": "queue", "should_answer": lambda send: send.text != "note"}
    async with live(puppet, **options) as first, live(puppet, **options) as second:
        await begun(await first.send("c", user("hold", "q")))
        edit = await second.send("c", user("note", "q"), messageId="q")
        puppet.release("hold")
        with anyio.fail_after(30):
            assert [chunk["type"] for chunk in await edit.rest()] == ["start", "finish"]
        assert await texts(second, "c") == ["note"]
    assert puppet.prompts == [["hold"]]
