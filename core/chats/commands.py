"""What a client can ask a chat to do. A dialect turns each request into one of these commands."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, get_args

import attrs

from ..engine.front_end import FrontEnd, pack_body
from ..engine.pacing import in_turns
from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Data, File
from ..protocol.errors import BadRequest, ChunkError
from ..protocol.messages import Message, TextPart
from ..protocol.records import UNSET, Record
from .attachments import Attachments
from .authors import without_server_keys
from .chat import Chat

WhenBusy = Literal["interrupt", "steer", "queue", "refuse"]


@attrs.frozen
class Append:
    """Add a user's messages and answer them. On a new chat, earlier turns may come first."""

    messages: Sequence[Message]
    previous_id: str | None = None
    """The id of the message that the sender shows before these. If it is hidden, it is shown."""
    wants_answer: bool = True
    replies: Sequence["ToolReply"] = attrs.field(default=(), kw_only=True)
    """Results for calls that the last answer waits for. They are kept, though it does not go on."""


@attrs.frozen
class Edit:
    """Add these messages as a new version of the one with this id, and answer them."""

    message_id: str
    messages: Sequence[Message]
    wants_answer: bool = True


@attrs.frozen
class Post:
    """Add a message at once, also during a run. It starts and stops nothing."""

    message: Message


@attrs.frozen
class Regenerate:
    """Answer the message with this id again, as a new version of what follows it."""

    message_id: str


@attrs.frozen
class ApprovalReply(Record):
    """A user's decision on a call. `input` is the call's input as that user saw or changed it."""

    TYPE = "approval"
    tool_call_id: str
    approval_id: str
    approved: bool
    reason: str | None = None
    input: Json = UNSET


@attrs.frozen
class ToolReply(Record):
    """What a client tool gave for this `input`: its output, or the text of its failure."""

    TYPE = "result"
    tool_call_id: str
    output: Json = None
    error_text: str | None = None
    input: Json = UNSET


@attrs.frozen
class Answer:
    """Answer calls that the paused message with this id waits for. It goes on once none waits."""

    message_id: str
    replies: Sequence[ApprovalReply | ToolReply]


@attrs.frozen
class Continue:
    """Go on with the last answer, which was stopped, failed, interrupted or cut by a limit."""

    message_id: str


Command = Append | Edit | Post | Regenerate | Answer | Continue


class Interpreter(abc.ABC):
    """Finds the command of a request whose meaning depends on what the chat already has."""

    @abc.abstractmethod
    def message_ids(self) -> Collection[str]:
        """Return the ids to look up. They include all that the command may name."""

    @abc.abstractmethod
    async def interpret(self, chat: Chat, attachments: Attachments) -> Command:
        """Return the command, with its files stored through `attachments`.

        The chat is loaded from the first message with one of those ids.
        """


@attrs.frozen
class SendRequest:
    """A command for a chat. A list of UI messages, as dicts, stands for an `Append` of them.

    The handler gets `body` as `ctx.body`. `agent` picks the agent of a new chat, and `when_busy`
    takes the place of the runtime's `on_busy`. `front_end` lasts as the body does: an answer's
    request that has none keeps the earlier one.
    """

    chat_id: str
    command: Command | Interpreter | Sequence[JsonObject] = attrs.field(repr=False)
    body: Mapping[str, Json] = attrs.field(factory=JsonObject, repr=False, kw_only=True)
    agent: str | None = attrs.field(default=None, kw_only=True)
    when_busy: WhenBusy | None = attrs.field(default=None, kw_only=True)
    front_end: FrontEnd | None = attrs.field(default=None, repr=False, kw_only=True)

    @property
    def packed_body(self) -> JsonObject:
        """The body and the front end, as they are stored."""
        return pack_body(self.body, self.front_end)

    def message_ids(self) -> Collection[str]:
        """Return the ids of the messages that the request may name or repeat."""
        if isinstance(self.command, Command):
            return ids_named_by(self.command)
        if isinstance(self.command, Interpreter):
            return self.command.message_ids()
        return [wire["id"] for wire in self.command if isinstance(wire.get("id"), str)]

    async def command_for(self, chat: Chat, attachments: Attachments) -> Command:
        """Return the command that the request means on this chat, with its files stored."""
        if isinstance(command := self.command, Interpreter):
            return await command.interpret(chat, attachments)
        if not isinstance(command, Command):
            command = Append(await read_messages(command))
        return await with_links(command, attachments)


