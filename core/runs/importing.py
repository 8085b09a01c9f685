"""The part of `runtime.chats` that stores a chat whole: a new one, or one from another back end."""

import datetime
from collections.abc import Collection, Mapping, Sequence

import attrs

from ..chats.answers import expire
from ..chats.attachments import Attachments
from ..chats.authors import written_by
from ..chats.catalog import NewChat
from ..chats.changes import title_of
from ..chats.chat import ROOT, StoredMessage, as_object
from ..chats.serialization import encode_message
from ..engine.pacing import in_turns
from ..engine.turn import User
from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import BadRequest, ChunkError, Conflict, Deleted, JSONError, UsageError
from ..protocol.messages import Message
from .arguments import (
    check_chat_id,
    check_type,
    check_user_id,
    clean_title,
    milliseconds,
    read_metadata,
)
from .service import ChatService

_ROLES = ("user", "assistant", "system")


class Importing(ChatService):
    """For the server's own use: these methods check nobody's access."""

    async def create(
        self,
        chat_id: str,
        *,
        owner: User | str,
        agent: str | None = None,
        title: str = "",
        metadata: Mapping[str, Json] | None = None,
        members: Collection[str] = (),
    ) -> None:
        """Make a chat ahead of its first message, or raise `Conflict` if its id is taken."""
        await self.import_chat(
            chat_id, [], owner=owner, agent=agent, title=title, metadata=metadata, members=members
        )

    async def import_chat(
        self,
        chat_id: str,
        messages: Sequence[Message | JsonObject],
        *,
        owner: User | str,
        agent: str | None = None,
        title: str = "",
        metadata: Mapping[str, Json] | None = None,
        members: Collection[str] = (),
        created_at: datetime.datetime | None = None,
        updated_at: datetime.datetime | None = None,
    ) -> None:
        """Store a chat with these UI messages, all at once or not at all. They are trusted.

        A user's message is by its `metadata.author`, or else by the owner. A call that has no
        result is closed, so it never runs. Raises `BadRequest` with the field at fault, and
        `Conflict` or `Deleted` if the id is taken.
        """
        node = self._node
        check_chat_id(chat_id)
        check_type("owner", owner, User, str)
        owner = User(owner) if isinstance(owner, str) else owner
        check_user_id("owner", owner.id)
        check_type("members", members, list, tuple, set, frozenset)
        for member in members:
            check_user_id("members", member)
        if agent is not None and agent not in node.agents:
            raise UsageError(f"There is no agent {agent!r}. There are: {', '.join(node.agents)}.")
        created, updated = _read_times(created_at, updated_at)
        chat = NewChat(
            id=chat_id,
            owner=owner.id,
            agent=agent,
            title=(title := clean_title(title, node.limits)),
            is_named=bool(title),
            metadata=read_metadata(metadata, node.limits),
            members=members,
            created_at=created,
            updated_at=updated,
        )
        read = await _read_messages(messages, owner)
        await self._check_unused(chat_id)  # Or its files would be added to the chat that is there.
        stored: list[StoredMessage] = []
        async for index, message in in_turns(enumerate(read)):
            attachments = Attachments(node.files, chat_id, User(message.author or owner.id))
            encoded = await encode_message(await attachments.take(message, f"messages[{index}]"))
            parent = stored[-1].position if stored else ROOT
            stored.append(attrs.evolve(encoded, position=index, parent=parent))
        node.quotas.check_chat_size(sum(message.weight for message in stored))
        # Another back end's title is most likely made from the first question, as ours would be.
        asker = next((message.author for message in read if message.role == "user"), owner.id)
        chat = attrs.evolve(
            chat, messages=stored, title=title or title_of(read), title_author=asker
        )
        while not await node.store.create(chat):
            await self._check_unused(chat_id)
        with self._registry.hold(chat_id) as open_chat:
            open_chat.announce_change()

    async def _check_unused(self, chat_id: str) -> None:
        if (chat := await self._node.store.load(chat_id)).version:
            raise Deleted() if chat.deleted else Conflict("A chat with this id exists already.")


def _read_times(
    created_at: datetime.datetime | None, updated_at: datetime.datetime | None
) -> tuple[int | None, int | None]:
    created = milliseconds("created_at", created_at or updated_at)
    updated = milliseconds("updated_at", updated_at or created_at)
    if created and updated and updated < created:
        raise UsageError("updated_at is before created_at.")
    return created, updated


async def _read_messages(given: Sequence[Message | JsonObject], owner: User) -> list[Message]:
    """Read each message, and give it its author. An answer's is that of the message before it."""
    check_type("messages", given, list, tuple)
    read: dict[str, Message] = {}
    author = owner
    async for index, item in in_turns(enumerate(given)):
        try:
            message = _read_message(item)
            if message.id in read:
                raise BadRequest("id: two messages have this id")
            if message.role == "user":
                author = _author_of(message, owner)
        except (BadRequest, ChunkError) as error:
            raise BadRequest(f"messages[{index}].{error}") from None
        except JSONError as error:
            raise BadRequest(f"messages[{index}]: {error}") from None
        read[message.id] = written_by(author, expire(message))
    return list(read.values())


def _read_message(item: Message | JsonObject) -> Message:
    wire = codec.plain(item)
    if wire.__class__ is not dict:
        raise BadRequest("id: missing. A UI message is an object with an id, a role and parts.")
    message_id = wire.get("id")
    if not (
        isinstance(message_id, str) and 0 < len(message_id) <= 256 and message_id.isprintable()
    ):
        raise BadRequest("id: expected 1 to 256 characters, with no control characters")
    if wire.get("role") not in _ROLES:
        raise BadRequest(f"role: expected one of {', '.join(_ROLES)}")
    if wire.get("parts").__class__ is not list:
        raise BadRequest("parts: expected a list")
    if wire.get("metadata") is not None:
        wire["metadata"] = as_object(wire["metadata"])
        wire["metadata"].pop("version", None)  # The chat has one version of each message.
    return Message.from_wire(wire, item.author if isinstance(item, Message) else None)


def _author_of(message: Message, owner: User) -> User:
    if (given := as_object(message.metadata).get("author")) is None:
        given = {"id": message.author or owner.id}
    match given:
        case {"id": str(user_id)} if isinstance(name := given.get("name"), str | None):
            check_user_id("metadata.author.id", user_id)
            return User(user_id, name or (owner.name if user_id == owner.id else None))
        case _:
            raise BadRequest("metadata.author: expected an object with an id and perhaps a name")
