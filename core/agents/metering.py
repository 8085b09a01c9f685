"""Makes a model call under the run's meter, with the estimates that a cut call needs."""

from collections.abc import Callable, Sequence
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
from .prompting.json_cache import json_cache
from .prompting.tokens import FRAME_TOKENS, count_json, count_tokens, media_tokens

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
    counts = await memo.convert(estimate_messages, messages, lambda m: [_estimate_message(m)])
    schemas = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    tokens = _estimate_schemas(codec.dumps([schemas, request.output_schema]))
    return tokens + count_tokens(request.instructions or "") + sum(counts)


@json_cache(entries=64, longest=1 << 16)
def _estimate_schemas(encoded: bytes) -> int:
    return count_tokens(encoded.decode())


def estimate_messages(messages: Sequence[Message]) -> int:
    """Return a rough count of tokens."""
    return sum(map(_estimate_message, peek(messages)))


def _estimate_message(message: Message) -> int:
    tokens = FRAME_TOKENS
    for part in message.parts:
        if isinstance(part, ToolPart):
            tokens += count_json([part.tool_name, part.input]) + count_tokens(result_text(part))
        elif isinstance(part, TextPart | ReasoningPart):
            tokens += count_tokens(part.text)
        elif isinstance(part, File):
            tokens += _estimate_file(part)
    return tokens


def _estimate_file(file: File) -> int:
    length = len(file.url) if is_data_url(file.url) else 0
    if file.media_type.startswith("text/"):
        return length // _BASE64_PER_TOKEN
    return media_tokens(file.media_type, length * 3 // 4)
