"""The form of prompts and schemas that every model is given, and how its input is read."""

import json
import random
from typing import Literal, NamedTuple

import jsonschema
import pytest
from pydantic import BaseModel

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.models.narrow_schemas import narrow_schema
from manywire.core import Agent, Message, Tool, tool
from manywire.core.agents.arguments import read_arguments
from manywire.core.agents.prompting.schemas import portable_schema
from support import provider_rules as rules
from support.generated import any_object
from support.runs import play

pytestmark = pytest.mark.anyio

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


class Node(BaseModel):
    name: str
    children: list["Node"] = []


class Pair(NamedTuple):
    label: str
    count: int


def answer(*call_ids, name="look"):
    done = {"type": f"tool-{name}", "state": "output-available", "input": {}, "output": "ok"}
    parts = [done | {"toolCallId": call_id} for call_id in call_ids]
    return {"id": "a", "role": "assistant", "parts": parts}


async def sent(messages, **options):
    model = ScriptedModel(["Fine"])
    await play(Agent(model, **options), messages)
    return model.requests[0]


async def test_only_odd_or_repeated_ids_change_and_in_the_same_way_each_turn():
    chat = [Message.user("Hi"), answer("call_0", "x" * 46), Message.user("More")]
    first = (await sent(chat)).messages
    later = (await sent([*chat, answer("call_0", "x" * 46) | {"id": "b"}, chat[0]])).messages
    ids = [call.tool_call_id for message in later for call in message.tool_calls]
    assert later[:3] == first
    assert (ids[0], len(set(ids)), {len(each) for each in ids[1:]}) == ("call_0", 4, {9})


async def test_history_keeps_the_name_that_a_prompt_cannot():
    model = ScriptedModel([["\n\n", Call("multi_tool_use.parallel")], "Sorry"])
    result, _ = await play(Agent(model))
    [call] = model.requests[1].messages[-1].parts
    assert call.tool_name == "multi_tool_use_parallel"
    assert result.message.tool_calls[0].tool_name == "multi_tool_use.parallel"


async def test_a_tuple_is_shown_as_an_array_and_checked_as_a_tuple():
    async def plot(point: tuple[float, float], pair: Pair):
        return [point, pair.count]

    wrong, right = ({"point": [1, 2], "pair": pair} for pair in ([3, "a"], ["a", 3]))
    model = ScriptedModel([[Call("plot", wrong), Call("plot", right)], "Done"])
    result, _ = await play(Agent(model, tools=[plot]))
    two = {"type": "array", "minItems": 2, "maxItems": 2}
    order = "Items in order: Label (string), Count (integer)"
    assert model.requests[0].tools[0].parameters["properties"] == {
        "point": two | {"items": {"type": "number"}},
        "pair": two | {"items": {"anyOf": [TEXT, WHOLE]}, "description": order},
    }
    refused, run = result.message.tool_calls
    assert (refused.state, run.output) == ("output-error", [[1, 2], 3])


@pytest.mark.parametrize("kind", [tuple[int, str], Node, dict[str, tuple[int, int]]])
async def test_an_output_schema_is_portable_too(kind):
    assert not list(rules.json_schema((await sent("Hi", output=kind)).output_schema))


PROPERTIES = {
    "no items": ({"type": "array"}, {"type": "array", "items": {}}),
    "boolean items": ({"type": "array", "items": True}, {"type": "array", "items": {}}),
    "boolean": (True, {}),
    "type list": (
        {"type": ["string", "null"], "maxLength": 3, "description": "Name"},
        {"anyOf": [TEXT | {"maxLength": 3}, {"type": "null"}], "description": "Name"},
    ),
    "nullable": (TEXT | {"nullable": True}, {"anyOf": [TEXT, {"type": "null"}]}),
    "const": ({"const": "a"}, TEXT | {"enum": ["a"]}),
    "old tuple": (
        {"type": "array", "items": [TEXT], "additionalItems": False},
        {"type": "array", "items": TEXT, "maxItems": 1},
    ),
    "pointer": ({"$ref": "#/properties/b", "description": "A"}, WHOLE | {"description": "A"}),
    "missing target": ({"$ref": "other.json#/a"}, {}),
    "wrong keywords": (TEXT | {"required": True, "description": None, "x-ui": 1}, TEXT),
    "unknown type": ({"type": "any"}, {}),
    "condition": (
        TEXT | {"not": {"const": ""}},
        TEXT | {"description": 'Schema: {"not":{"const":""}}'},
    ),
}


@pytest.mark.parametrize(("given", "shown"), PROPERTIES.values(), ids=PROPERTIES)
def test_properties(given, shown):
    schema = {"type": "object", "properties": {"a": given, "b": WHOLE, "never": False}}
    assert portable_schema(schema)["properties"] == {"a": shown, "b": WHOLE}


