"""A compacted batch is shorter, and builds the same message."""

import random

from manywire.core import (
    Data,
    MessageMetadata,
    Reducer,
    TextDelta,
    ToolOutputAvailable,
    parse_chunk,
)
from manywire.core.protocol.compact import compact
from support.generated import Generator


def fold(chunks):
    reducer = Reducer()
    for chunk in chunks:
        reducer.apply(chunk)
    return reducer.message


def test_only_the_last_of_each_rewritten_value_is_kept():
    shown = Data("log", 0, id="a").as_transient()
    items = [b"note", shown, shown]
    for n in range(100):
        items += [
            Data("log", n, id="a"),
            ToolOutputAvailable("c", n, preliminary=True),
            MessageMetadata({"done": {"count": n}}),
            TextDelta("t", "x"),
        ]
    assert list(compact(items)) == [
        *items[:3],
        Data("log", 99, id="a"),
        TextDelta("t", "x" * 99),
        *items[-3:],
    ]


def test_any_batch_builds_the_same_message():
    dropped = 0
    for seed in range(300):
        chunks = [parse_chunk(raw).frozen() for raw in Generator(seed).stream(80)]
        cut = random.Random(seed).randrange(len(chunks))
        short = [*compact(chunks[:cut]), *compact(chunks[cut:])]
        assert fold(short) == fold(chunks), seed
        dropped += len(chunks) - len(short)
    assert dropped > 300


def test_metadata_that_a_later_merge_leaves_in_place_is_kept():
    values = [{"a": {"x": 1}}, {"a": {"y": 1}}, {"a": 0}, {"a": {"z": 1}}]
    chunks = [MessageMetadata(value) for value in values]
    assert fold(compact(chunks)).metadata == {"a": {"z": 1}}
    assert list(compact(chunks[:2])) == chunks[:2]
