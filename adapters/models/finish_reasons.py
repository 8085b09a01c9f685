"""What providers' finish reasons mean. An unknown one may be a cut, so it stays `other`."""

from ...core.protocol.chunks import FinishReason

NOT_FINISHED = frozenset({"null", "none", "nil", "unspecified", "finish_reason_unspecified"})
"""What some servers send as the finish reason of an answer that is still going on."""

_NAMES: dict[FinishReason, str] = {
    "stop": "stop eos eos_token end end_turn stop_sequence complete completed",
    "tool-calls": "tool_calls tool_call tool_use function_call",
    "length": """length max_tokens max_output_tokens max_completion_tokens model_length token_limit
        time_limit model_context_window_exceeded context_length_exceeded continuation
        max_messages reasoning_deadline_exceeded""",
    "content-filter": """content_filter content_filtered sensitive safety recitation refusal spii
        blocklist prohibited_content guardrail_intervened image_safety image_recitation
        image_prohibited_content error_toxic""",
}
_REASONS: dict[str, FinishReason] = {
    name: reason for reason, names in _NAMES.items() for name in names.split()
}


def finish_reason(said: str | None, *, has_calls: bool) -> FinishReason:
    """Return our reason for the provider's. `said` is empty for a whole answer that had none."""
    reason = _REASONS.get(said.lower().partition(":")[0], "other") if said else "stop"
    return "tool-calls" if reason == "stop" and has_calls else reason
