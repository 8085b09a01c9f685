"""Tells the kind of a failure from its status and its words, as the main servers send them."""

from ...core.protocol.errors import ErrorKind
from .overflows import is_overflow
from .wordings import Wordings

NO_KEY = Wordings(r"could not resolve authentication", r"_api_key\b.{0,40}environment variable")
"""What an SDK says when it has no key."""
BAD_KEY = Wordings(
    r"api.key.(is.)?(not.valid|invalid|expired)",  # Gemini, with status 400
    r"(invalid|valid|incorrect|missing).(x.)?api.key",  # xAI, with status 400, OpenAI and Groq
    r"authentication_error|unauthenticated|missing (or invalid )?authorization header",
    NO_KEY.pattern,
)
_NO_CREDIT = Wordings(
    r"insufficient.(quota|balance|credits|funds)|credit.balance|exceeded_current_quota",
    r"billing.(hard.limit|error|not.active)|enable billing",
    r"(spend|spending|usage).limit",  # OpenAI, Anthropic and xAI
    r"(available|any) credits|key limit exceeded",  # xAI and OpenRouter, with status 403 or 429
    r"budget has been exceeded|budget_exceeded",  # LiteLLM
    r"PerDayPer|free-models-per-day|\blimit: 0\b",  # Gemini and OpenRouter
    # Gemini says this of a minute's allowance too, and then it adds its own status.
    r"exceeded your current quota(?!.*(RESOURCE_EXHAUSTED|retry in|retryDelay))",
)
_REFUSED = Wordings(
    r"content.?(filter|policy|management policy)|ResponsibleAIPolicy",  # OpenAI, Azure, Anthropic
    r"policy_violation|(bio|cyber)_policy|usage (polic|guidelines)|safety (system|reasons)",
    r"was flagged|flagged_input|PROHIBITED_CONTENT|content exists risk|data_inspection_failed",
)
_NO_MODEL = Wordings(
    r"model.not.(found|exist)|DeploymentNotFound|not_found_error|model_decommissioned",
    r"(invalid|unknown).model\b|not a valid model|supported api model names",
    r"\bmodel \S+ (does not exist|not found)",
)
NO_TOOLS = Wordings(r"not support tools|support tool use|tool-call-parser|--jinja")
_RATE_LIMIT = Wordings(r"rate.?limit|too.many.requests|RESOURCE_EXHAUSTED|throttl")
_OUTAGE = Wordings(
    r"overload|(server|internal).error|api_error|unavailable|time.?out|capacity",
    r"provider.(disconnected|returned error)|runner (process )?has",
)


def failure_kind(status: int, complaint: str) -> ErrorKind:
    """Return the kind. `status` is 200 for an error within a stream, which has only its words."""
    if status == 402 or _NO_CREDIT.search(complaint):
        return "quota"
    if status == 401 or BAD_KEY.search(complaint):
        return "auth"
    if status == 413 or (status != 403 and is_overflow(complaint)):
        return "too-long"
    if status == 429:
        return "rate-limit"
    if status < 500 and _REFUSED.search(complaint):
        return "refused"
    if NO_TOOLS.search(complaint):
        return "other"
    if status in (404, 405) or _NO_MODEL.search(complaint):
        return "not-found"
    if status == 403:
        return "auth"
    if status == 200 and _RATE_LIMIT.search(complaint):
        return "rate-limit"
    # Groq sends 498 when a service tier is full.
    is_outage = status in (408, 409, 425, 498) or (status >= 500 and status != 501)
    return "unavailable" if is_outage or (status == 200 and _OUTAGE.search(complaint)) else "other"
