"""Admits a command against the path that its sender shows, which may be a hidden one."""

import attrs

from ..engine.turn import User
from ..protocol.errors import Deleted
from .admission import OnHiddenPath, Plan, admit
from .chat import Chat, Span
from .commands import Append, Command
from .store import Store
from .tree import alternatives_after, number_versions, switch_path


async def plan_command(store: Store, chat: Chat, command: Command, user: User) -> tuple[Chat, Plan]:
    """Return a command's plan and the chat that it is for, or raise a `Refusal`.

    Nothing is stored. If the chat changes meanwhile, committing the plan will fail.
    """
    while isinstance(plan := admit(chat, command, user), OnHiddenPath):
        assert isinstance(command, Append)
        chat = await _switched(store, chat, plan.position, user.id)
        command = attrs.evolve(command, previous_id=None)
    return chat, plan


async def _switched(store: Store, chat: Chat, position: int, user_id: str) -> Chat:
    """Return the whole chat as it would be if it showed the path that ends at this position."""
    outline = await store.outline(chat.id)
    if not outline:
        raise Deleted
    switch = switch_path(outline, position, user_id, with_followers=False)
    shown = (await store.load(chat.id, Span())).messages
    kept = [attrs.evolve(m, version=None) for m in shown if m.position < switch.hide_from]
    branch = await store.read_messages(chat.id, switch.shows)
    left = [*chat.unfinished, *(m for m in shown[len(kept) :] if m.request_body)]
    alternatives = alternatives_after(switch, outline)
    return attrs.evolve(
        chat,
        messages=number_versions([*kept, *branch], alternatives),
        alternatives=alternatives,
        unfinished=[message for message in left if message.position not in switch.shows],
        unsaved_switch=switch,
    )
