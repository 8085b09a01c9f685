"""Hosted agents whose chats a release has stored, for later releases to go on with.

With that release installed, `python -m support.released_frameworks FILE` in tests/ writes a store.
"""

import operator
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated, TypedDict

import anyio
import pydantic_ai
from langchain_core.messages import AIMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from support.servers import live

ran = []


class Diary(MessagesState):
    entries: Annotated[list[str], operator.add]


class Transcribed(TypedDict):
    messages: Annotated[list, TranscriptChannel]
    entries: Annotated[list[str], operator.add]


def graph_on(state):
    """It notes the user's text, and then pauses in a subgraph beside a node that finishes."""

    def note(values):
        ran.append("note")
        return {"entries": [values["messages"][-1].text], "messages": [AIMessage("Noted.")]}

    def beside(_):
        ran.append("beside")
        return {"entries": ["beside"]}

    def ask(values):
        if values["messages"][-2].text == "ask":
            interrupt("Sure?")

    def recap(values):
        said = [message.text for message in values["messages"]]
        return {"messages": [AIMessage(f"{'|'.join(said)} {'|'.join(values['entries'])}")]}

    inner = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()
    builder = StateGraph(state).add_node("inner", inner)
    builder.add_node(note).add_node(beside).add_node(recap).add_edge(START, "note")
    builder.add_edge("note", "inner").add_edge("note", "beside")
    builder.add_edge(["inner", "beside"], "recap")
    return from_langgraph(builder.compile(InMemorySaver()))


def wipe() -> str:
    ran.append("wipe")
    return "wiped"


HANDLERS = {
    "plain": graph_on(Diary),
    "transcript": graph_on(Transcribed),
    "pydantic": from_pydantic_ai(
        pydantic_ai.Agent("test", tools=[pydantic_ai.Tool(wipe, requires_approval=True)])
    ),
}


async def handler(ctx):
    await HANDLERS[ctx.chat_id](ctx)


async def fill(path):
    async with live(handler, store=path) as server:
        for chat in HANDLERS:
            for text in ["ask"] if chat == "pydantic" else ["first", "ask"]:
                await server.ask(chat, text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(fill, path := Path(folder, "chats.db"))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [sys.argv[1]])
