"""Tools of many shapes, for `manywire types`. `SAMPLES` has a call of each one that runs."""

import datetime
import enum
from collections.abc import AsyncIterator, Generator, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import BaseModel, Field, computed_field, create_model

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.composition import Runtime
from manywire.core import Agent, Context, File, Tool, client_tool, tool

print("This is not TypeScript.")

ODD = '*/ export const injected = 1; /* @ts-nocheck\n"quoted" `${x}` \u2028 \\ 你好'


class Unit(enum.Enum):
    METRIC = "metric"
    IMPERIAL = "imperial"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Weather(BaseModel):
    """A forecast."""

    degrees: float = Field(serialization_alias="degreesC")
    day: datetime.date
    price: Decimal = Decimal("1.5")
    secret: str = Field("", exclude=True)

    @computed_field
    @property
    def is_warm(self) -> bool:
        return self.degrees > 20


class Node(BaseModel):
    name: str
    children: list["Node"] = []


@dataclass
class Chart:
    image: File
    size: tuple[int, int]
    _cache: int = 0


class Place(TypedDict):
    city: str
    street: NotRequired[str]


OtherNode = create_model("Node", weight=(int, ...))
Clashing = create_model("ChatMessage", kind=(Literal[ODD], Field(alias=ODD, description=ODD)))


def weather(city: Annotated[str, "Where."], unit: Unit = Unit.METRIC) -> Weather:
    """Look up the weather."""
    return Weather(degrees=21, day=datetime.date(2030, 1, 1))


def prune(tree: Node) -> dict[str, list[Node | None]]:
    return {"kept": [tree, None]}


def weigh(node: OtherNode) -> None:
    pass


def draw() -> Chart:
    return Chart(File(b"\xff\xfe", "application/octet-stream"), (1, 2))


async def count(ctx: Context) -> AsyncIterator[int]:
    yield 1


def search() -> Generator[str, None, list[str]]:
    yield "looking"
    return ["found"]


def rights() -> Iterable[Right]:
    return [Right.READ | Right.WRITE]


def untyped(anything):
    return anything


@tool(name="2-odd", description=ODD)
def odd(value: Clashing) -> "Missing":  # noqa: F821
    pass


@client_tool
def locate(precision: Literal["city", "street"]) -> Place:
    """Ask the browser where it is."""


@tool(name="weather")
def other_weather(postcode: int) -> str:
    return "fine"


TREE = {"type": ["object", "null"], "properties": {"next": {"$ref": "#"}, "x": {"$ref": "#/none"}}}
by_hand = Tool(name="by_hand", describe=lambda: ("", TREE))
# A schema from an API's description, in which a kind and its parent name each other.
PETS = {
    "properties": {
        "pet": {"$ref": "#/$defs/Pet"},
        "age": {"$ref": "#/$defs/In%20years"},
        "owner": {"type": "object", "properties": {"name": {}}, "required": True},
        "limit": {"enum": [1, float("inf")]},
    },
    "$defs": {
        "Pet": {"oneOf": [{"$ref": "#/$defs/Cat"}]},
        "Cat": {"allOf": [{"$ref": "#/$defs/Pet"}, {"properties": {"lives": {}}}]},
        "In years": {"type": "integer", "nullable": True},
    },
}
adopt = Tool(name="adopt", describe=lambda: ("", PETS))

child = Agent(ScriptedModel(['{"city": "Oslo"}']), tools=[locate, count], output=Place)
SAMPLES = [
    Call("weather", {"city": "Oslo"}),
    Call("prune", {"tree": {"name": "a", "children": [{"name": "b"}]}}),
    Call("weigh", {"node": {"weight": 1}}),
    Call("research", {"task": "Look"}),
    *(Call(name, {}) for name in ("draw", "count", "search", "rights")),
]
tools = [weather, prune, weigh, draw, count, search, rights, untyped, odd, by_hand, adopt]
main = Agent(ScriptedModel([SAMPLES, "Done."]), tools=[*tools, child.as_tool("research", "Ask.")])
other = Agent(ScriptedModel([]), tools=[other_weather], prepare_step=lambda *_: None)


async def plain(ctx: Context) -> None:
    await main(ctx)


runtime = Runtime({"main": main, ODD[:30]: other})
