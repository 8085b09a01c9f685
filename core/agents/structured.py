"""An agent's typed output."""

import functools
import re
from typing import TYPE_CHECKING, Any

from ..protocol import codec
from ..protocol.codec import JsonObject
from ..protocol.errors import JSONError, ModelError, explain_invalid

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_FENCED = re.compile(r"\s*```\w*\s(.*)```\s*", re.DOTALL)


class InvalidOutput(ModelError):
    """The model's last step did not give the type that was asked for."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The model's output does not fit the agent's output type: {fault}")
        self.complaint = f"That does not fit the schema: {fault}. Answer again, with JSON alone."


class OutputType:
    """Asks for a type and reads it back. Providers want an object, so any other is wrapped."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    @functools.cached_property
    def _adapter(self) -> "tuple[TypeAdapter[Any], bool]":
        from pydantic import TypeAdapter, create_model

        adapter = TypeAdapter[Any](self._kind)
        if adapter.json_schema().get("type") == "object":
            return adapter, False
        return TypeAdapter(create_model("Output", result=(self._kind, ...))), True

    @functools.cached_property
    def schema(self) -> JsonObject:
        """The JSON Schema that the model is given."""
        return self._adapter[0].json_schema()

    def parse(self, text: str) -> Any:
        """Read the model's text, with or without a code fence, or raise `InvalidOutput`."""
        from pydantic import ValidationError

        adapter, wrapped = self._adapter
        fenced = _FENCED.fullmatch(text)
        try:
            value = adapter.validate_python(codec.loads(fenced[1] if fenced else text))
        except JSONError as error:
            raise InvalidOutput(str(error)) from None
        except ValidationError as error:
            raise InvalidOutput(explain_invalid(error)) from None
        return value.result if wrapped else value
