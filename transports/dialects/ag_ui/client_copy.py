"""What the client holds, and the events that bring it up to date.

Events can only add to the client's messages. After any other change the copy `is_stale`, and the
stream sends a snapshot before its ending.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ....core.delivery.encoder import Payload
from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import JSONError
from .events import encode_snapshot, event
from .messages import Entry, Subagent, role_of, stored_id


class ClientCopy:
    """One client's messages. Of the answer being streamed it knows the content too.

    The chat does not store the client's `instructions`. Each snapshot repeats them, since the
    client would otherwise remove them.
    """

    def __init__(self, messages: Iterable[JsonObject], instructions: Iterable[JsonObject]) -> None:
        self.is_stale = False
        self.is_out_of_order = False
        self.own_results: set[str] = set()
        """The calls whose results the client has made itself, and so need not be sent."""
        self._roles = {wire["id"]: role_of(wire["role"], wire.get("metadata")) for wire in messages}
        self._instructions = {wire["id"]: codec.dumps(wire) for wire in instructions}
        self._answer_id: str | None = None
        self._shown: dict[str, Entry] = {}
        self._by_part: dict[int, set[str]] = {}
        self._last_place: tuple[int, ...] = ()
        self._open: dict[str, Entry] = {}
        self._subagents: list[str] = []
        """The run ids of the sub-agents that are open, oldest first."""
        self._ended_subagents: set[str] = set()

    def has(self, message_id: str) -> bool:
        """Whether the client has this message of the answer."""
        return message_id in self._shown

    def assume(self, items: Iterable[Entry | Subagent]) -> None:
        """Note that the client has these messages of the answer, without sending them."""
        for item in items:
            if isinstance(item, Entry):
                self._note(item)

    def update(self, index: int, items: Iterable[Entry | Subagent]) -> Iterator[JsonObject]:
        """Yield the events after which the client has these messages for the answer's part."""
        gone = set(self._by_part.get(index, ()))
        for item in items:
            if isinstance(item, Entry):
                gone.discard(item.wire["id"])
                yield from self._show(item)
            elif not self.has(item.result_id):
                yield from self._start_subagent(item)
        self.is_stale |= bool(gone)

    def end_text(self, message_id: str) -> Iterator[JsonObject]:
        """Yield the events that end a message or call, if it is open."""
        if (entry := self._open.pop(message_id, None)) is None:
            return
        wire, owner = entry.wire, entry.wire.get("subagentRunId")
        if "toolCalls" in wire:
            yield event("TOOL_CALL_END", toolCallId=wire["toolCalls"][0]["id"], subagentRunId=owner)
        elif wire["role"] == "assistant":
            yield event("TEXT_MESSAGE_END", messageId=message_id, subagentRunId=owner)
        else:
            yield event("REASONING_MESSAGE_END", messageId=message_id, subagentRunId=owner)
            yield event("REASONING_END", messageId=message_id, subagentRunId=owner)

    def end_texts(self) -> Iterator[JsonObject]:
        """Yield the events that end all open messages and calls."""
        for message_id in list(self._open):
            yield from self.end_text(message_id)

    def end_subagents(self, error: str | None) -> Iterator[JsonObject]:
        """Yield the events that end all sub-agents: with this error, or else as suspended."""
        for run_id in self._subagents[::-1]:
            yield from self._end_subagent(run_id, error, "suspended")

    def replace(self, roles: Mapping[str, str], messages: Sequence[bytes]) -> list[Payload]:
        """Return the snapshots that leave the client with exactly these messages, in this order.

        `roles` has each one's role by its id. A snapshot neither moves a message that the client
        has, nor removes reasoning unless it holds some. Where that matters, the client's messages
        are removed first, its reasoning by way of giving it another role.
        """
        reasoning = [key for key, role in self._roles.items() if role == "reasoning"]
        is_stuck = reasoning and "reasoning" not in roles.values()
        clearing: list[Payload] = []
        if is_stuck or self.is_out_of_order or not self._is_start_of(roles):
            blanks = [codec.dumps({"id": key, "role": "assistant"}) for key in reasoning]
            clearing = [*([encode_snapshot(blanks)] if blanks else []), encode_snapshot([])]
        self._roles, self._answer_id = dict(roles), None
        self.is_stale = self.is_out_of_order = False
        self.own_results.clear()
        own = [wire for key, wire in self._instructions.items() if key not in roles]
        return [*clearing, encode_snapshot([*own, *messages])]

    def turn_to(self, answer_id: str) -> None:
        """Name the answer that the next messages are of. What is known of another is dropped."""
        if answer_id != self._answer_id:
            self._answer_id, self._shown, self._by_part, self._last_place = answer_id, {}, {}, ()

    def _is_start_of(self, roles: Mapping[str, str]) -> bool:
        """Whether the messages that the client keeps of these are the first, in the same order."""
        # Requests have no activities, so those of earlier answers are taken to be there.
        is_held = [
            key in self._roles
            for key, role in roles.items()
            if role != "activity" or stored_id(key) == self._answer_id
        ]
        kept = [item for item in self._roles.items() if item[0] in roles]
        wanted = [item for item in roles.items() if item[0] in self._roles]
        return is_held == sorted(is_held, reverse=True) and _ordered_roles(kept) == _ordered_roles(
            wanted
        )

    def _is_own_result(self, wire: JsonObject) -> bool:
        return wire.get("toolCallId") in self.own_results

    def _note(self, entry: Entry) -> None:
        message_id, role = entry.wire["id"], entry.wire["role"]
        self._shown[message_id] = entry
        self._by_part.setdefault(entry.place[0], set()).add(message_id)
        if role == "activity":
            self._roles[message_id] = role
        if role != "tool":
            self._last_place = max(self._last_place, entry.place)

    def _show(self, entry: Entry) -> Iterator[JsonObject]:
        wire, earlier = entry.wire, self._shown.get(entry.wire["id"])
        if entry == earlier:
            return
        if earlier is None and wire["role"] != "tool" and entry.place < self._last_place:
            # Sub-agents that work side by side add their messages in turn.
            self.is_stale = self.is_out_of_order = True
        if earlier and "toolCalls" in earlier.wire and wire["id"] not in self._open:
            if not entry.is_streaming:
                self.is_stale |= not _is_same_json(_arguments(earlier), _arguments(entry))
            return
        self._note(entry)
        if not self._is_own_result(wire):
            self._roles[wire["id"]] = wire["role"]
        if earlier and (wire["role"] == "tool" or _kind(earlier) != _kind(entry)):
            # CopilotKit's client would show a second result beside the first.
            self.is_stale = True
        elif wire["role"] == "tool":
            yield from self._show_result(wire)
        elif wire["role"] == "activity":
            fields = {key: value for key, value in wire.items() if key not in ("id", "role")}
            yield event("ACTIVITY_SNAPSHOT", messageId=wire["id"], **fields)
        else:
            show = self._show_call if "toolCalls" in wire else self._show_text
            yield from show(entry, earlier)
            if not entry.is_streaming:
                yield from self.end_text(wire["id"])

    def _show_text(self, entry: Entry, earlier: Entry | None) -> Iterator[JsonObject]:
        wire, sent = entry.wire, earlier.wire["content"] if earlier else ""
        if not wire["content"].startswith(sent):
            self.is_stale = True
            return
        names = {"messageId": wire["id"], "subagentRunId": wire.get("subagentRunId")}
        kind = "TEXT" if wire["role"] == "assistant" else "REASONING"
        if wire["id"] not in self._open:
            self._open[wire["id"]] = entry
            if kind == "REASONING":
                yield event("REASONING_START", **names)
            yield event(f"{kind}_MESSAGE_START", role=wire["role"], **names)
        if rest := wire["content"][len(sent) :]:
            yield event(f"{kind}_MESSAGE_CONTENT", delta=rest, **names)

    def _show_call(self, entry: Entry, earlier: Entry | None) -> Iterator[JsonObject]:
        wire, (call,) = entry.wire, entry.wire["toolCalls"]
        names = {"toolCallId": call["id"], "subagentRunId": wire.get("subagentRunId")}
        sent, arguments = _arguments(earlier) if earlier else "", _arguments(entry)
        if earlier is None:
            self._open[wire["id"]] = entry
            name = call["function"]["name"]
            yield event("TOOL_CALL_START", toolCallName=name, parentMessageId=wire["id"], **names)
        if not arguments.startswith(sent):
            self.is_stale |= not _is_same_json(sent, arguments)
        elif rest := arguments[len(sent) :]:
            yield event("TOOL_CALL_ARGS", delta=rest, **names)

    def _show_result(self, wire: JsonObject) -> Iterator[JsonObject]:
        call_id = wire["toolCallId"]
        if call_id in self._subagents:
            error = wire["content"] if "metadata" in wire else None
            later = self._subagents[self._subagents.index(call_id) + 1 :]
            inner = f"{wire['id'].removesuffix('r')}."
            for run_id in (*(key for key in reversed(later) if key.startswith(inner)), call_id):
                yield from self._end_subagent(run_id, error, "success")
        if not self._is_own_result(wire):
            fields = {key: value for key, value in wire.items() if key != "id"}
            yield event("TOOL_CALL_RESULT", messageId=wire["id"], **fields)

    def _start_subagent(self, subagent: Subagent) -> Iterator[JsonObject]:
        run_id = subagent.fields["subagentRunId"]
        if run_id not in self._subagents and run_id not in self._ended_subagents:
            self._subagents.append(run_id)
            yield event("SUBAGENT_STARTED", **subagent.fields)

    def _end_subagent(self, run_id: str, error: str | None, outcome: str) -> Iterator[JsonObject]:
        for message_id, entry in list(self._open.items()):
            if entry.wire.get("subagentRunId") == run_id:
                yield from self.end_text(message_id)
        self._subagents.remove(run_id)
        self._ended_subagents.add(run_id)
        if error is None:
            yield event("SUBAGENT_FINISHED", subagentRunId=run_id, outcome={"type": outcome})
        else:
            yield event("SUBAGENT_ERROR", subagentRunId=run_id, message=error)


def _ordered_roles(roles: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Leave out results and activities, whose places in the client are not known."""
    return [(key, role) for key, role in roles if role not in ("tool", "activity")]


def _kind(entry: Entry) -> tuple[str, bool]:
    return entry.wire["role"], "toolCalls" in entry.wire


def _arguments(entry: Entry) -> str:
    return entry.wire["toolCalls"][0]["function"]["arguments"]


def _is_same_json(first: str, second: str) -> bool:
    try:
        return first == second or codec.loads(first) == codec.loads(second)
    except JSONError:
        return False
