"""The model for OpenAI and the many servers that copy its Chat Completions API."""

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import anyio.to_thread
import attrs

from ...core.agents.model import Model, ModelOutput, ModelRequest, ModelResponse
from ...core.agents.prompting.memory import check_window
from ...core.protocol.errors import ModelError, UsageError
from .chat_request import Quirks, request_body, takes_file
from .chat_stream import AnswerReader
from .failures import Rejection

if TYPE_CHECKING:
    from .chat_http import Connections

__all__ = ["ChatCompletionsModel"]

_OPENAI = "https://api.openai.com/v1"
_ROUTE = "/chat/completions"


class ChatCompletionsModel(Model):
    """A model behind a Chat Completions endpoint. It runs on asyncio.

    - `base_url` defaults to `OPENAI_BASE_URL`, and then to OpenAI.
    - `api_key` defaults to `OPENAI_API_KEY`, but only for that default server.
    - `headers` go with each request.
    - `send_reasoning` says whether earlier reasoning goes back to the server. By default it does,
      unless the server refuses it.
    - `context_window` is in tokens. Set it for a server that cuts a long prompt in silence.
    - `read_timeout` is the longest time without output, in seconds. Keep-alives are not output.

    Where a server refuses a field, the request is corrected and sent again.
    """

    provider = "openai"

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        send_reasoning: bool | None = None,
        context_window: int | None = None,
        connect_timeout: float = 10,
        read_timeout: float = 300,
    ) -> None:
        check_window(context_window)
        self.name, self.context_window = name, context_window
        default = _endpoint(os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI)
        url = _endpoint(base_url) if base_url else default
        key_name, key = "api_key", (api_key or "").strip()
        if api_key is None and url == default:
            key_name, key = "OPENAI_API_KEY", os.environ.get("OPENAI_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{key_name} has a character that no key has. Copy it again.")
        is_openai = url.hostname == urlsplit(_OPENAI).hostname
        self._url = url.geturl()
        self._server = f"The model server at {url.scheme}://{url.netloc}{url.path}"
        self._headers = _headers(url, key, headers or {})
        self._secrets = " ".join([key, url.query, *(headers or {}).values()])
        self._key_advice = f"Check {key_name}." if key else f"No key was given: set {key_name}."
        self._lacks_key = is_openai and "authorization" not in self._headers
        self._connect_timeout = connect_timeout
        self._read_timeout = read_timeout
        self._quirks = Quirks(
            token_limit="max_completion_tokens" if is_openai else "max_tokens",
            image_links=is_openai,
            reasoning=send_reasoning,
            reasoning_is_set=send_reasoning is not None,
        )

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        return takes_file(media_type, is_link, self._quirks)

    async def generate(self, request: ModelRequest, output: ModelOutput) -> ModelResponse:
        if self._lacks_key:
            raise ModelError(
                f"{self._key_advice} For a server other than OpenAI, set OPENAI_BASE_URL."
            )
        connections = await request.resources.get((__name__, self._url), self._connect)
        tools = {tool.name for tool in request.tools}
        quirks, tried = self._quirks, set[Quirks]()
        while True:
            reader = AnswerReader(output, tools)
            try:
                await connections.call(
                    partial(request_body, self.name, request, quirks),
                    self._headers,
                    reader,
                    server=self._server,
                    connect_timeout=self._connect_timeout,
                    read_timeout=self._read_timeout,
                )
            except Rejection as rejection:
                if rejection.blames_request and not reader.has_output:
                    tried.add(quirks)
                    if (better := quirks.corrected(rejection.complaint)) not in tried:
                        quirks = better
                        continue
                raise await rejection.explain(
                    request.messages,
                    server=self._server,
                    model=self.name,
                    key_advice=self._key_advice,
                    secrets=f"{self._secrets} {request.instructions or ''}",
                ) from None
            else:
                # Only what holds for every chat is remembered. A refused signature is one chat's.
                if tried:
                    self._quirks = attrs.evolve(quirks, signatures=True)
                return reader.finish()

    @asynccontextmanager
    async def _connect(self) -> AsyncGenerator["Connections"]:
        def load() -> "Connections":
            from .chat_http import Connections

            return Connections(self._url)

        connections = await anyio.to_thread.run_sync(load)
        async with connections.open():
            yield connections


def _endpoint(base_url: str) -> SplitResult:
    """Return the URL to post to. Azure's has a query, and people paste the whole route."""
    try:
        url = urlsplit(base_url.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        url, is_valid = None, False
    if url is None or not is_valid or "@" in url.netloc:
        raise UsageError(
            "The base URL (OPENAI_BASE_URL) must look like http://localhost:11434/v1, with "
            "http:// or https:// in front and no password in it."
        )
    return url._replace(path=url.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE, fragment="")


def _headers(url: SplitResult, key: str, extra: Mapping[str, str]) -> dict[str, str]:
    # A compressed stream is held back by whatever compresses it.
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    if key:
        headers["authorization"] = f"Bearer {key}"
        if url.path.startswith("/openai/deployments/"):
            headers["api-key"] = key
    return headers | {name.lower(): value for name, value in extra.items()}
