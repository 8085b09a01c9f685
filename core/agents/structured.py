"""An agent's typed output."""

import functools
import re
from typing import TYPE_CHECKING, Any

from ..engine.hints import for_pydantic
from ..protocol.codec import JsonObject
from ..protocol.errors import ModelError, explain_invalid
from .prompting.schemas import portable_schema

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_FENCED = re.compile(r"^ *```\w*\s(.*)```", re.DOTALL | re.MULTILINE)


class InvalidOutput(ModelError):
    """The model's last step did not give the type that was asked for."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The model's output does not fit the agent's output type: {fault}")
        self.fault = fault


def without_fence(text: str) -> str:
    """Return what a text has in a code fence, or all of it if it has none."""
    fenced = _FENCED.search(text)
    return fenced[1] if fenced else text


class OutputType:
    """Asks for a type and reads it back. Providers want an object, so any other is wrapped."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    @functools.cached_property
    def _adapter(self) -> "tuple[TypeAdapter[Any], bool]":
        from pydantic import TypeAdapter, create_model

        kind = for_pydantic(self._kind)
        adapter = TypeAdapter[Any](kind)
        if adapter.json_schema().get("type") == "object":
            return adapter, False
        return TypeAdapter(create_model("Output", result=(kind, ...))), True

    @functools.cached_property
    def schema(self) -> JsonObject:
        """The JSON Schema that the model is given."""
        return portable_schema(self._adapter[0].json_schema())

    def parse(self, text: str) -> Any:
        """Read the model's text, with or without a code fence, or raise `InvalidOutput`."""
        from pydantic import ValidationError

        adapter, wrapped = self._adapter
        try:
            value = adapter.validate_json(without_fence(text).encode(errors="replace"))
        except ValidationError as error:
            raise InvalidOutput(explain_invalid(error)) from None
        return value.result if wrapped else value

    def check_not_refused(self, text: str) -> None:
        """Raise `ModelError` if the text of a refused or filtered answer gives no output."""
        if self.complaint(text):
            raise ModelError("The model refused to give the output.", kind="refused")

    def complaint(self, text: str) -> str | None:
        """Return what to tell a model whose text does not fit, or `None` if it fits."""
        try:
            self.parse(text)
        except InvalidOutput as error:
            return f"That does not fit the schema: {error.fault}. Answer again, with JSON alone."
        return None
