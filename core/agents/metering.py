"""Makes a model call under the run's meter, with the estimates that a cut call needs."""

from collections.abc import Callable, Iterator, Sequence
from io import StringIO

from ..engine.context import Context
from ..protocol import codec
from ..protocol.content import File
from ..protocol.data_urls import is_data_url
from ..protocol.errors import ModelError
from ..protocol.messages import Message, ReasoningPart, TextPart, ToolPart
from ..protocol.usage import Purpose
from .model import Model, ModelOutput, ModelRequest, ModelResponse
from .prompting.conversation import result_text
from .prompting.rendering import has_files
from .prompting.tokens import FRAME_TOKENS, count_tokens, media_tokens

_BASE64_PER_TOKEN = 5


class OutputCounter:
    """Estimates the tokens of streamed text. `add` costs little, and any thread may call it."""

    def __init__(self) -> None:
        self._uncounted = StringIO()
        self._tokens = 0
        self.add = self._uncounted.write

    def count(self) -> int:
        """Return the estimate for all the text so far."""
        if text := self._uncounted.getvalue():
            self._uncounted.seek(0)
            self._uncounted.truncate()
            self._tokens += count_tokens(text)
        return self._tokens


class PromptCounter:
    """Estimates requests. Each step adds to the last one's prompt, which is not counted again."""

    def __init__(self) -> None:
        self._known: Sequence[Message] = ()
        self._tokens = 0

    def count(self, request: ModelRequest) -> int:
        """Return the estimate for a request."""
        messages, known = request.messages, len(self._known)
        if messages[:known] != self._known:
            known = self._tokens = 0
        tokens = self._tokens + estimate_messages(added := messages[known:])
        # The bytes of files must not stay in memory while the tools run.
        self._known, self._tokens = ((), 0) if has_files(added) else (messages, tokens)
        schemas = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
        fixed = codec.dumps([request.instructions, schemas, request.output_schema])
        return tokens + count_tokens(fixed.decode())


async def call_model(
    ctx: Context,
    model: Model,
    request: ModelRequest,
    output: ModelOutput,
    *,
    count_output: Callable[[], int],
    prompts: PromptCounter | None = None,
    purpose: Purpose = "answer",
) -> ModelResponse:
    """Call a model, and count its tokens however the call ends."""
    estimate = (prompts or PromptCounter()).count(request)
    call = ctx.begin_model_call(model.name, estimate, count_output, purpose)
    try:
        response = await model.generate(request, output)
    except Exception as error:
        call.fail(error.usage if isinstance(error, ModelError) else None)
        raise
    except BaseException:
        call.cut()
        raise
    call.finish(response.usage)
    return response


def estimate_messages(messages: Sequence[Message]) -> int:
    """Return a rough count of tokens. It runs for every call, so it only samples the text."""
    texts: list[str] = []
    tokens = FRAME_TOKENS * len(messages)
    for message in messages:
        for part in message.parts:
            if isinstance(part, TextPart | ReasoningPart):
                texts.append(part.text)
            elif isinstance(part, ToolPart):
                texts += _texts_of(part)
            elif isinstance(part, File):
                tokens += _estimate_file(part)
    return tokens + count_tokens("".join(texts))


def _texts_of(call: ToolPart) -> Iterator[str]:
    yield codec.dumps([call.tool_name, call.input]).decode()
    yield result_text(call)


def _estimate_file(file: File) -> int:
    length = len(file.url) if is_data_url(file.url) else 0
    if file.media_type.startswith("text/"):
        return length // _BASE64_PER_TOKEN
    return media_tokens(file.media_type, length * 3 // 4)
