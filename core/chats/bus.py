"""The bus port: live news between nodes."""

import abc
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager


class Bus(abc.ABC):
    """Publish and subscribe, at most once, in the order that each node published.

    It only makes news arrive sooner. A node that misses a message learns the same from the store,
    apart from presence and transient data. So no method waits or raises: while the bus is down,
    messages are dropped, and subscriptions come back with it.
    """

    @abc.abstractmethod
    def open(self) -> AbstractAsyncContextManager[object]:
        """Stay connected for the length of a block."""

    @property
    @abc.abstractmethod
    def is_connected(self) -> bool:
        """Whether messages are getting through."""

    @abc.abstractmethod
    def publish(self, topic: str, message: bytes) -> None:
        """Send to all subscribers, on this node too. An earlier `subscribe` takes effect first."""

    @abc.abstractmethod
    def subscribe(self, topic: str, receive: Callable[[bytes], None]) -> None:
        """Call `receive` on the event loop with each message. A node has one receiver a topic."""

    @abc.abstractmethod
    def unsubscribe(self, topic: str) -> None:
        """Stop calling the topic's receiver."""
