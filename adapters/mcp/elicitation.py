"""Puts a server's elicitation to the user, as an `ask_user` call like that of `ctx.ask`."""

import re
from contextlib import suppress

import attrs

from ...core.engine.context import Context, Paused
from ...core.engine.questions import find_question, put_question, question_call
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import ToolError

CANCEL: JsonObject = {"action": "cancel"}
DECLINE: JsonObject = {"action": "decline"}
_WEB_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)


@attrs.frozen
class Elicitation:
    """A form with this `schema`, or a request to open `url`, whose answer is a boolean."""

    message: str
    schema: JsonObject = attrs.field(factory=lambda: {"type": "boolean"})
    url: str | None = None


@attrs.frozen
class InputRequired:
    """A call that the server ended with questions, and expects to get again once they are answered.

    With `is_prerequisite` the server takes no answers: the user has to open each URL first.
    """

    questions: dict[str, Elicitation]
    state: str | None = None
    is_prerequisite: bool = False


def ask_user(ctx: Context, server: str, name: str, asked: Elicitation) -> JsonObject:
    """Return the user's answer as an MCP `ElicitResult`, or raise `Paused` until there is one.

    `name` tells a call's questions apart. Raises `ToolError` if the answer does not fit the form.
    """
    if asked.url is not None and not _WEB_ADDRESS.fullmatch(asked.url):
        raise ToolError(f"{server} asked the user to open a link that is not http or https.")
    call = find_question(ctx.source, name)
    if call is None or not call.is_settled:
        text, details = asked.message, {"server": server}
        if asked.url is not None:
            # The text has the link too, for clients that show nothing else.
            text, details["url"] = f"{text}\n{asked.url}", asked.url
        shown = question_call(text, asked.schema, **details)
        put_question(ctx.source, ctx.tool_call_id or "", name, shown)
        raise Paused
    if call.state != "output-available":
        # An error with the server's mark is from a stop, and not the user's own decision.
        return CANCEL if call.provider_executed else DECLINE
    answer = codec.plain(call.output)
    if answer is None or answer is False:
        return DECLINE
    if asked.url is None and answer.__class__ is dict:
        # A form has no nulls. A field that was left empty is absent.
        answer = {key: value for key, value in answer.items() if value is not None}
    _check(answer, asked.schema)
    return {"action": "accept"} if asked.url else {"action": "accept", "content": answer}


def _check(answer: Json, schema: JsonObject) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # A schema that cannot be read is left for the server to apply.
    with suppress(SchemaError, Unresolvable):
        Draft202012Validator.check_schema(schema)
        # With an empty registry, a `$ref` to a URL is not fetched.
        validator: Json = Draft202012Validator(schema, registry=Registry())
        for fault in validator.iter_errors(answer):
            place = "".join(f"{key}: " for key in fault.path)
            raise ToolError(f"The user's answer does not fit: {place}{fault.message}")
