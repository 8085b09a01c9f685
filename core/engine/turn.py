"""What a run answers, and who asked."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import attrs

from ..protocol import notes
from ..protocol.codec import Json, JsonObject
from ..protocol.messages import Message
from .front_end import FrontEnd


@attrs.frozen
class User:
    """Who is asking. `id` owns chats, `name` shows in rooms, and `data` is yours.

    The store keeps `id` and `name` but never `data`. If your users have `data`, give the `Runtime`
    a `load_user`, or their answers cannot go on after a restart.
    """

    id: str
    name: str | None = None
    data: Any = attrs.field(default=None, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if not isinstance(cast(object, self.id), str):
            raise TypeError(f"A User's id is a string, not {type(self.id).__name__}. Use str().")


LOCAL_USER = User("local")


@attrs.frozen(kw_only=True)
class Turn:
    """What a run answers. `continues` is the message that it goes on with, if any.

    `is_resumed` says that the run is taken up after a crash or a hand-over.
    """

    messages: Sequence[Message]
    chat_id: str
    user: User = LOCAL_USER
    body: Mapping[str, Json] = attrs.field(factory=JsonObject)
    front_end: FrontEnd = attrs.field(factory=FrontEnd)
    continues: Message | None = None
    is_resumed: bool = False

    @property
    def is_continuation(self) -> bool:
        """Whether the run follows a pause or Continue. Being resumed does not change that."""
        if self.continues is None or not self.is_resumed:
            return self.continues is not None
        return self.continues.notes.get(notes.PASS, {}).get("isContinuation", False)
