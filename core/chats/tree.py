"""Pure functions on a chat's tree of messages: finding, numbering, growing and switching."""

import bisect
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from ..protocol.errors import Conflict
from .chat import DISCARDED, ROOT, Chat, PathSwitch, StoredMessage, TreeNode


class HidesOthers(Conflict):
    """A request would hide another user's messages."""


def index_of(chat: Chat, message_id: str) -> int:
    """Return a message's index among those loaded, or raise `Conflict` if it is not shown."""
    for index in reversed(range(len(chat.messages))):
        if chat.messages[index].id == message_id:
            return index
    raise not_shown()


def not_shown() -> Conflict:
    """Return the refusal of a request that names a hidden or unknown message."""
    return Conflict("This message is not in the chat's history. Reload it.")


def check_own(hidden: Iterable[StoredMessage | TreeNode], user_id: str) -> None:
    """Raise `HidesOthers` unless the messages that a user would hide are all that user's."""
    if any(message.author != user_id for message in hidden):
        raise HidesOthers("This would hide another user's turn.")


def without_answers(
    messages: Sequence[StoredMessage], answer_ids: Collection[str | None]
) -> list[StoredMessage]:
    """Return the messages before the first of these answers, and the posts that follow it."""
    rest = iter(messages)
    earlier = list(itertools.takewhile(lambda message: message.id not in answer_ids, rest))
    return [*earlier, *itertools.takewhile(lambda message: message.is_post, rest)]


def version_at(position: int, others: Sequence[int]) -> tuple[int, int] | None:
    """Return a message's index among its versions and their count, from the others' positions."""
    return (bisect.bisect(others, position), len(others) + 1) if others else None


def number_versions(
    shown: Iterable[StoredMessage], alternatives: Mapping[int, Sequence[int]]
) -> tuple[StoredMessage, ...]:
    """Return the messages, with `version` set on those that have alternatives."""
    return tuple(
        attrs.evolve(message, version=version_at(message.position, alternatives[message.parent]))
        if message.parent in alternatives
        else message
        for message in shown
    )


def next_version(chat: Chat, keep: int) -> tuple[int, int] | None:
    """Return the `version` of a new message that follows the first `keep` of those loaded."""
    replaced = [message.position for message in chat.messages[keep : keep + 1]]
    others = [*chat.alternatives.get(_parent_at(chat, keep), ()), *replaced]
    return version_at(chat.length, others)


def grow(chat: Chat, keep: int, new: Iterable[StoredMessage]) -> list[StoredMessage]:
    """Give new messages their places after the first `keep` of those loaded."""
    placed: list[StoredMessage] = []
    parent, version = _parent_at(chat, keep), next_version(chat, keep)
    for position, message in enumerate(new, chat.length):
        placed.append(attrs.evolve(message, position=position, parent=parent, version=version))
        parent, version = position, None
    return placed


def switch_path(
    outline: Sequence[TreeNode], position: int, user_id: str, *, with_followers: bool
) -> PathSwitch:
    """Return the switch that shows a hidden message. `outline` has all its hidden ancestors.

    Its followers are the messages that came after it when it was last shown.
    """
    nodes = {node.position: node for node in outline}
    first = target = nodes[position]
    shows = [position]
    while (parent := nodes.get(first.parent)) and parent.hidden:
        shows.append((first := parent).position)
    if with_followers:
        later = (node for node in outline if node.position > position)
        shows += [node.position for node in later if node.hidden == target.hidden]
    check_own((n for n in outline if not n.hidden and n.position > first.parent), user_id)
    return PathSwitch(first.parent + 1, sorted(shows))


def alternatives_after(switch: PathSwitch, outline: Sequence[TreeNode]) -> dict[int, list[int]]:
    """Return what `Chat.alternatives` will be once a switch is made."""
    by_parent: dict[int, list[int]] = {}
    shows = set(switch.shows)
    for node in outline:
        stays_shown = not node.hidden and node.position < switch.hide_from
        if not (stays_shown or node.position in shows or node.hidden == DISCARDED):
            by_parent.setdefault(node.parent, []).append(node.position)
    return by_parent


def _parent_at(chat: Chat, keep: int) -> int:
    if keep < len(chat.messages):
        return chat.messages[keep].parent
    return chat.messages[-1].position if chat.messages else ROOT
