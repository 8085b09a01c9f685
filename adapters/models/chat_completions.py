"""The model for the many servers that copy OpenAI's Chat Completions API."""

from typing import ClassVar, Self

import attrs

from ...core.agents.model import ModelOutput, ModelRequest
from .bodies import Body
from .chat_request import Quirks, request_body
from .chat_stream import AnswerReader
from .content import takes_media
from .endpoint import CHAT_ROUTE, Endpoint
from .http_model import Api, HTTPModel
from .wordings import Wordings

__all__ = ["ChatCompletionsModel"]


class ChatCompletionsModel(HTTPModel):
    """A model that is always called through Chat Completions. `HTTPModel` has the arguments."""

    def _first_apis(self, send_reasoning: bool | None) -> list[Api]:
        return [ChatApi.at(self._endpoint, self.name, send_reasoning)]


@attrs.frozen
class ChatApi:
    """Chat Completions, as an `Api`."""

    ROUTE: ClassVar[str] = CHAT_ROUTE
    TAKES_STOP: ClassVar[bool] = True
    WRONG_API: ClassVar[Wordings] = Wordings(
        r"v1/responses|\b(use|only|requires?)\b[^.]{0,40}(/responses|responses (api|endpoint))",
        r"not (supported in|accessible via) the \S*chat/completions|chatCompletion operation",
    )
    model: str
    quirks: Quirks

    @classmethod
    def at(cls, endpoint: Endpoint, model: str, send_reasoning: bool | None) -> Self:
        """Return the form to try first at this server."""
        quirks = Quirks(
            origin=endpoint.origin(cls.ROUTE, model),
            signs_calls="gemini" in model.lower(),
            token_limit="max_completion_tokens" if endpoint.is_openai else "max_tokens",
            image_links=endpoint.is_openai,
            reasoning=send_reasoning,
            reasoning_is_set=send_reasoning is not None,
        )
        return cls(model, quirks)

    def suits(self, request: ModelRequest) -> bool:
        return True

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        return takes_media(media_type, is_link, self.quirks.image_links)

    async def body(self, request: ModelRequest) -> Body:
        return await request_body(self.model, request, self.quirks)

    def reader(self, request: ModelRequest, output: ModelOutput) -> AnswerReader:
        return AnswerReader(output, {tool.name for tool in request.tools}, self.quirks.origin)

    def corrected(self, complaint: str, request: ModelRequest) -> Self:
        return attrs.evolve(self, quirks=self.quirks.corrected(complaint))

    def for_all_chats(self) -> Self:
        return self
