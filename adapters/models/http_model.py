"""What the built-in models share: one call, sent again in the form that the server asks for."""

import abc
from collections.abc import Mapping
from functools import partial
from typing import ClassVar, Protocol, Self

import attrs

from ...core.agents.model import Model, ModelOutput, ModelRequest, ModelResponse
from ...core.agents.prompting.memory import check_window
from ...core.protocol.errors import ModelError
from .bodies import Body
from .endpoint import Endpoint
from .event_stream import EventReader
from .failed_generations import failed_generation
from .failures import Rejection
from .learned import Learned
from .prompt_rules import PromptRules
from .refused_settings import STOP, RefusedSettings, refused_setting, without
from .stop_sequences import stopping_at
from .wordings import Wordings


class Api(Protocol):
    """One API, in the form that one server takes. It is a frozen value."""

    ROUTE: ClassVar[str]
    TAKES_STOP: ClassVar[bool]
    """Whether a request can have stop sequences."""
    WRONG_API: ClassVar[Wordings]
    """What a server says when it wants this call made through the other API."""

    def suits(self, request: ModelRequest) -> bool:
        """Return whether this API has a place for all of a request."""
        ...

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        """Return whether a request can hold such a file."""
        ...

    async def body(self, request: ModelRequest) -> Body:
        """Return the JSON of a request."""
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


@attrs.frozen
class _Attempt:
    """One way to send a request. `other` is the API that the server may still ask for."""

    api: Api
    other: Api | None
    refused: frozenset[str]
    """The names of the settings that are left out."""
    rules: PromptRules

    def adapt(self, request: ModelRequest) -> ModelRequest:
        if self.refused:
            request = attrs.evolve(request, settings=without(request.settings, self.refused))
        return self.rules.request(request)

    def corrected(self, complaint: str, request: ModelRequest) -> "_Attempt":
        request = self.adapt(request)
        if self.other and self.api.WRONG_API.search(complaint):
            return _Attempt(self.other, None, frozenset(), self.rules)
        rules = self.rules.corrected(complaint)
        # An error about a schema may quote a parameter that has a setting's name.
        if rules == self.rules and (name := refused_setting(complaint, request.settings)):
            return attrs.evolve(self, refused=self.refused | {name})
        api = self.api.corrected(complaint, request)
        return attrs.evolve(self, rules=rules) if api == self.api else attrs.evolve(self, api=api)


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
        self._learned = Learned((self._first_apis(send_reasoning), PromptRules.for_model(name)))
        self._refused = RefusedSettings(name)

    @abc.abstractmethod
    def _first_apis(self, send_reasoning: bool | None) -> list[Api]:
        """Return the one or two APIs that may be used, with the preferred one first."""

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        apis, _ = self._learned.common
        return apis[0].takes_file(media_type, is_link)

    async def generate(self, request: ModelRequest, output: ModelOutput) -> ModelResponse:
        apis, rules = self._learned.form_of(request)
        api, *others = sorted(apis, key=lambda api: not api.suits(request))
        refused = self._refused.among(request.settings)
        attempt = _Attempt(api, next(iter(others), None), refused, rules)
        complaints: dict[_Attempt, str] = {}
        while True:
            is_stop_sent = attempt.api.TAKES_STOP and STOP not in attempt.refused
            sequences = None if is_stop_sent else request.settings.stop_sequences
            call = partial(self._call, attempt, request, [*complaints.values()])
            try:
                return await stopping_at(sequences, call, output)
            except Rejection as rejection:
                complaints[attempt] = rejection.complaint
                better = attempt.corrected(rejection.complaint, request)
                if better in complaints or not rejection.blames_request:
                    raise await self._explain(rejection, attempt, request) from None
                attempt = better

    async def _call(
        self, attempt: _Attempt, request: ModelRequest, complaints: list[str], output: ModelOutput
    ) -> ModelResponse:
        """Make one attempt. It raises `Rejection` only if nothing has been written."""
        api, adapted = attempt.api, attempt.adapt(request)
        reader = api.reader(adapted, output)
        try:
            body = await api.body(adapted)
            await self._endpoint.post(api.ROUTE, body, reader, request.resources)
        except Rejection as rejection:
            if failed := failed_generation(rejection.body, [tool.name for tool in request.tools]):
                return attrs.evolve(reader.finish(), finish_reason=failed.write(output))
            rejection.usage = rejection.usage or reader.usage
            if not reader.has_output:
                raise
            raise await self._explain(rejection, attempt, request) from None
        except ModelError as error:
            error.usage = error.usage or reader.usage
            raise
        finally:
            # Output shows that the server took the request, even if the answer was then stopped.
            if complaints and (reader.has_output or reader.is_whole):
                self._remember(attempt, request, complaints)
        return reader.finish()

    def _remember(self, attempt: _Attempt, request: ModelRequest, complaints: list[str]) -> None:
        self._refused.remember(request.settings, attempt.refused)
        api, (known, _) = attempt.api.for_all_chats(), self._learned.form_of(request)
        apis = [api if each.ROUTE == api.ROUTE else each for each in known]
        form = apis if attempt.other else [api], attempt.rules.for_all_chats()
        self._learned.remember(request, form, complaints)

    async def _explain(
        self, rejection: Rejection, attempt: _Attempt, request: ModelRequest
    ) -> ModelError:
        return await self._endpoint.explain(rejection, attempt.api.ROUTE, self.name, request)
