"""`manywire copy`: moves a team's chats to another store."""

from collections import Counter

import click

from ...core.protocol.errors import UsageError


@click.command()
@click.argument("source")
@click.argument("target")
def copy(source: str, target: str) -> None:
    """Copy all chats from SOURCE to TARGET, each a SQLite file or a postgresql:// URL.

    Stop the servers on SOURCE first. It is safe to repeat. A chat that TARGET has in another state
    is left as it is and named, and the exit status is then 1.
    """
    from .. import process

    process.run(lambda: _copy(source, target))


async def _copy(source_address: str, target_address: str) -> None:
    from ...adapters.stores import MemoryStore
    from ...adapters.stores.sql import SqlStore
    from ...adapters.stores.transfer import copy_chats
    from ..storage import load_store

    source, target = load_store(source_address), load_store(target_address)
    assert isinstance(source, SqlStore) and isinstance(target, SqlStore)
    if isinstance(source, MemoryStore) or isinstance(target, MemoryStore):
        raise UsageError("The memory store keeps nothing. Name a file or a postgresql:// URL.")
    counts = Counter[str]()
    async with source.open(create=False), target.open():
        async for chat_id, outcome in copy_chats(source, target):
            counts[outcome] += 1
            if outcome == "differs":
                click.echo(f"Not copied, since the target's differs: {chat_id!r}", err=True)
    click.echo(f"Chats copied: {counts['copied']}. Already there: {counts['same']}.")
    if counts["differs"]:
        raise UsageError(f"Chats that differ and were left as they are: {counts['differs']}.")
