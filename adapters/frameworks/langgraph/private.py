"""Every use of LangGraph's private names. pyproject.toml bounds the versions that have them."""

# pyright: reportPrivateUsage=false, reportMissingTypeStubs=false

from collections.abc import Mapping
from typing import Any

from langgraph._internal._config import ensure_config
from langgraph._internal._constants import NULL_TASK_ID
from langgraph.checkpoint.serde.types import _TranscriptRef, _TranscriptWrite


class Transcripts:
    """Turns the values of a `TranscriptChannel` into plain lists, which that channel also loads.

    The channel hands a checkpointer only the messages that are new since the last checkpoint.
    """

    def __init__(self) -> None:
        self._messages: dict[str, list[object]] = {}

    def as_list(self, value: object) -> object:
        """Return all the messages of such a value. Any other value is returned as it is."""
        if isinstance(value, _TranscriptWrite):
            earlier = self._messages.get(value.parent_transcript_id or value.transcript_id, [])
            messages = earlier[: value.base] + [entry.value for entry in value.entries]
            self._messages[value.transcript_id] = messages
            return messages
        if pointer := transcript_pointer(value):
            return self._messages[pointer[0]][: pointer[1]]
        return value


def transcript_pointer(value: object) -> tuple[str, int] | None:
    """Return the id and length of the transcript that a channel's value points at, if it does."""
    return (value.transcript_id, value.head) if isinstance(value, _TranscriptRef) else None


def recursion_limit(*configs: Any) -> int:
    """Return the limit that these configs give, or else the running node's, or the default."""
    return ensure_config(*configs).get("recursion_limit", 0)


def is_input(task_id: str) -> bool:
    """Return whether the writes of this task came from a `Command` that the graph was given."""
    return task_id == NULL_TASK_ID


def is_inside_tool(metadata: Mapping[str, Any]) -> bool:
    """Return whether the message with this metadata comes from a model or graph inside a tool."""
    return bool(metadata.get("lc_tool_call_id"))


def answers_by_call(options: object) -> bool:
    """Return whether a model call with these options gives structured output as a tool call."""
    match options:
        case {"ls_structured_output_format": {"kwargs": {"method": "function_calling"}}}:
            return True
        case _:
            return False
