"""Every size, count and deadline that manywire enforces."""

import attrs

from ..protocol.errors import TooLarge, UsageError

MIB = 1024 * 1024


@attrs.frozen(kw_only=True)
class Limits:
    """Sizes are bytes and times are seconds. docs/security.md says what happens past each."""

    request_size: int = 64 * MIB
    resent_size: int = 512 * MIB
    request_values: int = 1_000_000
    request_messages: int = 50_000
    request_parts: int = 10_000
    request_characters: int = 16_000_000
    nesting: int = 100
    answer_size: int = 64 * MIB
    answer_parts: int = 100_000
    chat_size: int = 128 * MIB
    file_size: int = 256 * MIB
    user_files_size: int = 10_240 * MIB
    file_downloads: int = 512
    title_characters: int = 1000
    query_characters: int = 1000
    comment_characters: int = 20_000
    metadata_size: int = MIB
    prompt_files_size: int = 256 * MIB
    step_calls: int = 256
    viewer_backlog: int = 16 * MIB
    queued_sends: int = 16
    socket_requests: int = 256
    unauthenticated_connections: int = 5000
    user_connections: int = 2048
    user_request_rate: int = 6000
    request_memory: int = 256 * MIB
    user_request_memory: int = 32 * MIB
    unsent_memory: int = 128 * MIB
    user_unsent_memory: int = 32 * MIB
    runs: int = 4096
    user_runs: int = 1024
    user_run_memory: int = 256 * MIB
    cache_memory: int = 64 * MIB
    resume_attempts: int = 3
    mcp_instructions_characters: int = 16_000
    mcp_waiting_calls: int = 1024
    declined_pauses: int = 100

    heartbeat: float = 15
    send_timeout: float = 30
    receive_timeout: float = 30
    auth_timeout: float = 10
    hook_timeout: float = 5
    title_timeout: float = 60
    stop_grace: float = 2
    shutdown_grace: float = 5
    resume_within: float = 900
    upload_lifetime: float = 86_400
    mcp_question_timeout: float = 3600

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            if not (value > 0 or (value == 0 and name in ("queued_sends", "shutdown_grace"))):
                raise UsageError(f"Limits.{name} must be above zero, not {value}.")

    def check_file_size(self, size: int) -> None:
        """Raise `TooLarge` if one file may not be this large."""
        if size > self.file_size:
            raise TooLarge(f"The file is past {self.describe('file_size')}.")

    def describe(self, name: str) -> str:
        """Name a limit and its value, for a refusal."""
        value = getattr(self, name)
        if name.endswith(("_size", "_memory", "_backlog")):
            value = f"{value // MIB} MiB" if value % MIB == 0 else f"{value} bytes"
        elif attrs.fields_dict(Limits)[name].type is float:
            value = f"{value:g} s"
        return f"the {name} limit of {value}"


DEFAULT_LIMITS = Limits()
