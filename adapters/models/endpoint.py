"""A server that speaks OpenAI's APIs: its address, its key and the way to call it."""

import hashlib
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import anyio.to_thread

from ...core.agents.model import ModelRequest
from ...core.engine.resources import Resources
from ...core.protocol.errors import ModelError, UsageError
from .bodies import Body
from .event_stream import EventReader
from .failures import Rejection

if TYPE_CHECKING:
    from .connections import Connections

CHAT_ROUTE, RESPONSES_ROUTE = "/chat/completions", "/responses"
_OPENAI = "https://api.openai.com/v1"
_AZURE_DEPLOYMENTS = "/openai/deployments/"


class Endpoint:
    """One server, with the arguments of `HTTPModel`. Nothing is opened before the first `post`."""

    def __init__(
        self,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str],
        connect_timeout: float,
        read_timeout: float,
    ) -> None:
        default = _parse(os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI)
        self._base = url = _parse(base_url) if base_url else default
        key_name, key = "api_key", (api_key or "").strip()
        if api_key is None and url == default:
            key_name, key = "OPENAI_API_KEY", os.environ.get("OPENAI_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{key_name} has a character that no key has. Copy it again.")
        # OpenAI's regional hosts, such as eu.api.openai.com, are below its main one.
        self.is_openai = f".{url.hostname}".endswith(f".{urlsplit(_OPENAI).hostname}")
        self.deployment = url.path.partition(_AZURE_DEPLOYMENTS)[2]
        """The name of the Azure deployment that the base URL leads to, if it does."""
        # A compressed stream is held back by whatever compresses it.
        self._headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if key:
            self._headers["authorization"] = f"Bearer {key}"
            if self.deployment:
                self._headers["api-key"] = key
        self._headers |= {name.lower(): value for name, value in headers.items()}
        self._secrets = " ".join([key, url.query, *headers.values()])
        self._key_advice = f"Check {key_name}." if key else f"No key was given: set {key_name}."
        routes = CHAT_ROUTE, RESPONSES_ROUTE
        self._urls = {route: self._url(route).geturl() for route in routes}
        self._servers = {route: f"The model server at {self.address(route)}" for route in routes}
        self._connect_timeout = connect_timeout
        self._read_timeout = read_timeout

    def origin(self, route: str, model: str) -> str:
        """Return a name for a model at this server. Clients see it, so it is only a digest."""
        return hashlib.sha256(f"{self.address(route)} {model}".encode()).hexdigest()[:8]

    def address(self, route: str) -> str:
        """Return the URL of a route without its query, which may hold a key."""
        return self._url(route)._replace(query="").geturl()

    async def post(
        self,
        route: str,
        body: Body,
        reader: EventReader,
        resources: Resources,
    ) -> None:
        """Send a request, and feed `reader` a whole answer.

        Raises `Rejection` for an error that the server sent, and `ModelError` for any other.
        """
        if self.is_openai and "authorization" not in self._headers:
            advice = f"{self._key_advice} For a server other than OpenAI, set OPENAI_BASE_URL."
            raise ModelError(advice, kind="auth")
        connections = await resources.get((__name__, self._base), self._connect)
        await connections.call(
            self._urls[route],
            body,
            self._headers,
            reader,
            server=self._servers[route],
            connect_timeout=self._connect_timeout,
            read_timeout=self._read_timeout,
        )

    async def explain(
        self, rejection: Rejection, route: str, model: str, request: ModelRequest
    ) -> ModelError:
        """Return the error to raise for a request that the server has rejected."""
        return await rejection.explain(
            request.messages,
            server=self._servers[route],
            model=model,
            key_advice=self._key_advice,
            secrets=f"{self._secrets} {request.instructions or ''}",
        )

    def _url(self, route: str) -> SplitResult:
        base = self._base
        if self.deployment and route == RESPONSES_ROUTE:
            # Azure serves this API for the whole resource, and not below a deployment.
            root = base.path.partition(_AZURE_DEPLOYMENTS)[0]
            base = base._replace(path=f"{root}/openai/v1", query="")
        return base._replace(path=base.path + route)

    @asynccontextmanager
    async def _connect(self) -> AsyncGenerator["Connections"]:
        def load() -> "Connections":
            from .connections import Connections

            return Connections(self._base.geturl())

        connections = await anyio.to_thread.run_sync(load)
        async with connections.open():
            yield connections


def _parse(base_url: str) -> SplitResult:
    """Return a base URL without its route. Azure's has a query, and people paste the route too."""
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
    path = url.path.rstrip("/").removesuffix(CHAT_ROUTE).removesuffix(RESPONSES_ROUTE)
    return url._replace(path=path, fragment="")
