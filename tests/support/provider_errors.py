"""Errors in the forms that providers send, each with its kind."""

from support.mock_openai import Status, refusal


def gemini(code, status, message, *details):
    error = {"code": code, "message": message, "status": status, "details": list(details)}
    return Status(code, [{"error": error}])


def gemini_limit(quota_id, delay="7s"):
    message = "You exceeded your current quota, please check your plan and billing details."
    details = {"violations": [{"quotaId": quota_id}]}, {"retryDelay": delay}
    return gemini(429, "RESOURCE_EXHAUSTED", message, *details)


def anthropic(code, kind, message):
    return Status(code, {"type": "error", "error": {"type": kind, "message": message}})


def coded(code, message, **fields):
    """Return an error that repeats its status, as OpenRouter, vLLM and llama.cpp send."""
    return Status(code, {"error": {"code": code, "message": message, **fields}})


def named(status, code, message):
    """Return an error with a code in words, as OpenAI, Azure and Groq send."""
    return Status(status, {"error": {"code": code, "message": message}})


def xai(code, message):
    return Status(code, {"code": "The request was not served", "error": message})


ERRORS = {
    "auth": {
        "openai": named(401, "invalid_api_key", "Incorrect API key provided: sk-Zq***b7"),
        "openai region": named(403, "unsupported_country_region_territory", "Not supported"),
        "azure": named(401, "401", "Access denied due to invalid subscription key."),
        "anthropic": anthropic(401, "authentication_error", "invalid x-api-key"),
        "gemini": gemini(400, "INVALID_ARGUMENT", "API key not valid.", {"reason": "API_KEY"}),
        "gemini expired": gemini(400, "INVALID_ARGUMENT", "API key expired. Please renew it."),
        "gemini no key": gemini(400, "INVALID_ARGUMENT", "Missing Authorization header."),
        "mistral": Status(401, {"detail": "Unauthorized"}),
        "xai": xai(400, "Incorrect API key provided: sk***b7."),
        "vllm": Status(401, {"error": "Unauthorized"}),
        "llama.cpp": coded(401, "Invalid API Key", type="authentication_error"),
    },
    "not-found": {
        "openai": named(404, "model_not_found", "The model `m` does not exist"),
        "openai responses": named(400, "model_not_found", "The requested model does not exist."),
        "openai project": named(403, "model_not_found", "Project has no access to model `m`"),
        "azure": named(404, "DeploymentNotFound", "The API deployment does not exist."),
        "anthropic": anthropic(404, "not_found_error", "model: m"),
        "gemini": gemini(404, "NOT_FOUND", "models/m is not found for API version v1beta"),
        "groq": named(400, "model_decommissioned", "The model `m` has been decommissioned"),
        "mistral": Status(400, {"message": "Invalid model: m", "type": "invalid_model"}),
        "openrouter": coded(400, "m is not a valid model ID"),
        "deepseek": refusal(400, "Model Not Exist"),
        "xai": xai(400, "Model not found: m"),
        "ollama": refusal(404, 'model "m" not found, try pulling it first', type="api_error"),
    },
    "rate-limit": {
        "openai": named(429, "rate_limit_exceeded", "Rate limit reached on tokens per min (TPM)"),
        "azure": named(429, "429", "Exceeded the token rate limit. Visit aka.ms/quotaincrease"),
        "anthropic": anthropic(429, "rate_limit_error", "This would exceed the rate limit"),
        "gemini": gemini_limit("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"),
        "groq": named(429, "rate_limit_exceeded", "Need more? Upgrade at /settings/billing"),
        "mistral": Status(429, {"message": "Requests rate limit exceeded"}),
        "openrouter": coded(429, "Provider returned error", metadata={"raw": "rate-limited"}),
    },
    "quota": {
        "openai": named(429, "insufficient_quota", "You exceeded your current quota"),
        "openai limit": named(429, "project_spend_limit_exceeded", "Raise it"),
        "anthropic": anthropic(400, "invalid_request_error", "Your credit balance is too low"),
        "anthropic limit": anthropic(
            400, "invalid_request_error", "You have reached your specified API usage limits."
        ),
        "gemini": gemini_limit("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
        "openrouter": coded(402, "This request requires more credits, or fewer max_tokens."),
        "openrouter key": coded(403, "Key limit exceeded"),
        "deepseek": refusal(402, "Insufficient Balance"),
        "xai": xai(429, "Your team has used all available credits or reached its spending limit."),
    },
    "too-long": {
        "openai": named(400, "context_length_exceeded", "Your input is too big"),
        "anthropic": anthropic(413, "request_too_large", "Request exceeds the maximum size"),
        "groq": named(413, "rate_limit_exceeded", "Request too large on tokens per minute"),
        "llama.cpp": coded(400, "the request exceeds the available context size"),
    },
    "refused": {
        "openai": named(400, "invalid_prompt", "Your prompt was flagged as violating our policy."),
        "azure": named(400, "content_filter", "The response was filtered"),
        "anthropic": anthropic(
            400, "invalid_request_error", "Output blocked by content filtering policy"
        ),
        "openrouter": coded(403, 'm requires moderation. Your input was flagged for "violence".'),
        "deepseek": refusal(400, "Content Exists Risk"),
        "xai": xai(403, "Content violates usage guidelines."),
    },
    "unavailable": {
        "openai": refusal(500, "The server had an error", type="server_error"),
        "anthropic": anthropic(529, "overloaded_error", "Overloaded"),
        "gemini": gemini(503, "UNAVAILABLE", "The model is overloaded."),
        "groq": named(498, "capacity_exceeded", "Flex tier capacity exceeded"),
        "openrouter": coded(408, "Timed out"),
        "llama.cpp": coded(503, "Loading model", type="unavailable_error"),
        "proxy": Status(502, "<h1>Bad Gateway</h1>"),
    },
    "other": {
        "openai": refusal(400, "Invalid 'temperature': decimal above maximum value."),
        "openrouter": coded(404, "No endpoints found that support tool use."),
        "llama.cpp": coded(500, "tools param requires --jinja flag", type="server_error"),
    },
}