async def with_links(command: Command, attachments: Attachments) -> Command:
    """Store a command's inline files, and return it with their links."""
    match command:
        case Append(messages=messages, replies=results):
            messages = await attachments.take_all(messages)
            results = [await _reply_with_links(result, attachments) for result in results]
            return attrs.evolve(command, messages=messages, replies=results)
        case Edit(messages=messages):
            return attrs.evolve(command, messages=await attachments.take_all(messages))
        case Post(message):
            return Post(await attachments.take(message))
        case Answer(message_id, replies):
            taken = [
                await _reply_with_links(reply, attachments)
                if isinstance(reply, ToolReply)
                else reply
                for reply in replies
            ]
            return Answer(message_id, taken)
        case _:
            return command


async def _reply_with_links(result: ToolReply, attachments: Attachments) -> ToolReply:
    return attrs.evolve(result, output=await attachments.take_from(result.output))


async def read_messages(wires: Sequence[JsonObject], first: int = 0) -> list[Message]:
    """Read a client's UI messages from index `first` on. A `BadRequest` names the field."""
    messages: dict[str, Message] = {}
    async for index in in_turns(range(first, len(wires))):
        try:
            message = Message.from_wire(wires[index])
            if message.id in messages:
                raise BadRequest("id: two messages have this id")
            if message.role == "user":
                _check_user_parts(message, is_last=index == len(wires) - 1)
                message = attrs.evolve(message, metadata=without_server_keys(message.metadata))
        except (BadRequest, ChunkError) as error:
            raise BadRequest(f"messages[{index}].{error}") from None
        messages[message.id] = message
    return list(messages.values())


def _check_user_parts(message: Message, *, is_last: bool) -> None:
    for position, part in enumerate(message.parts):
        if not isinstance(part, TextPart | File | Data):
            where = f"parts[{position}].type"
            raise BadRequest(f"{where}: a user's message takes text, file and data parts")
    if is_last and all(isinstance(p, TextPart) and not p.text.strip() for p in message.parts):
        raise BadRequest("parts: the message is empty")


def ids_named_by(command: Command) -> list[str]:
    """Return the ids that decide what a command may do. The last is the one that it is about."""
    match command:
        case Append(messages, previous_id):
            return [*([previous_id] if previous_id else []), *(message.id for message in messages)]
        case Post(message):
            return [message.id]
        case _:
            return [command.message_id]


def new_messages(command: Command) -> Sequence[Message]:
    """Return the messages that a command adds."""
    if isinstance(command, Append | Edit):
        return command.messages
    return [command.message] if isinstance(command, Post) else ()


def repeat_key(command: Command) -> str:
    """Return a key that is the same for a command and its repeat."""
    return f"{type(command).__name__.lower()}:{ids_named_by(command)[-1]}"


def is_repeat(command: Command, encoded: bytes) -> bool:
    """Whether a command repeats a queued one. Its sender may have seen more of the chat since."""
    earlier = decode_command(encoded)
    if isinstance(command, Append | Edit) and isinstance(earlier, Append | Edit):
        return list(command.messages) == list(earlier.messages)
    return command == earlier


def encode_command(command: Command) -> bytes:
    """Return a command as the queue stores it."""
    return codec.dumps({"type": type(command).__name__, **attrs.asdict(command, recurse=False)})


def decode_command(encoded: bytes) -> Command:
    """Undo `encode_command`."""
    fields = codec.loads(encoded)
    kinds = {kind.__name__: kind for kind in get_args(Command)}
    replies = {kind.TYPE: kind for kind in (ApprovalReply, ToolReply)}
    if "messages" in fields:
        fields["messages"] = [Message.from_wire(wire) for wire in fields["messages"]]
    if "replies" in fields:
        fields["replies"] = [replies[wire["type"]].from_wire(wire) for wire in fields["replies"]]
    return kinds[fields.pop("type")](**fields)
