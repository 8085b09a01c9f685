"""An erasure on one node ends the user's joins on another."""

import pytest

from manywire.core import User
from support.cluster import until_ready
from support.puppets import Puppet, anyone, joined, refusal
from support.servers import live

pytestmark = pytest.mark.anyio


async def test_the_bus_ends_a_join_of_a_chat_that_holds_nothing_of_the_user(postgres, redis):
    options = {"store": postgres.new_database(), "bus": redis.url(), "authorize": anyone}
    async with live(Puppet(), **options) as one, live(Puppet(), **options) as other:
        await until_ready([one, other], bus=True)
        async with one.socket() as ann, other.as_user("bob").socket() as bob:
            own, room = await joined(ann, "c"), await joined(bob, "c")
            while not any(m["user"] == "bob" for f in own.frames for m in f.get("joined", ())):
                await own.frame("presence")
            await one.runtime.chats.erase_user("bob")
            assert await refusal(room) == (403, "This user was erased.")


async def test_with_no_bus_the_revoked_login_ends_it(postgres):
    logins = {"ann": User("ann"), "bob": User("bob")}
    options = {"store": postgres.new_database(), "auth": lambda sent: logins.get(sent.token)}
    async with (
        live(Puppet(), authorize=anyone, **options) as one,
        live(Puppet(), authorize=anyone, **options) as other,
        other.as_user("bob").socket() as bob,
    ):
        room = await joined(bob, "c")
        del logins["bob"]
        await one.runtime.chats.erase_user("bob")
        await one.ask("c", "secret")
        assert (await refusal(room))[0] == 401
        assert "secret" not in str(room.frames)
