"""The model for the Responses API, and the one that picks between that and Chat Completions."""

from typing import ClassVar, Self

import attrs

from ...core.agents.model import ModelOutput, ModelRequest
from .bodies import Body
from .chat_completions import ChatApi
from .content import takes_media
from .endpoint import RESPONSES_ROUTE, Endpoint
from .http_model import Api, HTTPModel
from .responses_items import KeptItem
from .responses_request import Form, needs_chat_completions, output_limit, request_body
from .responses_stream import ResponseReader
from .wordings import Wordings

__all__ = ["OpenAIModel", "ResponsesModel"]


class ResponsesModel(HTTPModel):
    """A model that is always called through the Responses API. `HTTPModel` has the arguments.

    Nothing is stored at the server. Reasoning is kept, encrypted, with the message.
    """

    def _first_apis(self, send_reasoning: bool | None) -> list[Api]:
        return [ResponsesApi.at(self._endpoint, self.name, send_reasoning)]


class OpenAIModel(HTTPModel):
    """A model that is called through the Responses API at OpenAI, and Chat Completions elsewhere.

    If the server asks for the other API, it is used from then on. `HTTPModel` has the arguments.
    """

    def _first_apis(self, send_reasoning: bool | None) -> list[Api]:
        chat = ChatApi.at(self._endpoint, self.name, send_reasoning)
        responses = ResponsesApi.at(self._endpoint, self.name, send_reasoning)
        return [responses, chat] if self._endpoint.is_openai else [chat, responses]


@attrs.frozen
class ResponsesApi:
    """The Responses API, as an `Api`."""

    ROUTE: ClassVar[str] = RESPONSES_ROUTE
    TAKES_STOP: ClassVar[bool] = False
    WRONG_API: ClassVar[Wordings] = Wordings(
        r"not supported (with|in|by) the responses api|(use|only supported in) \S*chat/completions"
    )
    model: str
    form: Form

    @classmethod
    def at(cls, endpoint: Endpoint, model: str, send_reasoning: bool | None) -> Self:
        """Return the form to try first at this server."""
        model = endpoint.deployment or model
        origin = endpoint.origin(cls.ROUTE, model)
        form = Form(origin=origin, image_links=endpoint.is_openai, send_reasoning=send_reasoning)
        return cls(model, form)

    def suits(self, request: ModelRequest) -> bool:
        return not needs_chat_completions(request)

    def takes_file(self, media_type: str, is_link: bool) -> bool:
        return takes_media(media_type, is_link, self.form.image_links)

    async def body(self, request: ModelRequest) -> Body:
        return await request_body(self.model, request, self.form)

    def reader(self, request: ModelRequest, output: ModelOutput) -> ResponseReader:
        template = KeptItem(origin=self.form.origin, follows_refusal=self.form.items_refused)
        return ResponseReader(output, template, output_limit(request))

    def corrected(self, complaint: str, request: ModelRequest) -> Self:
        return attrs.evolve(self, form=self.form.corrected(complaint, request))

    def for_all_chats(self) -> Self:
        return attrs.evolve(self, form=attrs.evolve(self.form, items_refused=False))
