"""Our reducer against the real client's, on generated streams."""

import json
import random

import pytest

from manywire import core
from manywire.core import ChunkError, Message, Reducer, TextDelta, TextStart, parse_chunk
from support.generated import Generator, any_value

STREAMS = [Generator(seed).stream(random.Random(seed).randrange(5, 70)) for seed in range(250)]
PUBLISH = {"type": "message-metadata", "messageMetadata": {}}


def reduce(chunks):
    reducer = Reducer()
    for chunk in chunks:
        reducer.apply(parse_chunk(chunk).frozen())
    return reducer


def replayed(chunks):
    return [json.loads(chunk.json) for chunk in reduce(chunks).replay()]


def assert_agree(fold, streams, expected):
    states = fold([[*chunks, PUBLISH] for chunks in streams])
    for state, chunks in zip(states, expected, strict=True):
        assert state["error"] is None
        assert state["messages"][-1] == reduce([*chunks, PUBLISH]).message.to_wire()


def test_the_streams_cover_every_chunk_type_but_error():
    kinds = {chunk["type"] for chunks in STREAMS for chunk in chunks}
    exported = {getattr(getattr(core, name), "TYPE", "") for name in core.__all__}
    assert exported - kinds == {"", "error", "text", "reasoning", "step-start"}


def test_the_reducer_builds_the_message_that_the_client_builds(fold):
    assert_agree(fold, STREAMS, STREAMS)


def test_partial_input_is_read_as_the_client_reads_it(fold):
    rng, start = random.Random(0), {"type": "tool-input-start", "toolCallId": "c", "toolName": "t"}
    texts = [json.dumps({"é": [any_value(rng), any_value(rng)]}) for _ in range(12)]
    texts += ['{"a":"hel","b":[1,true,-0.5,{"c":null}],"d":"\\ud83d\\ude00"}', '"x"', "[[],{}]"]
    delta = {"type": "tool-input-delta", "toolCallId": "c"}
    streams = [
        [{"type": "start", "messageId": "m"}, start, delta | {"inputTextDelta": text[:end]}]
        for text in texts
        for end in range(len(text) + 1)
    ]
    assert_agree(fold, streams, streams)


def test_a_replay_from_any_point_gives_the_same_message():
    for chunks in STREAMS[:40]:
        whole = reduce(chunks).message
        for cut in range(1, len(chunks) + 1):
            assert reduce(replayed(chunks[:cut]) + chunks[cut:]).message == whole, cut


def test_the_client_makes_the_same_message_of_a_replay(fold):
    cuts = [(chunks, random.Random(len(chunks)).randrange(1, len(chunks))) for chunks in STREAMS]
    assert_agree(fold, [replayed(chunks[:cut]) + chunks[cut:] for chunks, cut in cuts], STREAMS)


def test_a_message_survives_its_json():
    for message in (reduce(chunks).message for chunks in STREAMS):
        assert Message.from_wire(json.loads(json.dumps(message.to_wire()))) == message


def test_a_message_does_not_change_once_it_is_taken():
    reducer = Reducer()
    reducer.apply(TextStart("t"))
    reducer.apply(TextDelta("t", "one"))
    earlier = reducer.message
    reducer.apply(TextDelta("t", " two"))
    assert (earlier.text, reducer.message.text) == ("one", "one two")


@pytest.mark.parametrize(
    "chunk",
    [
        {"type": "text-delta", "id": "r", "delta": "x"},
        {"type": "text-end", "id": "r"},
        {"type": "reasoning-end", "id": "other"},
        {"type": "tool-input-delta", "toolCallId": "c", "inputTextDelta": "x"},
        {"type": "tool-output-available", "toolCallId": "other", "output": 1},
        {"type": "tool-output-denied", "toolCallId": "other"},
        {"type": "tool-approval-request", "toolCallId": "other", "approvalId": "a"},
        {"type": "tool-approval-response", "approvalId": "c", "approved": True},
    ],
    ids=lambda chunk: chunk["type"],
)
def test_an_order_that_is_fatal_to_the_client_is_refused(fold, chunk):
    before = [
        {"type": "reasoning-start", "id": "r"},
        {"type": "tool-input-available", "toolCallId": "c", "toolName": "t", "input": {}},
    ]
    assert fold([[*before, chunk]])[0]["status"] == "error"
    reducer = reduce(before)
    with pytest.raises(ChunkError):
        reducer.apply(parse_chunk(chunk))
    assert reducer.message == reduce(before).message
