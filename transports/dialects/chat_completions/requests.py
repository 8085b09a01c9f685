"""Reads a request for a completion into the arguments of a run."""

from collections.abc import Sequence

import attrs

from ....core.engine.front_end import FrontEnd, FrontEndTool
from ....core.engine.limits import Limits
from ....core.engine.pacing import in_turns
from ....core.engine.turn import User
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import BadRequest, TooLarge
from ....core.protocol.json_shapes import as_dict, as_list
from ....core.protocol.messages import Message
from ....core.runs.orchestrator import Orchestrator
from ...requests import read_fields
from .budget import Budget
from .errors import UnknownModel
from .fields import ChatMessage, CompletionFields, ResponseFormat, ToolChoice
from .history import History, naming
from .seals import Sealer, is_sealed

_LISTS = (("tools",), ("stop",), ("modalities",), ("tool_choice", "allowed_tools", "tools"))
_JSON_ALONE = "Your final answer must be a JSON object alone, with no other text and no code fence."


@attrs.frozen(kw_only=True)
class CompletionRequest:
    """What to run, and the form in which the caller wants the answer."""

    agent: str
    messages: Sequence[Message]
    continues: Message | None
    body: JsonObject
    front_end: FrontEnd
    sealer: Sealer | None
    """Set if the answer may have calls for the caller."""
    is_streamed: bool
    includes_usage: bool
    allows_parallel_calls: bool
    json_schema: JsonObject | None
    """What the answer has to fit, if it has to be JSON."""


async def read_request(value: JsonObject, chats: Orchestrator, user: User) -> CompletionRequest:
    """Validate a request. The keys that mean nothing here become the run's body."""
    budget = Budget(chats.limits)
    _check_lists(value, chats.limits)
    fields = read_fields(CompletionFields, value)
    if fields.model not in chats.agents:
        raise UnknownModel(chats.agents)
    _refuse_unsupported(fields)
    if len(fields.messages) > chats.limits.request_messages:
        raise TooLarge(f"messages: these are past {chats.limits.describe('request_messages')}.")
    messages: list[ChatMessage] = []
    async for index, wire in in_turns(enumerate(fields.messages)):
        budget.add_parts(_count_parts(wire, chats.limits))
        with naming(f"messages[{index}]"):
            messages.append(read_fields(ChatMessage, wire))
    sealer = None
    if fields.tools or any(is_sealed(call.id) for m in messages for call in m.tool_calls or ()):
        sealer = Sealer(await chats.secret(), user.id, fields.model)
    history = History(user, sealer, budget)
    await history.read(messages)
    schema = _json_schema(fields.response_format)
    return CompletionRequest(
        agent=fields.model,
        messages=history.messages,
        continues=history.continues,
        body={key: item for key, item in value.items() if key not in CompletionFields.model_fields},
        front_end=_front_end(fields, history.instructions),
        sealer=sealer,
        is_streamed=bool(fields.stream),
        includes_usage=bool(fields.stream_options and fields.stream_options.include_usage),
        allows_parallel_calls=fields.parallel_tool_calls is not False,
        json_schema=schema,
    )


def _refuse_unsupported(fields: CompletionFields) -> None:
    """Refuse what would give a wrong result if it were ignored."""
    if fields.n not in (None, 1):
        raise BadRequest("n: an agent gives one answer to a request. Send a request for each.")
    if fields.logprobs:
        raise BadRequest("logprobs: an agent's answer has none.")
    if set(fields.modalities or ()) - {"text"}:
        raise BadRequest("modalities: the answer can only be text.")
    if fields.functions:
        raise BadRequest("functions: declare them in tools.")


def _check_lists(value: JsonObject, limits: Limits) -> None:
    """Refuse a long list before pydantic, which cannot pause, goes through it."""
    for path in _LISTS:
        if _length_at(value, *path) > limits.request_parts:
            raise TooLarge(f"{'.'.join(path)}: it is past {limits.describe('request_parts')}.")


def _count_parts(message: Json, limits: Limits) -> int:
    count = _length_at(message, "content") + _length_at(message, "tool_calls")
    if count > limits.request_parts:
        raise TooLarge(f"messages: one is past {limits.describe('request_parts')}.")
    return count or 1


def _length_at(value: Json, *path: str) -> int:
    """Return the length of the list under these keys, or 0 if there is none."""
    for key in path:
        value = as_dict(value).get(key)
    return len(as_list(value))


def _front_end(fields: CompletionFields, instructions: Sequence[str]) -> FrontEnd:
    functions = [tool.function for tool in fields.tools or ()]
    tools = [FrontEndTool(f.name, f.description or "", f.parameters) for f in functions]
    allowed, requires_call = _read_choice(fields.tool_choice, [tool.name for tool in tools])
    sampling: JsonObject = {
        "temperature": fields.temperature,
        "top_p": fields.top_p,
        "max_output_tokens": fields.max_completion_tokens or fields.max_tokens,
        "stop_sequences": [stop for stop in fields.stop or () if stop] or None,
        "seed": fields.seed,
    }
    wanted = fields.response_format
    return FrontEnd(
        tools=tools,
        instructions="\n\n".join(filter(None, [*instructions, _format_instructions(wanted)])),
        allowed_tools=allowed,
        requires_call=requires_call,
        sampling={name: value for name, value in sampling.items() if value is not None},
        output_schema=_json_schema(wanted) if wanted and wanted.type == "json_schema" else None,
    )


def _read_choice(choice: ToolChoice | None, declared: list[str]) -> tuple[list[str] | None, bool]:
    """Return the caller's tools that may be called, and whether one of them has to be."""
    match choice:
        case None | ToolChoice(type="auto"):
            return None, False
        case ToolChoice(type="none"):
            return [], False
        case ToolChoice(type="required"):
            names, is_required = declared, True
        case ToolChoice(type="function", function=function) if function:
            names, is_required = [function.name], True
        case ToolChoice(type="allowed_tools", allowed_tools=allowed) if allowed:
            names = [tool.function.name for tool in allowed.tools]
            is_required = allowed.mode == "required"
        case _:
            raise BadRequest(f"tool_choice.{choice.type}: missing")
    if (is_required and not names) or set(names).difference(declared):
        raise BadRequest("tool_choice: it can only choose among the request's own tools.")
    return names, is_required


def _json_schema(wanted: ResponseFormat | None) -> JsonObject | None:
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return {"type": "object"}
    if not (wanted.json_schema and wanted.json_schema.definition):
        raise BadRequest("response_format.json_schema.schema: missing")
    return wanted.json_schema.definition


def _format_instructions(wanted: ResponseFormat | None) -> str:
    """Return the request for JSON in words, which reach any framework's model too."""
    if wanted is None or wanted.type == "text":
        return ""
    if wanted.type == "json_object" or wanted.json_schema is None:
        return _JSON_ALONE
    schema = codec.dumps(wanted.json_schema.definition).decode()
    purpose = wanted.json_schema.description or ""
    return f"{_JSON_ALONE} It must fit this JSON Schema: {schema}\n{purpose}".strip()
