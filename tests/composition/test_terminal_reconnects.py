"""`manywire chat` over a connection that drops, to a server that restarts."""

import signal

import anyio
import pytest

from manywire.adapters.models.scripted import Call, Reasoning, ScriptedModel
from manywire.core import Agent, Data, TextDelta, TextEnd, TextStart, tool
from manywire.transports.client import connect
from support.puppets import eventually, texts
from support.servers import ROOT, TOKEN, live, serve, token_is_user
from support.terminal import PROMPT, network_to, piped, terminal

pytestmark = pytest.mark.anyio

DURABLE = "support.durable_app:runtime", "--store", "chats.db"
ENV = {"PYTHONPATH": str(ROOT / "tests")}


async def test_an_answer_goes_on_where_the_connection_dropped():
    goes_on = anyio.Event()

    @tool
    def look() -> int:
        """Look."""
        return 7

    agent = Agent(ScriptedModel([[Reasoning("Hm."), Call("look")], "Seen."]), tools=[look])

    async def handler(ctx):
        ctx.write(Data("mark", 1))
        await agent(ctx)
        for chunk in (TextStart("t"), TextDelta("t", "one \ud83d")):
            ctx.write(chunk)
        await goes_on.wait()
        for chunk in (TextDelta("t", "\ude00 two"), TextEnd("t"), Data("mark", 1)):
            ctx.write(chunk)

    async with live(handler) as server, network_to(server) as net, terminal(net.link) as term:
        await term.say("hi")
        await term.expect("one")
        net.cut()
        goes_on.set()
        await term.expect(PROMPT)
    shown = "[mark] 1\nHm.\n-> look {}\n<- look 7\nSeen.\none 😀 two\n[mark] 1"
    assert term.text.endswith(f"> hi\n{shown}\n\n>")


@pytest.mark.parametrize("lost", ["up", "down"])
async def test_a_message_is_answered_once_whether_or_not_it_had_arrived(puppet, lost):
    async with (
        live(puppet) as server,
        network_to(server) as net,
        terminal(net.link, "--chat", "c") as term,
    ):
        await term.expect(PROMPT)
        net.loses = lost
        term.press("hi\r")
        await net.has_lost.wait()
        net.cut()
        await term.expect(PROMPT)
        assert await texts(server, "c") == ["hi", "re: hi"]
    assert term.text.endswith("> hi\nre: hi\n\n>") and puppet.prompts == [["hi"]]


@pytest.mark.parametrize("lost", ["up", "down"])
async def test_an_approval_counts_once_whether_or_not_it_had_arrived(lost):
    payments = []

    @tool(needs_approval=True)
    def pay() -> int:
        """Pay."""
        payments.append(1)
        return 5

    agent = Agent(ScriptedModel([["Paying.", Call("pay")], "Paid."]), tools=[pay])
    async with live(agent) as server, network_to(server) as net, terminal(net.link) as term:
        await term.say("hi")
        await term.expect(r"why not\]\Z")
        net.loses = lost
        term.press("y\r")
        await net.has_lost.wait()
        net.cut()
        await term.expect(PROMPT)
    assert term.text.endswith("why not] y\n<- pay 5\nPaid.\n\n>") and payments == [1]


@pytest.mark.parametrize("is_reopened", [False, True])
async def test_after_a_reconnect_a_message_follows_what_is_on_the_screen(puppet, is_reopened):
    async with live(puppet) as server, network_to(server) as net, connect(net.link) as tab:
        if is_reopened:
            await tab.ask("c", "one")
        async with terminal(net.link, "--chat", "c") as term:
            if not is_reopened:
                await term.say("one")
            await term.expect(PROMPT)
            question, _ = await tab.history("c")
            async with tab.edit("c", question.id, "other") as answer:
                await answer.whole()
            net.cut()
            term.press("next\r")
            await term.expect("re: next")
    assert puppet.prompts[-1] == ["one", "re: one", "next"]


async def test_ctrl_c_ends_the_wait_for_a_server_and_open_takes_up_the_answer(puppet):
    async with (
        live(puppet) as server,
        network_to(server) as net,
        terminal(net.link, "--chat", "c") as term,
    ):
        await term.say("hold")
        await term.expect("re:")
        net.is_up = False
        net.cut()
        await term.expect("Waiting for the server")
        term.press("\x03")
        await term.expect("/open c shows")
        net.is_up = True
        await term.say("/open c")
        await term.expect("> hold\nre:")
        net.cut()
        puppet.release("hold")
        await term.expect(PROMPT)
    assert term.text.endswith("> /open c\n\n> hold\nre: hold\n\n>")


@pytest.mark.parametrize(
    ("kind", "how", "rest"),
    [
        ("same", signal.SIGTERM, ", and more."),
        ("other", signal.SIGKILL, "(That step was taken back.)\nSecond try."),
        ("shorter", signal.SIGTERM, "(The end of that text was taken back.)"),
        ("reordered", signal.SIGKILL, '(That step was taken back.)\n[note] "again"\nSecond try.'),
    ],
)
async def test_an_answer_goes_on_after_a_restart(tmp_path, port, kind, how, rest):
    options = {"port": port, "cwd": tmp_path, "env": ENV}
    async with (
        serve(*DURABLE, **options) as first,
        terminal(first.url, "--token", TOKEN) as term,
    ):
        await term.say(f"{kind} a")
        await term.expect("First try")
        first.process.send_signal(how)
        await first.process.wait()
        await term.expect(r"Trying again\.\)")
        async with serve(*DURABLE, **options):
            await term.expect(PROMPT)
    assert term.text.endswith(f"Trying again.)\n{rest}\n\n>")
    assert [term.text.count(text) for text in ("Paying.", "-> pay", "<- pay", "First")] == [1] * 4
    assert (tmp_path / "a.paid").read_text() == "paid\n"


async def test_a_token_that_no_longer_works_is_explained(puppet):
    async with live(puppet, auth=lambda given: is_valid and token_is_user(given)) as server:
        is_valid = True
        async with network_to(server) as net, terminal(net.link) as term:
            await term.expect(PROMPT)
            is_valid = False
            net.cut()
            term.press("hi\r")
            await term.expect("Use the link that the server printed")
            assert await term.process.wait() == 1


async def test_a_script_gets_each_answer_whole_and_once(puppet):
    async def cut_halfway():
        await eventually(lambda: puppet.prompts)
        net.cut()
        puppet.release("hold")

    async with (
        live(puppet) as server,
        network_to(server) as net,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(cut_halfway)
        status, out, _ = await piped(net.link, input=b"hold\nnext\n")
    assert (status, out) == (0, "re: hold\nre: next\n")


async def test_a_message_that_closes_the_socket_by_its_size_is_not_sent_again():
    async with serve("--store", "memory", "--limit", "request_size=1000") as server:
        lines = b"x" * 5_000_000 + b"\nweather in Oslo\n"
        status, out, err = await piped(server.url, "--token", TOKEN, input=lines)
    assert status == 1 and "Oslo" in out and "Trying again" not in err
