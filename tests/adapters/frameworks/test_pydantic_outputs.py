"""A pydantic-ai agent's output is the same before and after a later stage's pause."""

import enum
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Generic, TypeVar

import pytest
from pydantic import BaseModel, Field, HttpUrl, SecretStr, create_model, field_validator
from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from manywire.adapters.frameworks import from_pydantic_ai
from support.chatting import decide, say
from support.servers import live

pytestmark = pytest.mark.anyio

T = TypeVar("T")
OSLO = {"name": "Oslo"}
# These two cannot be found by their names in a module.
Town, City = (create_model(f"Made{kind}", name=(str, ...)) for kind in ("Town", "City"))


class Aliased(BaseModel):
    name: str = Field(serialization_alias="n")


class Excluded(BaseModel):
    name: str = Field("", exclude=True)


class Validated(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def exclaim(cls, name):
        return f"{name}!"


class Box(BaseModel, Generic[T]):
    item: T


class Size(enum.Enum):
    BIG = "big"


@dataclass(frozen=True)
class Mixed:
    days: dict[int, tuple[date, Decimal]]
    sizes: set[Size]
    key: SecretStr
    url: HttpUrl


MIXED = {"days": {"1": ["2020-01-02", "1.10"]}, "sizes": ["big"], "key": "k", "url": "http://a.b"}


def unannotated(name: str):
    return [Aliased(name=name), b"\xff", float("inf")]


def boxed(name: str) -> Box[Town | City]:
    return Box[Town | City](item=City(name=name))


async def outputs_around_a_pause(arguments, options=None, **settings):
    async def stream(_, info):
        yield {0: DeltaToolCall(info.output_tools[-1].name, json.dumps(arguments))}

    async def act(*_):
        yield {0: DeltaToolCall("act", "{}")} if len(outputs) == 1 else "Done."

    first = Agent(FunctionModel(stream_function=stream), **settings)
    second, outputs = Agent(FunctionModel(stream_function=act)), []
    second.tool_plain(name="act", requires_approval=True)(lambda: "ok")

    async def handler(ctx):
        outputs.append((await from_pydantic_ai(first, options=options)(ctx)).output)
        await from_pydantic_ai(second)(ctx, "Act")

    async with live(handler) as server:
        await decide(server, "c", await say(server, "c", "Go"), True)
    return outputs


@pytest.mark.parametrize(
    ("output_type", "arguments"),
    [
        *[(kind, OSLO) for kind in (Town | City, Aliased, Excluded, Validated, unannotated, boxed)],
        (Mixed, MIXED),
    ],
)
async def test_an_output_comes_back_equal(output_type, arguments):
    before, after = await outputs_around_a_pause(arguments, output_type=output_type)
    assert before == after


async def test_the_type_may_come_from_the_options():
    outputs = await outputs_around_a_pause(OSLO, lambda _: {"output_type": City})
    assert outputs == [City(name="Oslo")] * 2
