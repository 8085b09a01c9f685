"""Short ways to read and answer the messages that tools leave."""

from support.wire import text_of


def calls_of(message):
    return [part for part in message["parts"] if "toolCallId" in part]


def states_of(message):
    return [call["state"] for call in calls_of(message)]


def data_of(message):
    return [(p["type"], p["data"]) for p in message["parts"] if p["type"].startswith("data-")]


async def say(server, chat, *messages, **fields):
    """Send over HTTP, and give the stored answer."""
    await server.ask(chat, *messages, **fields)
    return (await server.history(chat))[-1]


async def decide(server, chat, message, *decisions):
    """Answer the waiting approvals in order, and give the stored answer."""
    waiting = [call for call in calls_of(message) if call["state"] == "approval-requested"]
    for call, approved in zip(waiting, decisions, strict=True):
        call["state"] = "approval-responded"
        call["approval"] |= {"approved": approved} | ({} if approved else {"reason": "Too risky"})
    return await say(server, chat, message, messageId=message["id"])


async def click(chat, state, *decisions):
    """The same in the stock client."""
    calls = calls_of(state["messages"][-1])
    waiting = [call for call in calls if call["state"] == "approval-requested"]
    for call, approved in zip(waiting, decisions, strict=True):
        answer = {"id": call["approval"]["id"], "approved": approved}
        state = await chat.do("addToolApprovalResponse", answer)
    return state


def assert_done(state, history, text):
    """The client is at rest, with this answer, and holds what the server stored."""
    assert (state["status"], state["error"]) == ("ready", None)
    assert text_of(state["messages"][-1]) == text
    assert state["messages"] == as_sent(history)


def as_sent(history):
    """Give a history without what the server adds to users' messages, which their senders lack."""

    def unmarked(message):
        own = {
            k: v for k, v in message.get("metadata", {}).items() if k not in ("author", "version")
        }
        bare = {key: value for key, value in message.items() if key != "metadata"}
        return bare | {"metadata": own} if own else bare

    return [unmarked(message) if message["role"] == "user" else message for message in history]
