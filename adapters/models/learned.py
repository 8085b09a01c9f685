"""Remembers the form in which a server took a request, so that later ones need no correction."""

import re
from typing import Generic, TypeVar

from ...core.agents.model import ModelRequest
from ...core.protocol import codec

Form = TypeVar("Form")

_MOST_SCHEMAS = 1024


class Learned(Generic[Form]):
    """The forms of one model object, which many agents and users share.

    A front end can bring its own tools. So what an error about a schema has changed holds only
    for requests with the same schemas, and one odd tool does not weaken everybody's.
    """

    def __init__(self, first: Form) -> None:
        self.common = first
        self._by_schemas: dict[int, Form] = {}

    def form_of(self, request: ModelRequest) -> Form:
        """Return the form to try first."""
        if not self._by_schemas:
            return self.common
        return self._by_schemas.get(_schemas_key(request), self.common)

    def remember(self, request: ModelRequest, form: Form, complaints: list[str]) -> None:
        """Note that a request has passed in this form, after these errors."""
        key = _schemas_key(request)
        is_about_schemas = re.search("schema|function_?declaration", " ".join(complaints), re.I)
        if not (is_about_schemas or key in self._by_schemas):
            self.common = form
            return
        self._by_schemas[key] = form
        if len(self._by_schemas) > _MOST_SCHEMAS:
            del self._by_schemas[next(iter(self._by_schemas))]


def _schemas_key(request: ModelRequest) -> int:
    return hash(codec.dumps([request.output_schema, *(tool.parameters for tool in request.tools)]))