ONE = {"type": "object", "properties": {"a": TEXT}, "required": ["a"]}
ROOTS = {
    "empty": ({}, []),
    "boolean": (True, []),
    "array": ({"type": "array"}, ["value"]),
    "reference": ({"$ref": "#/definitions/One", "definitions": {"One": ONE}}, ["a"]),
    "recursive": (Node.model_json_schema(), ["name", "children"]),
    "itself": ({"$ref": "#"}, []),
    "union": ({"oneOf": [ONE, {"properties": {"b": WHOLE}}, {"type": "null"}]}, ["a", "b"]),
    "intersection": ({"allOf": [ONE, {"properties": {"b": WHOLE}}]}, ["a", "b"]),
}


@pytest.mark.parametrize(("given", "names"), ROOTS.values(), ids=ROOTS)
def test_roots(given, names):
    shown = portable_schema(given)
    assert (list(shown["properties"]), list(rules.json_schema(shown))) == (names, [])


def test_references_do_not_multiply():
    defs = {
        str(n): {"properties": dict.fromkeys("abcd", {"$ref": f"#/$defs/{n + 1}"})}  # noqa: RUF024
        for n in range(500)
    }
    shown = portable_schema({"$ref": "#/$defs/0", "$defs": defs})
    assert len(json.dumps([shown, narrow_schema(shown)])) < 200_000


def any_schema(dice, depth=0):
    def child():
        return any_schema(dice, depth + 1)

    if depth > 2:
        return dice.choice([True, False, {}, TEXT, WHOLE, {"enum": [None, 7, "a"]}])
    makers = {
        "type": lambda: dice.choice(["object", "array", ["string", "null"], ["object", "array"]]),
        "properties": lambda: {"a": child(), "b": dice.choice([child(), {"$ref": "#"}])},
        "required": lambda: dice.sample("ab", 1),
        "additionalProperties": child,
        "patternProperties": lambda: {"^x": child()},
        "items": child,
        "prefixItems": lambda: [child(), child()],
        "anyOf": lambda: [child(), child()],
        "oneOf": lambda: [child(), child()],
        "allOf": lambda: [child(), child()],
        "not": child,
    }
    keys = dice.sample(sorted(makers), dice.randrange(4))
    keys += ["type", "properties"] if set(keys) - {"anyOf", "oneOf", "allOf", "not"} else []
    return {key: makers[key]() for key in keys}


def test_any_schema_becomes_one_that_providers_take_and_its_valid_input_is_not_touched():
    checked = 0
    for seed in range(300):
        dice = random.Random(seed)
        given = any_schema(dice) | {"type": "object"}
        shown = portable_schema(given)
        if seed % 10 == 0:
            jsonschema.Draft202012Validator.check_schema(shown)
        assert [*rules.json_schema(shown), *rules.openapi_schema(narrow_schema(shown))] == [], seed
        for _ in range(10):
            value = any_object(dice) | {
                dice.choice("ab"): dice.choice(["[1]", "7", ["{}"], "null"])
            }
            # At the root, the options that name a property count before one that allows anything.
            is_union = any(key in given for key in ("anyOf", "oneOf", "allOf"))
            if not is_union and jsonschema.Draft202012Validator(given).is_valid(value):
                checked += 1
                assert read_arguments(value, given) == value, seed
    assert checked > 500


ENCODED = {
    "field": ({"labels": '["red"]'}, {"labels": ["red"]}),
    "twice": ({"labels": json.dumps('["red"]')}, {"labels": ["red"]}),
    "whole": (json.dumps({"labels": '["red"]'}), {"labels": ["red"]}),
    "nested": (
        {"tree": json.dumps({"name": "[]", "children": json.dumps(['{"name": "7"}'])})},
        {"tree": {"name": "[]", "children": [{"name": "7"}]}},
    ),
    "scalars": (
        {"count": "7", "tree": "null", "mode": '"on"'},
        {"count": 7, "tree": None, "mode": "on"},
    ),
    "real strings": ({"note": '["red"]', "either": "[]", "labels": ["[]"], "free": "{}"}, None),
    "no clear reading": ({"labels": "red", "count": "[7]", "tree": "{'name': 'a'}"}, None),
}


async def label(
    labels: list[str] = (),
    tree: Node | None = None,
    count: int = 0,
    mode: Literal["on", "off"] = "off",
    note: str | None = None,
    either: str | list[str] = "",
    free=None,
): ...


@pytest.mark.parametrize(("given", "read"), ENCODED.values(), ids=ENCODED)
@pytest.mark.parametrize("is_function", [True, False], ids=["function", "schema alone"])
async def test_input_that_was_encoded_once_too_often(given, read, is_function):
    async def give_back(ctx, arguments):
        return arguments

    made = tool(label)
    made = made if is_function else Tool(name="label", describe=made.describe, execute=give_back)
    model = ScriptedModel([Call("label", json.dumps(given)), "Done"])
    [call] = (await play(Agent(model, tools=[made])))[0].message.tool_calls
    assert call.input == (read or given)
    if not is_function:
        assert call.output == call.input
    elif read:
        assert call.state == "output-available"
