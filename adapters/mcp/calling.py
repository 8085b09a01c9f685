"""One tool call, through every question that its server asks the user.

A run pauses at a question and calls the tool again with the answer. What the call was waiting for
is noted in the message, so the request is never started afresh:

- A server that ended the request with questions gets the follow-up that the protocol defines. Any
  process can send that.
- A server that asked in the middle of the request gets the answer on that same request. If this
  process no longer has it, the call fails.
"""

import anyio
import attrs

from ...core.engine.context import Context
from ...core.protocol import notes
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import ToolError
from .elicitation import Elicitation, InputRequired, ask_user
from .link import Link
from .live_calls import OpenQuestion, Reply
from .results import ToolRequest

_POLL_INTERVAL = 0.25


@attrs.frozen
class _Round:
    """The questions that a call waits on. `live_call` is the request, if that is still open."""

    number: int
    required: InputRequired
    live_call: str | None = None

    @classmethod
    def load(cls, noted: JsonObject) -> "_Round":
        required = noted["required"]
        questions = {key: Elicitation(**asked) for key, asked in required["questions"].items()}
        return cls(
            noted["number"],
            InputRequired(questions, required["state"], required["is_prerequisite"]),
            noted["live_call"],
        )


async def call_tool(link: Link, tool: str, ctx: Context, arguments: JsonObject) -> JsonObject:
    """Return a tool's result, or raise `Paused` once a question is put to the user."""
    draft, note = ctx.source.draft, notes.elicitation(ctx.tool_call_id or "")
    request, number = ToolRequest(tool, arguments), 0
    if noted := draft.notes.get(note):
        waiting = _Round.load(noted)
        reply, number = await _go_on(link, ctx, request, waiting), waiting.number
    else:
        reply = await link.call(ctx, request)
    while isinstance(reply, InputRequired | OpenQuestion):
        number += 1
        if isinstance(reply, OpenQuestion):
            link.calls.pause(reply.call, ctx.limits)
            waiting = _Round(number, InputRequired({reply.id: reply.asked}), reply.call.id)
        else:
            waiting = _Round(number, reply)
        draft.note(note, attrs.asdict(waiting))
        reply = await _go_on(link, ctx, request, waiting)
    draft.drop_note(note)
    return reply


async def _go_on(
    link: Link, ctx: Context, request: ToolRequest, waiting: _Round
) -> Reply | OpenQuestion:
    """Give the server the user's answers to a round, and return what it says next."""
    required, answers = waiting.required, dict[str, JsonObject]()
    for key, asked in required.questions.items():
        try:
            answers[key] = ask_user(ctx, link.name, f"{waiting.number}/{key}", asked)
        except ToolError as error:
            if waiting.live_call is None:
                raise
            link.calls.drop(waiting.live_call)
            raise ToolError(f"{error} (The call had begun, and may have taken effect.)") from None
        if required.is_prerequisite and answers[key]["action"] != "accept":
            raise ToolError(f"The user did not open the link that {link.name} needs for this call.")
    if waiting.live_call is not None:
        return await link.answer(ctx, waiting.live_call, answers)
    if not answers:
        # A round with no question means that the server is still at work.
        await anyio.sleep(_POLL_INTERVAL)
    elif required.is_prerequisite:
        answers = {}
    return await link.call(ctx, attrs.evolve(request, answers=answers, state=required.state))
