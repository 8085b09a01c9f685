"""A chat's messages on the bus.

Each is a line of JSON, `[node, kind, *arguments]`, and then any lines that it carries. Runs' lines
have a topic of their own, which only nodes with someone to show them to subscribe to.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from ..chats.bus import Bus
from ..engine.log import report
from ..protocol import codec
from ..protocol.codec import Json

Kind = Literal["lines", "repeat", "changed", "inbox", "hello", "presence", "broadcast"]
Receiver = Callable[[Kind, list[Json], list[bytes]], None]


class Relay:
    """Sends to, and hears from, the same chat on other nodes. With no bus it does nothing."""

    def __init__(self, bus: Bus | None, node_id: str, chat_id: str, receive: Receiver) -> None:
        self._bus = bus
        self._node_id = node_id
        self._chat_id = chat_id
        self._receive: Receiver | None = receive
        self._topics: set[str] = set()

    def listen(self, *, lines: bool) -> None:
        """Start hearing the chat's news, and with `lines` its runs too."""
        if self._subscribe(self._topic("hello")):
            self.send("hello")
        if lines:
            self._subscribe(self._topic("lines"))

    def close(self) -> None:
        """Stop hearing, for good."""
        self._receive = None
        while self._bus and self._topics:
            self._bus.unsubscribe(self._topics.pop())

    def send(self, kind: Kind, *arguments: Json, lines: Sequence[bytes] = ()) -> None:
        """Tell the other nodes."""
        if self._bus:
            head = codec.dumps([self._node_id, kind, *arguments])
            self._bus.publish(self._topic(kind), b"\n".join((head, *lines)))

    def _subscribe(self, topic: str) -> bool:
        if self._bus is None or self._receive is None or topic in self._topics:
            return False
        self._topics.add(topic)
        self._bus.subscribe(topic, self._hear)
        return True

    def _topic(self, kind: Kind) -> str:
        return f"{'run' if kind == 'lines' else 'room'}:{self._chat_id}"

    def _hear(self, message: bytes) -> None:
        if self._receive is None or message.startswith(b'["%b"' % self._node_id.encode()):
            return
        try:
            head, *lines = message.split(b"\n")
            _, kind, *arguments = codec.loads(head)
            self._receive(kind, arguments, lines)
        except Exception as error:
            report("bus message failed", error, chat=self._chat_id)
