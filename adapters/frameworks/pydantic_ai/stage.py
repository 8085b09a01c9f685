"""A pydantic-ai agent as a stage.

Each turn starts from the stored chat. A pause remembers pydantic-ai's own messages and requests
beside the message, so the run goes on from exactly what it had, whatever the client sends back.
After a crash or Continue it goes on from the steps in the message, as a later turn would.
"""

import copy
from typing import Any, TypeVar, cast

import attrs
from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunUsage, ToolDenied
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import ModelMessagesTypeAdapter

from ....core.agents.prompting.conversation import result_text
from ....core.agents.stage import AgentResult, Stage
from ....core.agents.stage_context import StageContext
from ....core.engine.context import Context
from ....core.engine.notices import CUT_SHORT, CutShort
from ....core.engine.tasks import first_cause
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import ModelError, UsageError
from ....core.protocol.messages import Message
from ....core.protocol.usage import Usage
from ...models.pydantic_ai_cuts import finish_reason_of
from ..calls import Calls, is_denied, settle_cut_calls
from ..options import PerRun, options_for
from ..prompts import HostedPrompt
from .endings import cut_short_by
from .events import RunWriter
from .fitting import PromptFitter
from .front_end import FrontEndCapability
from .output import dump_output, load_output
from .privacy import OutputPrivacy, public_text
from .private import has_output_validators
from .usage import UsageMeter

Output = TypeVar("Output")

_REQUESTS = TypeAdapter(DeferredToolRequests)


@attrs.frozen
class _Recorded:
    """An output that is yet to be loaded, since its type may come from the options."""

    record: Json


