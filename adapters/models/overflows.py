"""Recognises a prompt that is too long, in the words of the main servers."""

from .wordings import Wordings

_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d{1,12})"


def _with_numbers(*patterns: str) -> list[Wordings]:
    return [Wordings(pattern.replace("#", _NUMBER)) for pattern in patterns]


_TOO_LONG = Wordings(
    # OpenAI, Azure, DeepSeek, OpenRouter, Mistral, vLLM, llama.cpp, LM Studio and Ollama
    r"context.?(length|size|window|limit|overflow)|\bn_ctx\b",
    r"(prompt|input)( is)? too (long|large)",  # Anthropic and Bedrock
    r"input token count.*(exceeds|only supports)",  # Gemini
    r"maximum (prompt|model|allowed input) length",  # xAI, vLLM and OpenRouter
    r"reduce the length of the messages|tokens exceed the configured limit",  # Groq and OpenAI
    r"max_new_tokens. must be <=|inputs. must have less than",  # TGI
    r"too many (input|total text bytes)|exceeded model token limit|range of input length",
    # OpenAI, for one huge text. It has the same words, with small limits, for names and ids.
    r"string too long.*maximum length \d{6}",
    # OpenAI and Groq, for one request that is past a whole minute's allowance
    r"request too large.*tokens per min",
)
_WINDOW = _with_numbers(
    r"(?:maximum|max) (?:context|prompt|model|allowed input) length (?:is |of |\()#",
    r"context (?:length|size|window) (?:is only |is |of only |of |\()#",
    r"# maximum",
    r"\bn_ctx\W{1,3}#",
    r"context limit: [\d +]+> #",
    r"(?:tokens allowed \(?|supports up to |configured limit of |token limit: )#",
    r"(?:max_new_tokens. must be <=|must have less than) #",
    r"\bLimit:? #, Requested",
    r"input length should be \[1, #",
)
_TOKENS = _with_numbers(
    r"\bn_prompt_tokens #",
    r"# (?:in (?:the messages|your prompt)|.inputs. tokens)",
    r"(?:resulted in|request (?:has|contains)|prompt contains|too long:|keep the first) #",
    r"(?:input token count (?:is )?|input length |input |request |prompt )\((?:length )?#",
    r"(?:token count is|context limit:|n_keep:|Requested:|, Requested|Given:) #",
    # These totals include the answer, so they count only where the answer has no number.
    r"you requested (?:about )?# tokens(?!.*\d (?:in|for) the (?:output|completion))",
)
_SMALLEST_WINDOW = 64


def is_overflow(complaint: str) -> bool:
    """Return whether a server's error says that the prompt is too long."""
    return bool(_TOO_LONG.search(complaint))


def stated_window(complaint: str) -> int | None:
    """Return the size of the context window, if the error states it."""
    window = _first_number(_WINDOW, complaint)
    return window if window and window >= _SMALLEST_WINDOW else None


def stated_tokens(complaint: str) -> int | None:
    """Return the tokens of the prompt, if the error states them exactly."""
    return _first_number(_TOKENS, complaint)


def _first_number(patterns: list[Wordings], complaint: str) -> int | None:
    found = next(filter(None, (pattern.search(complaint) for pattern in patterns)), None)
    return int(found[1].replace(",", "")) if found else None
