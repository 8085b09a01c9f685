"""Reads a server's usage record."""

import anyio


async def recorded(server, **options):
    return [call async for call in server.runtime.chats.usage(**options)]


def counts(calls):
    return [(call.input_tokens, call.output_tokens, call.estimated) for call in calls]


async def until_estimate(server, tokens):
    """Wait until a call has more output than this. The record announces no change."""
    while not any(call.output_tokens > tokens for call in await recorded(server)):
        await anyio.sleep(0.02)
