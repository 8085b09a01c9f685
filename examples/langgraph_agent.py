"""A LangGraph graph that drafts a note and interrupts before it saves it.

    manywire serve examples.langgraph_agent:handler

A fake chat model writes the draft. Any LangChain chat model can take its place.
"""

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from manywire.adapters.frameworks import from_langgraph


async def draft(state: MessagesState) -> MessagesState:
    model = GenericFakeChatModel(messages=iter([f"Note to self: {state['messages'][-1].text}"]))
    return {"messages": [await model.ainvoke(state["messages"])]}


async def save(state: MessagesState) -> MessagesState:
    note = state["messages"][-1].text
    if not interrupt({"question": "Save this note?", "note": note}, response_schema=bool):
        return {"messages": [AIMessage("Thrown away.")]}
    get_stream_writer()({"type": "saved", "characters": len(note)})  # a `data-saved` part
    return {"messages": [AIMessage("Saved.")]}


graph = StateGraph(MessagesState).add_sequence([draft, save]).add_edge(START, "draft").compile()
handler = from_langgraph(graph)
