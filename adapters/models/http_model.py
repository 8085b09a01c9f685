"""What the built-in models share: one call, sent again in the form that the server asks for."""

import abc
from collections.abc import Iterator, Mapping
from functools import partial
from typing import ClassVar, Protocol, Self

from ...core.agents.model import Model, ModelOutput, ModelRequest, ModelResponse
from ...core.agents.prompting.memory import check_window
from .endpoint import Endpoint
from .event_stream import EventReader
from .failures import Rejection


class Api(Protocol):
    """One API, in the form that one server takes. It is a frozen value."""

    ROUTE: ClassVar[str]

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        """Return whether a request can hold such a file."""
        ...

    def body(self, request: ModelRequest) -> Iterator[bytes]:
        """Yield the JSON of a request, in short pieces."""
        ...

    def reader(self, request: ModelRequest, output: ModelOutput) -> EventReader:
        """Return the reader of the answer."""
        ...

    def corrected(self, complaint: str, request: ModelRequest) -> Self:
        """Return a copy with the changes that a server's error asks for."""
        ...

    def for_all_chats(self) -> Self:
        """Return a copy without the corrections that only one chat's history needed."""
        ...


class HTTPModel(Model):
    """A model behind one of OpenAI's APIs, at any server. It runs on asyncio.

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
        self._endpoint = Endpoint(base_url, api_key, headers or {}, connect_timeout, read_timeout)
        self._api = self._first_api(send_reasoning)

    @abc.abstractmethod
    def _first_api(self, send_reasoning: bool | None) -> Api:
        """Return the API as it is used until the server corrects it."""

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        return self._api.takes_file(media_type, is_link)

    async def generate(self, request: ModelRequest, output: ModelOutput) -> ModelResponse:
        api, tried = self._api, set[Api]()
        while True:
            reader = api.reader(request, output)
            try:
                await self._endpoint.post(
                    api.ROUTE, partial(api.body, request), reader, request.resources
                )
            except Rejection as rejection:
                if rejection.blames_request and not reader.has_output:
                    tried.add(api)
                    if (better := api.corrected(rejection.complaint, request)) not in tried:
                        api = better
                        continue
                raise await self._endpoint.explain(
                    rejection, api.ROUTE, self.name, request
                ) from None
            if tried:
                self._api = api.for_all_chats()
            return reader.finish()
