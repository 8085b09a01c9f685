"""An answer's `metadata.notices`: what was left out, guessed or cut short."""

from typing import Literal, cast

from ..protocol.codec import Json, JsonObject

CutShort = Literal["max-steps", "length", "content-filter", "empty-answer"]

CUT_SHORT: dict[CutShort, str] = {
    "max-steps": "The agent reached its limit of steps before it had finished.",
    "length": "The answer was cut off at the model's limit of tokens.",
    "content-filter": "The answer was cut off by the provider's content filter.",
    "empty-answer": "The model ended without an answer.",
}
"""The notices of an answer that Continue can go on with."""

CUT_SHORT_BY: dict[str, CutShort] = {
    "length": "length",
    "content-filter": "content-filter",
    "empty": "empty-answer",
}
"""By the reason why a step ended."""


def from_subagent(code: str, text: str) -> tuple[str, str]:
    """Return a sub-agent's notice as its parent shows it. Continue does not mend its early end."""
    return ("subagent-cut-short", f"In a sub-agent: {text}") if code in CUT_SHORT else (code, text)


def without_cut_short(metadata: Json) -> Json:
    """Return the metadata of an answer that goes on, so that it is no longer cut short."""
    if not (notices := notices_in(metadata)):
        return metadata
    return metadata | {"notices": [item for item in notices if item.get("code") not in CUT_SHORT]}


def notices_in(metadata: Json) -> list[JsonObject]:
    """Return the notices in a message's metadata, which a handler may have set to anything."""
    listed = metadata.get("notices") if metadata.__class__ is dict else None
    items = cast(list[Json], listed) if isinstance(listed, list) else []
    return [item for item in items if item.__class__ is dict]