class PydanticStage(Stage[Output]):
    """Runs a pydantic-ai agent. `from_pydantic_ai` explains the arguments."""

    is_durable = True

    def __init__(
        self,
        agent: AbstractAgent[Any, Output],
        options: PerRun | None,
        context_window: int | None,
        name: str | None,
    ) -> None:
        if not hasattr(agent, "run_stream_events"):
            raise UsageError(f"Expected a pydantic-ai agent, got {type(agent).__name__}.")
        # The agent's own name is not used: pydantic-ai may infer it later, so it can change.
        super().__init__(name or "pydantic-ai")
        self._agent = agent
        self._options = options
        self._context_window = context_window
        self._shows_output = False

    async def as_handler(self, ctx: Context) -> None:
        """Run with no caller to read the result, and so write an output tool's value as text."""
        stage = copy.copy(self)
        stage._shows_output = True
        await stage(ctx)

    async def __call__(self, ctx: Context, prompt: str | None = None) -> AgentResult[Output]:
        result = await super().__call__(ctx, prompt)
        if not isinstance(result.output, _Recorded):
            return result
        declared = self._output_type(await options_for(ctx, self._options))
        return attrs.evolve(result, output=load_output(declared, result.output.record))

    def dump(self, output: Output) -> Json:
        return dump_output(output)

    def load(self, text: str, recorded: Json) -> Output:
        return cast(Output, _Recorded(recorded))

    async def perform(
        self, ctx: StageContext, messages: list[Message]
    ) -> AgentResult[Output] | None:
        record: JsonObject = ctx.recall() or {}
        calls = Calls(ctx, record)
        if calls.has_waiting():
            return None
        options = await self._run_options(ctx)
        usage = Usage.from_wire(record.get("usage"))
        resumed: JsonObject = {}
        if "messages" in record:
            # A pause's record is used once, however this run ends.
            ctx.remember({"usage": usage})
            resumed["message_history"] = ModelMessagesTypeAdapter.validate_json(record["messages"])
            requests = _REQUESTS.validate_json(record["requests"])
            resumed["deferred_tool_results"] = _read_answers(calls, requests)
        else:
            settle_cut_calls(ctx)
        declared = self._output_type(options)
        listed = declared if declared.__class__ in (list, tuple) else [declared]
        privacy = OutputPrivacy(declared)
        writer = RunWriter(ctx, calls, privacy)
        model, window = self._model_name(options), self._context_window
        prompt = HostedPrompt(ctx, model, messages, window, (UserError, NotImplementedError))
        fitter = PromptFitter(prompt, calls, lambda: writer.has_output)
        app_total = options.get("usage") or RunUsage()
        meter = UsageMeter(ctx, app_total, usage, prompt, writer.count_output)
        options["usage"] = meter.counter
        # An agent with output validators refuses a run's own `output_type`, so it can pause only if
        # it lists `DeferredToolRequests` itself.
        if can_pause := not has_output_validators(self._agent):
            options["output_type"] = [declared, DeferredToolRequests]
        options["capabilities"] = [
            writer,
            fitter,
            FrontEndCapability(
                ctx,
                can_pause=can_pause or DeferredToolRequests in listed,
                answers_in_text=all(kind in (str, DeferredToolRequests) for kind in listed),
            ),
            # pydantic-ai takes for granted that a history holds the agent's system prompt.
            ReinjectSystemPrompt[Any](id=None),
            *(options.get("capabilities") or ()),
            meter,
        ]

        try:
            with meter.counting():
                result = await fitter.run(self._agent, options, resumed)
        except Exception as error:
            if (cause := cut_short_by(first_cause(error))) is None:
                raise
            if str not in listed:
                # The handler expects a value that the model has not given.
                ctx.add_notice(cause, CUT_SHORT[cause])
                if cause == "content-filter":
                    raise ModelError(CUT_SHORT[cause], kind="refused") from None
                raise
            result = cause

        writer.end_step()
        if isinstance(result, str):
            calls.interrupt()
            text = _end_early(ctx, result)
            return AgentResult(text, cast(Output, text), meter.total)
        if isinstance(result.output, DeferredToolRequests):
            _ask(calls, result.output)
            ctx.keep_step()
            ctx.remember(
                {
                    "messages": result.all_messages_json().decode(),
                    "requests": _REQUESTS.dump_json(result.output).decode(),
                    **calls.record(),
                    "usage": meter.total,
                }
            )
            ctx.set_finish_reason("tool-calls")
            return None
        calls.close()
        if text := privacy.as_text():
            ctx.write_text(text)
        elif self._shows_output and writer.has_tool_output and result.output is not None:
            ctx.write_text(public_text(result.output))
        reason = finish_reason_of(result.response)
        ctx.set_finish_reason("stop" if reason == "tool-calls" else reason)
        text = text if privacy.hides_text else result.response.text or ""
        return AgentResult(text, result.output, meter.total)

    async def _run_options(self, ctx: Context) -> JsonObject:
        options: JsonObject = {"conversation_id": ctx.chat_id, "infer_name": False}
        return options | await options_for(ctx, self._options)

    def _model_name(self, options: JsonObject) -> str:
        model = options.get("model") or self._agent.model or self.name
        return model if isinstance(model, str) else model.model_id

    def _output_type(self, options: JsonObject) -> Any:
        return options.get("output_type") or self._agent.output_type


def _end_early(ctx: StageContext, cause: CutShort) -> str:
    """Mark the answer as cut short, and return the text of its last step."""
    if cause in ("length", "content-filter"):
        ctx.set_finish_reason(cause)
    else:
        ctx.set_finish_reason("tool-calls" if cause == "max-steps" else "stop")
    ctx.cut_short = cause
    return "".join(step.text for step in ctx.own_steps()[-1:])


def _ask(calls: Calls, requests: DeferredToolRequests) -> None:
    for parts, approval in ((requests.approvals, True), (requests.calls, False)):
        for part in parts:
            calls.add(part.tool_call_id, part.tool_name, part.args_as_dict())
            calls.ask(part.tool_call_id, part.args_as_dict(), approval=approval)
    calls.hold_other_calls()


def _read_answers(calls: Calls, requests: DeferredToolRequests) -> DeferredToolResults:
    approvals: JsonObject = {}
    results: JsonObject = {}
    for part in requests.approvals:
        call = calls.answer(part.tool_call_id)
        approvals[part.tool_call_id] = ToolDenied(result_text(call)) if is_denied(call) else True
    for part in requests.calls:
        call = calls.answer(part.tool_call_id)
        # The result goes as text, since pydantic-ai reads some JSON objects back as files to fetch.
        text, failed = result_text(call), call.state != "output-available"
        results[part.tool_call_id] = ToolFailed(text) if failed else text
    return requests.build_results(approvals=approvals, calls=results, metadata=requests.metadata)
