"""Makes a model call under the run's meter, with the estimates that a cut call needs."""

from collections.abc import Callable, Iterator, Sequence
from io import StringIO

from ..engine.context import Context
from ..engine.shared import peek, unwrap
from ..protocol import codec
from ..protocol.content import File
from ..protocol.data_urls import is_data_url
from ..protocol.errors import ModelError
from ..protocol.messages import Message, ReasoningPart, TextPart, ToolPart
from ..protocol.usage import Purpose
from .model import Model, ModelOutput, ModelRequest, ModelResponse
from .prompting.conversation import result_text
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


async def call_model(
    ctx: Context,
    model: Model,
    request: ModelRequest,
    output: ModelOutput,
    *,
    count_output: Callable[[], int],
    purpose: Purpose = "answer",
) -> ModelResponse:
    """Call a model, and count its tokens however the call ends."""
    estimate = await _estimate_request(request)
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


async def _estimate_request(request: ModelRequest) -> int:
    messages, memo = unwrap(request.messages)
    counts = await memo.convert(estimate_messages, messages, lambda m: [estimate_messages([m])])
    schemas = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    fixed = codec.dumps([request.instructions, schemas, request.output_schema])
    return sum(counts) + count_tokens(fixed.decode())


def estimate_messages(messages: Sequence[Message]) -> int:
    """Return a rough count of tokens."""
    texts: list[str] = []
    tokens = FRAME_TOKENS * len(messages)
    for message in peek(messages):
        for part in message.parts:
            if isinstance(part, TextPart | ReasoningPart):
                texts.append(part.text)
            elif isinstance(part, ToolPart):
                texts += _texts_of(part)
            elif isinstance(part, File):
                tokens += _estimate_file(part)
    return tokens + sum(map(count_tokens, texts))


def _texts_of(call: ToolPart) -> Iterator[str]:
    yield codec.dumps([call.tool_name, call.input]).decode()
    yield result_text(call)


def _estimate_file(file: File) -> int:
    length = len(file.url) if is_data_url(file.url) else 0
    if file.media_type.startswith("text/"):
        return length // _BASE64_PER_TOKEN
    return media_tokens(file.media_type, length * 3 // 4)
