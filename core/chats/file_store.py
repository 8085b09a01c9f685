"""The ports for files: the store's records of them, and a place for their bytes.

A record names its bytes by `content_id`. A chat's files that have equal bytes share one content.
Whatever drops a record puts its content in the trash in the same transaction, and the trash is
emptied afterwards. So a crash leaves no bytes behind that nothing knows of.
"""

import abc
from collections.abc import Sequence

import attrs

from ..engine.limits import MIB
from ..protocol.content import File
from ..protocol.file_parts import link_to

LEAST_WEIGHT = 16 * 1024
"""How many bytes each file adds to its user's total, on top of its size."""


@attrs.frozen(kw_only=True)
class StoredFile:
    """The record of one file. `user_id` uploaded it, or is the user for whom a run made it."""

    id: str = attrs.field(repr=False)
    chat_id: str
    user_id: str
    filename: str | None
    content_id: str
    is_external: bool = False
    """Whether its bytes are in object storage, and not in the store."""
    media_type: str = ""
    size: int = 0
    digest: str | None = None
    """The SHA-256 of its bytes, in hexadecimal. It is `None` while they are being written."""

    def to_part(self) -> File:
        """Return the file as a message holds it."""
        return File(link_to(self.id), self.media_type, self.filename)


@attrs.frozen
class Trashed:
    """A content that lost a record. It `is_shared` if another record still names it."""

    id: str
    content_id: str
    is_external: bool
    is_shared: bool


class Contents(abc.ABC):
    """Keeps the bytes of files. A call has a deadline, and raises `Unavailable` if it fails."""

    write_size: int = MIB
    """The length of each write to a content, apart from its last."""

    @abc.abstractmethod
    async def write_content(self, content_id: str, start: int, data: bytes) -> None:
        """Add bytes at the end of a content, which is `start` bytes long so far."""

    @abc.abstractmethod
    async def read_content(self, content_id: str, start: int, most: int) -> bytes:
        """Return up to `most` bytes from `start` on. They are none only if the content is gone."""

    @abc.abstractmethod
    async def remove_contents(self, content_ids: Sequence[str]) -> None:
        """Erase contents, whole or partial. One that is not there is no fault."""


class FileStore(Contents):
    """The part of a `Store` that keeps files.

    A record with a `lifetime`, in seconds, is dropped when that is over. It loses its lifetime when
    a message or a queued command that holds its link is stored in its chat. Deleting a chat drops
    the records of its whole files.
    """

    @abc.abstractmethod
    async def reserve_file(self, file: StoredFile, lifetime: float, *, is_new: bool) -> int | None:
        """Record a file that is being written, or else its new size, and return its user's total.

        A new one replaces an unfinished record with its id. `None` says that its record is gone.
        """

    @abc.abstractmethod
    async def finish_file(
        self, file: StoredFile, lifetime: float | None, *, keeps_id: bool = False
    ) -> StoredFile | None:
        """Make a reserved file whole, and return its record. `None` says that it is too late.

        It is too late if the reservation or the chat is gone. If the chat has these bytes already,
        the record names that content and the new one goes to the trash. If this user has them
        under this name, the earlier record is returned as by `reuse_file`, unless it `keeps_id`.
        """

    @abc.abstractmethod
    async def discard_file(self, file: StoredFile) -> None:
        """Drop the reservation of a file, if it is not whole, and put its content in the trash."""

    @abc.abstractmethod
    async def reuse_file(self, file: StoredFile, lifetime: float | None) -> StoredFile | None:
        """Return the oldest record with this chat, user, name and digest, and renew it."""

    @abc.abstractmethod
    async def renew_file(self, file_id: str, lifetime: float | None) -> bool:
        """Give a file this lifetime, if it still has one. Return whether there is such a file."""

    @abc.abstractmethod
    async def find_file(self, file_id: str) -> StoredFile | None:
        """Return a record, whole or not."""

    @abc.abstractmethod
    async def list_files(
        self, *, chat_id: str | None = None, user_id: str | None = None
    ) -> list[StoredFile]:
        """List the whole files of a chat, of a user, or of a user in a chat, oldest first."""

    @abc.abstractmethod
    async def drop_files(self, user_id: str) -> None:
        """Drop the records of all of a user's files, in any chat."""

    @abc.abstractmethod
    async def list_trash(self, limit: int, *, external: bool) -> list[Trashed]:
        """Drop records whose lifetime is over, and list some of the trash of this kind."""

    @abc.abstractmethod
    async def forget_trash(self, items: Sequence[Trashed]) -> None:
        """Take items off the list, once their contents are removed or have proved shared."""
