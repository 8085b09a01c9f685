"""The keys of `Message.notes`: what is stored beside a message and never sent to a client.

They are part of the stored format. A `source` is the key of one writer, such as `/@planner#1`.
"""

from collections.abc import Callable, Mapping

from .codec import Json

Notes = Mapping[str, Json]

ATTEMPTS = "attempts"
"""How often the run was taken over after a crash without making progress."""
FACTS = "facts"
"""The metadata that the run will end with, such as its usage so far."""
PASS = "pass"
"""Of the handler's latest pass: `start`, its first part's position, and `isContinuation`."""
PROGRESS = "progress"
"""How many steps, tool calls and `once` functions have finished."""
SEALED = "sealed"
"""Set when the notes that this message needed in order to go on were dropped."""
SUMMARY = "summary"
"""Summaries of earlier turns, which models are given in place of those turns."""


def origin(index: int) -> str:
    """For the part at this position: `[source, step]`, who wrote it and in which of its steps."""
    return f"origin:{index}"


def seen(tool_call_id: str) -> str:
    """What the model saw of this call's result, where that is not the part's output."""
    return f"seen:{tool_call_id}"


def files(tool_call_id: str) -> str:
    """In a step of a prompt, the file parts that were taken out of this call's result."""
    return f"files:{tool_call_id}"


def file_link(identity: str) -> str:
    """The id that a file got when it was written inline, by a hash of its bytes and its name."""
    return f"file:{identity}"


def decided_by(tool_call_id: str) -> str:
    """The id of the user who approved or denied this call."""
    return f"decided:{tool_call_id}"


def answered_by(tool_call_id: str) -> str:
    """The id of the user who gave this call's result, if the answer is another user's."""
    return f"answered:{tool_call_id}"


def editable(tool_call_id: str) -> str:
    """True if the approver may change this call's input."""
    return f"editable:{tool_call_id}"


def takes_value(tool_call_id: str) -> str:
    """True if a client may answer this call's approval with an output, which approves it."""
    return f"takes:{tool_call_id}"


def started(tool_call_id: str) -> str:
    """True from before a call's tool starts until its result is shown."""
    return f"started:{tool_call_id}"


def unshown(tool_call_id: str) -> str:
    """The chunk that holds a call's result, while it is being committed."""
    return f"unshown:{tool_call_id}"


def on_hold(tool_call_id: str) -> str:
    """The ids of the questions that this call's tool waits for."""
    return f"hold:{tool_call_id}"


def relayed(tool_call_id: str) -> str:
    """True for a call that stands for a tool's or sub-agent's question. No model is shown it."""
    return f"relayed:{tool_call_id}"


def question(name: str) -> str:
    """The id of the call that stands for a question. `name` begins with the asking source."""
    return f"question:{name}"


def elicitation(tool_call_id: str) -> str:
    """What an MCP server has asked in this call, and what it needs back with the answers."""
    return f"elicitation:{tool_call_id}"


def child(name: str) -> str:
    """An item of a sub-agent's message, named by its call's quoted id, a slash and the item.

    The items are `id`, `metadata`, `part:N` and the message's own notes.
    """
    return f"child:{name}"


def once(name: str) -> str:
    """`{}` while a `once` function runs, and then `{"value": ...}`."""
    return f"once:{name}"


def task(source: str) -> str:
    """What identifies a stage's call: checksums of its purpose, prompt and traits, and its name."""
    return f"task:{source}"


def failure(source: str) -> str:
    """The `ModelError` that a stage ended with: its `text` and `retryable`, or its `fault`."""
    return f"failure:{source}"


def result(source: str) -> str:
    """The result of a stage that has finished."""
    return f"result:{source}"


def cut_short(source: str) -> str:
    """True if a limit ended this stage."""
    return f"cut:{source}"


def allowance(source: str) -> str:
    """The step after which a stage's limits count afresh."""
    return f"allowance:{source}"


def loop(source: str) -> str:
    """An agent's `usage`, and its `answers`: the finish reason of each step without calls."""
    return f"loop:{source}"


def snapshot(source: str) -> str:
    """The state of a stage that was stopped or failed, which Continue goes on from."""
    return f"snapshot:{source}"


def unresumable(source: str) -> str:
    """True while a stage is at work that cannot be resumed after a crash."""
    return f"unresumable:{source}"


def streaming(source: str) -> str:
    """The number of the step that a source is streaming, which a crash would drop."""
    return f"streaming:{source}"


def left_open(source: str) -> str:
    """Whether a source ended with a text open."""
    return f"open:{source}"


def fit(model: str) -> str:
    """What makes the chat's prompts pass with this model: the window, the cut, refused files."""
    return f"fit:{model}"


def memory(source: str) -> str:
    """What a source keeps for itself."""
    return f"memory:{source}"


def prefixes(*kinds: Callable[[str], str]) -> tuple[str, ...]:
    """Return what the keys of these kinds of note begin with."""
    return tuple(kind("") for kind in kinds)


def subjects(noted: Notes, kind: Callable[[str], str]) -> list[str]:
    """Return the sources or calls that have a note of this kind, oldest first."""
    prefix = kind("")
    return [key.removeprefix(prefix) for key in noted if key.startswith(prefix)]


def origin_of(noted: Notes, index: int) -> tuple[str, int]:
    """Return the source and step that wrote a part. The handler's key is the empty string."""
    source, step = noted.get(origin(index)) or ("", 0)
    return source, step


def stage_of(noted: Notes, source: str) -> str | None:
    """Return the innermost stage that this source is, or works under."""
    while source and task(source) not in noted:
        source = source.rpartition("/")[0]
    return source or None


def is_under(source: str, ancestor: str) -> bool:
    """Whether a source is `ancestor` itself or one of its descendants."""
    return f"{source}/".startswith(f"{ancestor}/")
