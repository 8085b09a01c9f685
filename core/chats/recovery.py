"""Ends a run whose process died, keeping what its journal has. Nothing is run again."""

from ..engine.endings import RUN_INTERRUPTED, closing_chunks, ending_for
from ..engine.log import logger
from ..protocol.chunks import MessageMetadata
from ..protocol.reducer import Reducer
from .journal import Journal, fold
from .store import Chat, Lease, Store


async def recover(store: Store, chat: Chat, lease: Lease) -> None:
    """Close and save the answer of a run that this node has taken over."""
    lines = await store.journal(lease.run_id)
    reducer = Reducer(chat.messages[-1].decode())
    for line in lines:
        fold(reducer, line)
    facts = {"outcome": "interrupted", "errorText": RUN_INTERRUPTED}
    last = [*closing_chunks(reducer, paused=False), MessageMetadata(facts), ending_for(facts)]
    for chunk in last:
        reducer.apply(chunk)
    await Journal(store, lease, position=len(lines)).finish(reducer.message, last)
    logger().warning("recovered an interrupted run", chat=chat.id, run=lease.run_id)
