"""Type hints and docstrings, as people write them, become the right schema."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import typing
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from manywire import core
from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Context, ToolError, UsageError, client_tool, tool
from manywire.core import Context as Ctx
from support.runs import play

if TYPE_CHECKING:
    from decimal import Decimal

    from manywire import core as for_the_checker

pytestmark = pytest.mark.anyio

DOCSTRINGS = {
    "google": """Book a room.

    It is never refunded.

    Args:
        city (str): Where to stay.
        nights (int, optional): How
            long.

    Returns:
        The booking.
    """,
    "google with a note": """Book a room.
    Args:
        city: Where to stay.
        nights: How long.

    Note:
        It is never refunded.
    """,
    "google as a list": """
    Book a room.

    It is never refunded.

    Arguments:
        - `city`: Where to stay.
        - `nights`: How long.
    """,
    "numpy": """Book a room.

    Parameters
    ----------
    city : str
        Where to stay.
    nights : int, optional
        How long.

    Notes
    -----
    It is never refunded.
    """,
    "sphinx": """Book a room.

    It is never refunded.

    :param city: Where to stay.
    :type city: str
    :param int nights: How long.
    :raises ValueError: If it is full.
    """,
}


def properties(made):
    return made.spec.parameters["properties"]


async def output_of(made, name, arguments):
    result, _ = await play(Agent(ScriptedModel([Call(name, arguments), "Ok."]), tools=[made]))
    return result.message.tool_calls[0].output


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_docstring_styles(style):
    def book(city: str, nights: int = 1): ...

    book.__doc__ = DOCSTRINGS[style]
    assert tool(book).spec.description == "Book a room.\n\nIt is never refunded."
    assert tool(book).spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["city"],
        "properties": {
            "city": {"type": "string", "description": "Where to stay."},
            "nights": {"type": "integer", "default": 1, "description": "How long."},
        },
    }


def test_annotated_and_field_give_descriptions_bounds_and_defaults():
    @tool
    def search(
        query: Annotated[str, "What to find"],
        page: Annotated[int, Field(ge=1, description="From 1")] = 1,
        size: int = Field(10, le=50, description="Rows"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        owner: str = Field(description="Whose"),
        order: Literal["new", "old"] = None,  # noqa: RUF013
    ): ...

    assert search.spec.parameters["required"] == ["query", "owner"]
    assert properties(search) == {
        "query": {"type": "string", "description": "What to find"},
        "page": {"type": "integer", "minimum": 1, "default": 1, "description": "From 1"},
        "size": {"type": "integer", "maximum": 50, "default": 10, "description": "Rows"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "owner": {"type": "string", "description": "Whose"},
        "order": {
            "anyOf": [{"type": "string", "enum": ["new", "old"]}, {"type": "null"}],
            "default": None,
        },
    }
    given = {"query": "q", "owner": "o", "order": None}
    assert search.validate(given) == given | {"page": 1, "size": 10, "tags": []}
    with pytest.raises(ToolError, match="size: Input should be less"):
        search.validate(given | {"size": 51})


def test_types_that_are_local_to_a_function_that_has_returned():
    def make():
        class Unit(enum.Enum):
            KM = "km"

        @dataclasses.dataclass
        class Leg:
            unit: Unit

        class Stay(BaseModel):
            model_config = ConfigDict(strict=True)
            day: datetime.date

        Legs = list[Leg]

        @tool
        def plan(legs: Legs, stay: Stay | None = None) -> Decimal: ...

        return plan

    arguments = make().validate({"legs": [{"unit": "km"}], "stay": {"day": "2030-01-02"}})
    assert (arguments["legs"][0].unit.name, arguments["stay"].day.year) == ("KM", 2030)
    assert make().spec.parameters["$defs"].keys() == {"Unit", "Leg", "Stay"}


def test_the_context_is_recognised_however_it_is_written():
    def plain(context: Context, n: int): ...
    def bare(ctx, n: int): ...
    def dotted(c: core.Context, n: int): ...
    def renamed(c: Ctx, n: int): ...
    def quoted(c: "Context", n: int): ...  # noqa: UP037
    def optional(c: Context | None, n: int): ...
    def unimported(c: for_the_checker.Context, n: int): ...

    for function in (plain, bare, dotted, renamed, quoted, optional, unimported):
        assert properties(tool(function)) == {"n": {"type": "integer"}}


async def test_parameters_may_have_any_name():
    def odd(schema: str, copy: int, _id: int, *, model_config: bool, anything=None):
        return [schema, copy, _id, model_config, anything]

    arguments = {"schema": "s", "copy": 1, "_id": 2, "model_config": True, "anything": [3]}
    assert await output_of(odd, "odd", arguments) == list(arguments.values())


async def test_methods_partials_and_callable_objects():
    class Shop:
        class Item(BaseModel):
            count: int

        def __init__(self, price):
            self.price = price

        @tool
        async def decorated(self, ctx: Context, item: Item):
            return self.price * item.count

        def plain(self, item: Item):
            return self.price * item.count

        async def __call__(self, count: int):
            return self.price * count

    shop, item = Shop(3), {"item": {"count": 2}}
    assert await output_of(shop.decorated, "decorated", item) == 6
    assert await output_of(Shop(4).decorated, "decorated", item) == 8
    assert await output_of(shop.plain, "plain", item) == 6
    assert await output_of(tool(shop, name="total"), "total", {"count": 2}) == 6
    assert await shop.decorated(None, Shop.Item(count=1)) == 3
    with pytest.raises(UsageError, match="from an instance"):
        Agent(ScriptedModel([]), tools=[Shop.decorated])


def test_a_model_cannot_override_what_a_partial_has_bound():
    def orders(database, status: str, user: str):
        """List orders."""

    mine = tool(functools.partial(orders, "db", user="ann"))
    assert (mine.name, mine.spec.description, [*properties(mine)]) == (
        "orders",
        "List orders.",
        ["status"],
    )
    with pytest.raises(ToolError, match="user"):
        mine.validate({"status": "open", "user": "bob"})


def test_a_name_and_a_description_may_be_given():
    @client_tool(name="getLocation", description="Where the user is.")
    def locate(): ...

    assert (locate.spec.name, locate.spec.description) == ("getLocation", "Where the user is.")


def test_a_signature_that_gives_no_schema_names_its_cause():
    def variadic(*paths: str): ...
    def late(path: str, ctx: Context): ...
    def unknown(price: Decimal): ...
    def opaque(model: ScriptedModel): ...

    causes = {variadic: "named", late: "first", unknown: "Decimal", opaque: "ScriptedModel"}
    for function, cause in causes.items():
        with pytest.raises(UsageError, match=f"{function.__name__}: .*{cause}"):
            tool(function).describe()


class Point(typing.TypedDict, total=False):
    x: typing.Required[int]
    label: str


class Line(typing.TypedDict):
    points: list[Point] | None


async def test_a_typed_dict_of_the_standard_library_is_an_input_and_an_output():
    def draw(line: Line):
        return line

    given = {"points": [{"x": 1}]}
    calls = [Call("draw", {"line": given}), Call("draw", {"line": {"points": [{}]}})]
    agent = Agent(ScriptedModel([calls, '{"x": "2"}']), tools=[draw], output=Point)

    async def handler(ctx):
        assert (await agent(ctx)).output == {"x": 2}

    result, _ = await play(handler)
    good, bad = result.message.tool_calls
    assert (result.outcome, good.output) == ("completed", given)
    assert "line.points[0].x: Field required" in bad.error_text
