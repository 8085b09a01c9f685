"""Every provider that pydantic-ai's model layer knows."""

from typing import cast

import anyio.lowlevel
import attrs

from ...core.agents.model import Model, ModelOutput, ModelRequest, ModelResponse
from ...core.agents.prompting.memory import check_window
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import ModelError, UsageError
from ..extras import MissingExtra, needs_extra
from .content import takes_inline_media
from .deadline import OutputDeadline
from .failed_generations import failed_generation
from .failures import Rejection
from .learned import Learned
from .metadata import instructions_for
from .prompt_rules import PromptRules
from .pydantic_ai_cuts import candidates, check_whole, finish_reason_of, require_finish_reason
from .pydantic_ai_messages import PartWriter, to_model_messages
from .pydantic_ai_usage import read_usage
from .refused_settings import STOP, RefusedSettings, refused_setting, without
from .sdk_errors import rejection_in
from .stop_sequences import stopping_at

with needs_extra("pydantic-ai"):
    from pydantic_ai import exceptions, models
    from pydantic_ai import messages as ai
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.tools import ToolDefinition

__all__ = ["PydanticAIModel"]

_EVENTS_AT_ONCE = 64
_MOST_PARTS = 10_000
_FAILURES = (
    exceptions.AgentRunError,
    exceptions.FallbackExceptionGroup,
    exceptions.UserError,
    NotImplementedError,
)


class PydanticAIModel(Model):
    """A model by pydantic-ai's name for it, such as `anthropic:NAME`, or one of its model objects.

    A name's connections close with the runtime. An object's are yours to close, and its `settings`
    are the place for a provider's own options. The provider SDK's retries are turned off, since
    the agent has its own. `read_timeout` is the longest time without output, in seconds.
    `context_window` is in tokens. Set it for a server that cuts a long prompt in silence.
    """

    def __init__(
        self,
        spec_or_model: str | models.Model,
        *,
        context_window: int | None = None,
        read_timeout: float = 300,
    ) -> None:
        check_window(context_window)
        self.context_window = context_window
        self._spec = spec_or_model if isinstance(spec_or_model, str) else None
        try:
            self._model = models.infer_model(spec_or_model)
        except ImportError as error:
            raise MissingExtra(str(error)) from error
        except exceptions.UserError as error:
            raise UsageError(f"The model {self._spec!r} cannot be used. {error}") from None
        require_finish_reason(self._model)
        self.name = self._model.model_name
        self.provider = self._model.system
        self._learned = Learned(PromptRules.for_model(self.name))
        self._refused = RefusedSettings(self.name)
        self._read_timeout = read_timeout

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        return takes_inline_media(media_type, is_link)

    async def generate(self, request: ModelRequest, output: ModelOutput) -> ModelResponse:
        model = self._model
        if self._spec:
            model = await request.resources.get((__name__, self._spec), lambda: self._model)
        server = f"The provider {self.provider}"
        settings = request.settings
        refused, rules = self._refused.among(settings), self._learned.form_of(request)
        complaints: list[str] = []
        while True:
            request = attrs.evolve(request, settings=without(settings, refused))
            deadline = OutputDeadline(self._read_timeout)
            call = _Call(model, rules.request(request), rules, deadline)
            sequences = settings.stop_sequences if STOP in refused else None
            try:
                with deadline.scope:
                    response = await stopping_at(sequences, call.stream, output)
                    if complaints:
                        self._refused.remember(settings, refused)
                        self._learned.remember(request, rules.for_all_chats(), complaints)
                    return response
                raise deadline.error(server)
            except _FAILURES as error:
                rejection = _rejection(error)
            if failed := failed_generation(rejection.body, [tool.name for tool in request.tools]):
                return ModelResponse(failed.write(output))
            complaints.append(rejection.complaint)
            if rejection.blames_request and not call.has_output:
                if (stricter := rules.corrected(rejection.complaint)) != rules:
                    rules = stricter
                    continue
                if name := refused_setting(rejection.complaint, request.settings):
                    refused |= {name}
                    continue
            key = getattr(getattr(model, "client", None), "api_key", "")
            raise await rejection.explain(
                request.messages,
                server=server,
                model=self.name,
                key_advice=f"Check the API key for {self.provider}.",
                secrets=f"{key} {request.instructions or ''}",
            )


@attrs.define
class _Call:
    """One attempt at a request."""

    model: models.Model
    request: ModelRequest
    rules: PromptRules
    deadline: OutputDeadline
    has_output: bool = False

    async def stream(self, output: ModelOutput) -> ModelResponse:
        model, request, writer = self.model, self.request, PartWriter(output)
        async with model_request_stream(
            model,
            await to_model_messages(request.messages),
            model_settings=_settings(model, request),
            model_request_parameters=_parameters(model, request, self.rules),
            instrument=False,
        ) as events:
            count = 0
            async for event in events:
                writer.write(event)
                self.has_output = writer.has_output
                if _is_output(event):
                    self.deadline.renew()
                if (count := count + 1) % _EVENTS_AT_ONCE == 0:
                    await anyio.lowlevel.checkpoint()
            response = events.get()
        check_whole(response)
        writer.finish(response)
        usage = read_usage(response.usage)
        return ModelResponse(finish_reason_of(response), usage, response.model_name)


def _is_output(event: object) -> bool:
    """Return whether the model has said something. A tool that the provider runs counts too."""
    if isinstance(event, ai.PartDeltaEvent):
        delta = event.delta
        return bool(getattr(delta, "content_delta", None) or getattr(delta, "args_delta", None))
    if not isinstance(event, ai.PartStartEvent):
        return False
    if event.index >= _MOST_PARTS:
        raise ModelError(f"The model sent more than {_MOST_PARTS} parts in one step.")
    return not isinstance(event.part, ai.TextPart | ai.ThinkingPart) or bool(event.part.content)


def _settings(model: models.Model, request: ModelRequest) -> ModelSettings:
    ours = request.settings
    choice = ours.tool_choice if request.tools else None
    settings: JsonObject = {
        "temperature": ours.temperature,
        "top_p": ours.top_p,
        "max_tokens": ours.max_output_tokens,
        "stop_sequences": list(ours.stop_sequences or ()) or None,
        "seed": ours.seed,
        "tool_choice": choice if choice in (None, "auto", "none", "required") else [choice],
        "extra_body": dict(ours.extra) or None,
        "max_retries": None if "max_retries" in model.unsupported_settings else 0,
    }
    return cast(ModelSettings, {key: value for key, value in settings.items() if value is not None})


def _parameters(
    model: models.Model, request: ModelRequest, rules: PromptRules
) -> models.ModelRequestParameters:
    instructions = instructions_for(request)
    parameters = models.ModelRequestParameters(
        instruction_parts=[ai.InstructionPart(instructions)] if instructions else None,
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=rules.strict,
            )
            for tool in request.tools
        ],
    )
    can_enforce = all(each.profile.get("supports_json_schema_output") for each in candidates(model))
    if request.output_schema and can_enforce and not request.tools:
        parameters.output_mode = "native"
        parameters.output_object = OutputObjectDefinition(
            request.output_schema, name="output", strict=rules.strict
        )
        parameters.prompted_output_template = False
    return parameters


def _rejection(error: Exception) -> Rejection:
    if rejection := rejection_in(error):
        return rejection
    if isinstance(error, exceptions.UserError | NotImplementedError):
        # pydantic-ai refused on the provider's behalf, as for a kind of file that it cannot send.
        return Rejection(400, str(error))
    return Rejection(200, type(error).__name__)
