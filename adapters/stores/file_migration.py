"""Moves the inline files of a version 1 store out of its messages."""

import hashlib
from collections.abc import Iterator
from typing import Any

import attrs

from ...core.chats.file_store import StoredFile
from ...core.engine.inline_files import identity_of
from ...core.engine.limits import MIB
from ...core.engine.media_types import media_type_of
from ...core.protocol import codec, notes
from ...core.protocol.codec import JsonObject
from ...core.protocol.data_urls import decode_data_url, is_data_url
from ...core.protocol.file_parts import (
    link_to,
    may_hold_files,
    new_file_id,
    replace_file_parts,
    with_url,
)
from ...core.protocol.messages import new_id
from . import file_rows
from .session import Session

_PAGE = """SELECT m.chat_id, m.position, COALESCE(m.author, c.owner),
        CASE WHEN length(m.body) < 65536 THEN m.body END
    FROM {p}messages m JOIN {p}chats c ON c.id = m.chat_id
    WHERE (m.chat_id, m.position) > (?, ?) ORDER BY m.chat_id, m.position LIMIT 500"""
_ROW = "WHERE chat_id = ? AND position = ?"


def move_files_out(db: Session) -> None:
    """Store each inline file, and put its link in the message. Memory holds one long message."""
    for chat_id, position, author, short_body in _messages(db):
        if short_body is None or _may_need_moving(short_body):
            key = [chat_id, position]
            [(body, noted)] = db.rows(f"SELECT body, notes FROM {{p}}messages {_ROW}", key)
            if _may_need_moving(body):
                mover = _Mover(db, chat_id, author)
                changed = mover.move(codec.loads(body), codec.loads(noted))
                db.count(f"UPDATE {{p}}messages SET body = ?, notes = ? {_ROW}", [*changed, *key])


def _messages(db: Session) -> Iterator[Any]:
    page = db.rows(_PAGE, ["", -1])
    while page:
        yield from page
        page = db.rows(_PAGE, page[-1][:2])


def _may_need_moving(body: bytes) -> bool:
    return may_hold_files(body) or b'"mimeType"' in body or b'"blob"' in body


@attrs.define
class _Mover:
    """Moves the files of one message."""

    _db: Session
    _chat_id: str
    _user_id: str
    _links: JsonObject = attrs.field(factory=JsonObject)

    def move(self, message: JsonObject, noted: JsonObject) -> tuple[bytes, bytes]:
        """Return the message's new body and notes."""
        message["parts"] = [self._move_part(part) for part in message["parts"]]
        if message["role"] == "assistant":
            noted |= self._links
        return codec.dumps(message), codec.dumps(noted)

    def _move_part(self, part: JsonObject) -> JsonObject:
        if "output" not in part:
            is_file = part["type"] in ("file", "reasoning-file")
            return replace_file_parts(part, self._store) if is_file else part
        output = part["output"]
        if part["type"] == "dynamic-tool" and output.__class__ is dict and "content" in output:
            from ..mcp.results import with_files  # Most stores have no result of an MCP server.

            output = with_files(output)
        return part | {"output": replace_file_parts(output, self._store)}

    def _store(self, part: JsonObject) -> JsonObject:
        if not is_data_url(part["url"]):
            return part
        try:
            data = b"".join(decode_data_url(part["url"]))
        except ValueError:
            return part
        file = StoredFile(
            id=new_file_id(),
            chat_id=self._chat_id,
            user_id=self._user_id,
            filename=part.get("filename"),
            content_id=new_id(),
            media_type=media_type_of(data, part["mediaType"]),
            size=len(data),
            digest=hashlib.sha256(data).hexdigest(),
        )
        file = file_rows.reuse(self._db, file, None) or self._add(file, data)
        # A paused handler writes its files again when it goes on, and must get the same links.
        self._links[notes.file_link(identity_of([data], file.filename))] = file.id
        return with_url(part, link_to(file.id), file.media_type)

    def _add(self, file: StoredFile, data: bytes) -> StoredFile:
        condition = "chat_id = ? AND digest = ?"
        if equals := file_rows.select(self._db, condition, [file.chat_id, file.digest]):
            file = attrs.evolve(file, content_id=equals[0].content_id)
        else:
            for start in range(0, len(data), MIB):
                file_rows.write_pieces(self._db, file.content_id, start, data[start : start + MIB])
        file_rows.add(self._db, file, None)
        return file
