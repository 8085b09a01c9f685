"""Tells from a file's bytes what it is. A file's name and label are not trusted.

chardet takes 0.1 s to load and some milliseconds for each megabyte, so call this in a thread.
"""

import attrs


@attrs.frozen
class FileType:
    """What a file holds. `encoding` is `None` unless it is text.

    `media_type` is `application/octet-stream` for unknown bytes, and `text/plain` for most text.
    """

    media_type: str
    encoding: str | None

    @property
    def is_guessed(self) -> bool:
        """Whether the encoding is a legacy one, which only statistics tell from the others."""
        return self.encoding is not None and not self.encoding.startswith(("ascii", "utf"))

    def decode(self, data: bytes) -> str:
        """Return the text of a text file. Bytes that the encoding lacks become U+FFFD."""
        return data.decode(self.encoding or "utf-8", errors="replace")


def identify(data: bytes) -> FileType:
    """Return a file's type. Its start is enough for `media_type`, but not for `encoding`."""
    import chardet

    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=False,
        compat_names=False,
    )
    return FileType(found["mime_type"] or "application/octet-stream", found["encoding"])
