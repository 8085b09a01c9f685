"""`manywire chat` puts a tool's question, and shows sources, failures and lost replies."""

import pytest

from manywire.adapters.models import Call
from manywire.core import Context, Finish, SourceDocument, SourceUrl, ToolError, tool
from support.crashes import stateless
from support.servers import live
from support.terminal import PROMPT, network_to, piped, terminal

pytestmark = pytest.mark.anyio

ALLOW, ANSWER = r"Allow it.*\]\Z", r"Answer .*:\Z"


async def test_a_question_is_asked_until_its_answer_fits_or_is_declined():
    async def order(ctx: Context):
        return await ctx.ask("How many?", int)

    agent = stateless(Call("order"), "Done.", tools=[order])
    async with live(agent) as server, terminal(f"{server.url}/#token=ann") as term:
        await term.say("hi")
        await term.expect(r"How many\?\nReply with a whole number\.")
        await term.say("a few", ANSWER)
        await term.expect("That does not fit")
        await term.say("\uff14\uff12", ANSWER)
        await term.expect("<- order 42\n")
        await term.say("/new")
        await term.say("hi")
        await term.say("", ANSWER)
        await term.expect("<- order failed: The user gave no answer: They declined")


@pytest.mark.parametrize("lost", ["up", "down"])
async def test_an_approval_counts_once_whether_or_not_it_had_arrived(lost):
    paid = []

    @tool(needs_approval=True)
    def pay():
        paid.append(1)

    agent = stateless(Call("pay"), "Paid.", tools=[pay])
    async with live(agent) as server, network_to(server) as net, terminal(net.link) as term:
        await term.say("hi")
        await term.expect(ALLOW)
        net.loses = lost
        term.press("y\r")
        await net.has_lost.wait()
        net.is_up = False
        net.cut()
        await term.expect("Trying again")
        net.is_up = True
        await term.expect(r"Paid\.")
        await term.expect(PROMPT)
    assert (paid, term.text.count("Paid."), term.text.count("Allow it")) == ([1], 1, 1)


async def test_sources_failures_and_a_cut_are_told_beside_the_answer():
    def look():
        raise ToolError("It sank.")

    agent = stateless(Call("look"), "Gone.", tools=[look])

    async def handler(ctx):
        await agent(ctx)
        ctx.write(SourceUrl("u", "https://example.com/a", "A page"))
        ctx.write(SourceDocument("d", "application/pdf", "A paper"))
        ctx.write(Finish("length"))

    async with live(handler) as server:
        _, out, err = await piped(f"{server.url}/#token=ann", input=b"hi\n")
    assert out == "Gone.\n"
    for line in (
        "<- look failed: It sank.",
        "[source] https://example.com/a A page",
        "[source] A paper",
        "(The model was cut off: length.)",
    ):
        assert line in err.splitlines()
