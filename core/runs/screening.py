"""Asks the app's hooks whether a command is taken, and whether it is answered."""

import itertools

import attrs

from ..chats.commands import Append, Edit, Post
from ..chats.send_hooks import SendInfo, before_send, should_answer
from .node import Node


async def screen(node: Node, send: SendInfo, *, is_background: bool = False) -> bool:
    """Return whether the agent answers, or raise a `Refusal`.

    What the server itself starts is always answered.
    """
    if isinstance(send.command, Post) or not (is_background or await _is_for_agent(node, send)):
        send = attrs.evolve(send, wants_answer=False)
    if hook := node.options.get("before_send"):
        await before_send(hook, send, node.limits)
    return send.wants_answer


async def _is_for_agent(node: Node, send: SendInfo) -> bool:
    """Whether the app wants an answer to any of the messages that end a client's request."""
    hook = node.options.get("should_answer")
    if hook is None or not isinstance(send.command, Append | Edit):
        return True
    for message in itertools.takewhile(lambda m: m.role == "user", reversed(send.messages)):
        if await should_answer(hook, attrs.evolve(send, messages=[message]), node.limits):
            return True
    return False
