"""Each server's way of saying that a prompt is too long, with a window of 4096 and 5000 tokens."""

import pytest

from manywire.adapters.models.failures import Rejection
from manywire.core import PromptTooLong

pytestmark = pytest.mark.anyio

MAXIMUM = "This model's maximum context length is 4096 tokens."
BOTH = {
    "OpenAI": f"{MAXIMUM} However, your messages resulted in 5000 tokens.",
    "Azure": "Input tokens exceed the configured limit of 4,096 tokens. Your messages resulted in "
    "5,000 tokens.",
    "DeepSeek": f"{MAXIMUM} However, you requested 5100 tokens (5000 in the messages, 100 in the "
    "completion).",
    "Anthropic": "prompt is too long: 5000 tokens > 4096 maximum",
    "Anthropic, with output": "input length and `max_tokens` exceed context limit: 5000 + 9 > 4096",
    "Gemini": "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
    "Vertex": "the input token count is 5000 but model only supports up to 4096.",
    "Mistral": "Prompt contains 5000 tokens and 0 draft tokens, too large for model with 4096 "
    "maximum context length",
    "Groq": "Request too large for `m` on tokens per minute (TPM): Limit 4096, Requested 5000",
    "OpenRouter": "This endpoint's maximum context length is 4096 tokens. However, you requested "
    "about 5000 tokens (5000 of text input).",
    "xAI": "This model's maximum prompt length is 4096 but the request contains 5000 tokens.",
    "vLLM": "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
    "llama.cpp": {"type": "exceed_context_size_error", "n_prompt_tokens": 5000, "n_ctx": 4096},
    "llama.cpp, in words": "request (5000 tokens) exceeds the available context size (4096 tokens)",
    "LM Studio": "Trying to keep the first 5000 tokens when context the overflows. However, the "
    "model is loaded with context length of only 4096 tokens",
    "TGI": "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens and 20 "
    "`max_new_tokens`",
}
WINDOW_ONLY = [
    f"{MAXIMUM} However, you requested 16 output tokens and your prompt contains at least 4081 "
    "input tokens",
    f"{MAXIMUM} However, you requested about 9000 tokens (5000 of text input, 4000 in the output).",
]
NEITHER = [
    "Input is too long for requested model.",
    "Please reduce the length of the messages or completion.",
    "Your input exceeds the context window of this model.",
    {"code": "context_length_exceeded"},
]


async def explained(status, error):
    rejection = Rejection(status, {"error": error})
    return await rejection.explain([], server="It", model="m", key_advice="", secrets="")


@pytest.mark.parametrize(
    ("said", "numbers"),
    [
        *(pytest.param(said, (4096, 5000), id=name) for name, said in BOTH.items()),
        *((said, (4096, None)) for said in WINDOW_ONLY),
        *((said, (None, None)) for said in NEITHER),
    ],
)
async def test_the_window_and_the_count_are_read(said, numbers):
    error = await explained(400, said)
    assert isinstance(error, PromptTooLong) and (error.window, error.tokens) == numbers


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (429, "Rate limit reached on tokens per min (TPM): Limit 4096, Used 4000, Requested 500."),
        (429, "Too many tokens, please wait before trying again."),
        (400, "max_tokens is too large: 99999. This model supports at most 4096 completion tokens"),
        (400, "image exceeds 5 MB maximum: 6000000 bytes > 5242880 bytes"),
    ],
)
async def test_other_limits_are_not_taken_for_the_window(status, said):
    assert not isinstance(await explained(status, said), PromptTooLong)
