"""Ends a run whose process died, keeping what its journal has. Nothing is run again."""

import functools
import itertools

import anyio

from ..engine.endings import RUN_INTERRUPTED, closing_chunks, ending_for
from ..engine.log import logger, report
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.errors import ChunkError
from ..protocol.reducer import Reducer
from ..runs.journal import fold
from .node import Node
from .store import Chat, Lease, Store, StoredMessage


def interrupt(reducer: Reducer) -> list[Chunk]:
    """Close a message as interrupted, and give the chunks that do it, with the ending."""
    facts = {"outcome": "interrupted", "errorText": RUN_INTERRUPTED}
    last: list[Chunk] = []
    closing = closing_chunks(reducer, paused=False)
    for chunk in itertools.chain(closing, [MessageMetadata(facts), ending_for(facts)]):
        reducer.apply(chunk)
        last.append(chunk)
    return last


async def end_orphan(node: Node, chat: Chat) -> bool:
    """End the chat's run if it is orphaned. If so, the chat has to be loaded again."""
    store, upkeep = node.store, node.upkeep
    if not chat.run or chat.run.status != "orphaned" or (run_id := chat.run.info.id) in upkeep.runs:
        return False
    with anyio.CancelScope(shield=True):
        if run_id not in upkeep.unfinished and (lease := await store.take_over(chat.id, run_id)):
            upkeep.unfinished[run_id] = functools.partial(_recover, store, chat.messages[-1], lease)
        await upkeep.finish(run_id)
    return True


async def _recover(store: Store, base: StoredMessage, lease: Lease) -> None:
    """Save the answer. It adds no lines, since the bus may have carried others in their places."""
    reducer = Reducer(base.decode())
    try:
        for line in await store.journal(lease.run_id):
            fold(reducer, line)
    except ChunkError as error:
        # A newer release may have written it. The chat must not stay busy for that.
        report("part of a journal is unreadable", error, chat=lease.chat_id, run=lease.run_id)
    interrupt(reducer)
    await store.finish(lease, StoredMessage.of(reducer.message), ())
    logger().warning("recovered an interrupted run", chat=lease.chat_id, run=lease.run_id)
