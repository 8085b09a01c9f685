"""A graph's interrupts, as approvals and client tools.

LangChain's human-in-the-loop middleware asks about tool calls, so those calls carry the approvals.
Any other interrupt becomes a call of its own, named `interrupt`, with the question as its input.
One with no schema may want a decision or a value, so it is an approval that also takes an output.

An agent inside a tool shows its calls only when it asks about them. Their keys hold its namespace,
since its model may pick the same ids as the one outside.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from langchain_core.messages import AIMessage
from langgraph.types import Interrupt

from ....core.agents.prompting.conversation import result_text
from ....core.protocol.codec import Json
from ....core.protocol.messages import ToolPart, new_id
from ..calls import Calls, is_denied

_TOOL_NAME = "interrupt"

Namespace = tuple[str, ...]


class Raised(NamedTuple):
    """An interrupt, with the namespace and `messages` of the innermost graph that it stopped."""

    interrupt: Interrupt[Any]
    namespace: Namespace
    messages: Sequence[object]


class Question(TypedDict):
    """An interrupt that waits, and the keys of the calls that will hold its answer."""

    id: str
    kind: Literal["actions", "action", "value", "boolean", "breakpoint"]
    keys: list[str]


class Declined(Exception):
    """The client's answer leaves the graph nothing to go on with."""


def is_interrupt(call: ToolPart) -> bool:
    """Whether this call stands for an interrupt, and so was never made by a model."""
    return call.dynamic and call.tool_name == _TOOL_NAME


def inner_key(namespace: Namespace, call_id: str | None) -> str:
    """Return the key of a call that was first shown by an interrupt."""
    return "|".join((*namespace, call_id or new_id()))


def ask(calls: Calls, interrupts: Sequence[Raised]) -> list[Question]:
    """Put each interrupt to the client. With none, the graph is at a static breakpoint."""
    if not interrupts:
        waiting = [{"name": name, "args": args} for name, args in calls.unstarted().values()]
        key = _ask_as_own_call(calls, {"value": {"toolCalls": waiting}})
        return [Question(id="", kind="breakpoint", keys=[key])]
    return [_ask(calls, raised) for raised in interrupts]


def read_answers(
    calls: Calls, questions: Sequence[Question], resume: Callable[[ToolPart], object] | None
) -> dict[str, object]:
    """Return the value that each interrupt returns, by its id, or raise `Declined`."""
    answered = [(question, [calls.answer(k) for k in question["keys"]]) for question in questions]
    values: dict[str, object] = {}
    for question, answers in answered:
        call = answers[0]
        match question["kind"]:
            case "actions":
                values[question["id"]] = {"decisions": [_decision(call) for call in answers]}
            case "action":
                values[question["id"]] = _decision(call)
            case "value" | "boolean" if resume:
                values[question["id"]] = resume(call)
            case "boolean":
                values[question["id"]] = not is_denied(call)
            case _ if call.state in ("output-denied", "output-error"):
                # A node may never look at what `interrupt()` returns, so it must not go on.
                raise Declined
            case "value" if call.approval and call.output is False:
                raise Declined
            case "value":
                values[question["id"]] = call.output if call.is_settled else True
            case "breakpoint":
                pass
    for question, (call, *_) in answered:
        if is_interrupt(call):
            calls.confirm(question["keys"][0], True)
    return values


def bare_approval(calls: Calls, questions: Sequence[Question]) -> ToolPart | None:
    """Return the call of a pause's only interrupt, if it was approved and given no value."""
    if [question["kind"] for question in questions] != ["value"]:
        return None
    call = calls.part(questions[0]["keys"][0])
    return None if call.is_settled else call


def wanted_a_value(error: BaseException) -> bool:
    """Whether this is what `interrupt()["key"]` or `interrupt().get("key")` raises on `True`."""
    return isinstance(error, TypeError | AttributeError) and "'bool' object" in str(error)


def ask_for_value(calls: Calls, question: Question, approved: ToolPart) -> Question:
    """Put an interrupt to the client again, as a client tool that takes any value."""
    key = _ask_as_own_call(calls, {"value": approved.input["value"], "responseSchema": {}})
    return Question(id=question["id"], kind="value", keys=[key])


def _ask(calls: Calls, raised: Raised) -> Question:
    interrupt = raised.interrupt
    match interrupt.value:
        case {"action_requests": [_, *_], "review_configs": _}:
            keys = _approve_actions(calls, raised)
            return Question(id=interrupt.id, kind="actions", keys=keys)
        case {"type": "tool_approval", "tool_call_id": str(key), "name": str(name)}:
            if calls.name_of(key) != name:
                key = inner_key(raised.namespace, key)
            calls.add(key, name, interrupt.value["args"])
            calls.ask(key, interrupt.value["args"], approval=True)
            return Question(id=interrupt.id, kind="action", keys=[key])
        case _:
            schema: Json = interrupt.response_schema
            shown = {"value": interrupt.value}
            kind = "boolean" if schema and schema.get("type") == "boolean" else "value"
            if schema is not None and kind == "value":
                shown["responseSchema"] = schema
            key = _ask_as_own_call(calls, shown)
            if schema is None:
                calls.allow_value(key)
            return Question(id=interrupt.id, kind=kind, keys=[key])


def _approve_actions(calls: Calls, raised: Raised) -> list[str]:
    """Ask about the call that each action names. The middleware gives no ids, but keeps order."""
    unstarted, keys = calls.unstarted(), list[str]()
    last = next((m for m in reversed(raised.messages) if isinstance(m, AIMessage)), None)
    for call in last.tool_calls if last else ():
        # The input that was shown may differ from the graph's, as when one of them is redacted.
        key = call["id"] or ""
        key = key if key in unstarted else inner_key(raised.namespace, key)
        unstarted[key] = call["name"], call["args"]
    for action in raised.interrupt.value["action_requests"]:
        wanted = action["name"], action["args"]
        key = next((key for key, call in unstarted.items() if call == wanted), new_id())
        unstarted.pop(key, None)
        calls.add(key, *wanted)
        calls.ask(key, action["args"], approval=True)
        keys.append(key)
    return keys


def _ask_as_own_call(calls: Calls, shown: dict[str, Json]) -> str:
    calls.add(key := new_id(), _TOOL_NAME, shown, dynamic=True)
    calls.ask(key, shown, approval="responseSchema" not in shown)
    return key


def _decision(call: ToolPart) -> dict[str, str]:
    if is_denied(call):
        return {"type": "reject", "message": result_text(call)}
    return {"type": "approve"}
