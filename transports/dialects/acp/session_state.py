"""The part of a session that its turns use."""

from collections.abc import Sequence
from contextlib import suppress

import anyio
import attrs

from ....core.engine.turn import LOCAL_USER
from ....core.protocol.errors import Conflict
from ....core.runs.orchestrator import Orchestrator
from .asking import Asker
from .connection import Peer
from .listing import CWD


@attrs.frozen
class Client:
    """What the client has said that it can show."""

    has_notices: bool = False
    has_forms: bool = False


@attrs.define(eq=False, kw_only=True)
class SessionState:
    """A session's chat and client. `asker` keeps the user's standing permissions."""

    id: str
    cwd: str
    agent: str | None
    chats: Orchestrator
    peer: Peer
    client: Client
    has_chat: bool
    """A new session has none until it is used, since an editor opens many that never are."""
    asker: Asker = attrs.field(init=False)
    _creating: anyio.Lock = attrs.field(init=False, factory=anyio.Lock)

    def __attrs_post_init__(self) -> None:
        self.asker = Asker(self.peer, self.id)

    async def ensure_chat(self) -> None:
        """Make the session's chat, unless it exists. Prompts that wait here keep their order."""
        async with self._creating:
            if not self.has_chat:
                await self.chats.check_access(self.id, LOCAL_USER, "write")
                with suppress(Conflict):
                    await self.chats.create(self.id, owner=LOCAL_USER, metadata={CWD: self.cwd})
                self.has_chat = True

    def write(self, lines: Sequence[bytes]) -> anyio.Event:
        """Queue lines behind all that was written before. The event is set once they are sent."""
        return self.peer.write(b"".join(lines))
