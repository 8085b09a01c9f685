"""The keys of `Message.notes`: what is stored beside a message and never sent to a client.

They are part of the stored format.
"""


def origin(index: int) -> str:
    """For the part at this position: `[source, step]`, who wrote it and in which of its steps."""
    return f"origin:{index}"


def seen(tool_call_id: str) -> str:
    """What the model saw of this call's result, where that is not the part's output."""
    return f"seen:{tool_call_id}"


def decided_by(tool_call_id: str) -> str:
    """The id of the user who approved or denied this call."""
    return f"decided:{tool_call_id}"


def task(source: str) -> str:
    """Checksums of a stage's purpose and of its prompt."""
    return f"task:{source}"


def failure(source: str) -> str:
    """The `ModelError` that a stage ended with: its `text` and `retryable`, or its `fault`."""
    return f"failure:{source}"


def result(source: str) -> str:
    """The result of a stage that has finished."""
    return f"result:{source}"


def left_open(source: str) -> str:
    """Whether a source ended with a text open."""
    return f"open:{source}"


def memory(source: str) -> str:
    """What a source keeps for itself across a pause."""
    return f"memory:{source}"
