"""Seeded chats for the rows: prose in several scripts, code, emoji and tool calls."""

import itertools
import random
import uuid

from benchmarks.load import user_message

_RANDOM = random.Random(0)
_ALPHABETS = ["etaoinshrdlucmfw"] * 6 + [
    "éàüßçenrst",
    "абвгдеиклмнопрст",
    "的一是不了人我在有他这中",
]
_WORDS = [
    "".join(_RANDOM.choices(_RANDOM.choice(_ALPHABETS), k=_RANDOM.randint(2, 9)))
    for _ in range(20_000)
]
_WORDS[5:10] = ["\n\n", '"so",', "`f(x[0])`", "🙂", "C:\\temp"]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
COMMON_WORD = _WORDS[0]


def new_id():
    return uuid.uuid4().hex


def prose(words):
    return " ".join(_RANDOM.choices(_WORDS, cum_weights=_ZIPF, k=words))


def noise(megabytes):
    """Return bytes that pass for a photo."""
    return b"\xff\xd8\xff\xe0" + _RANDOM.randbytes(megabytes * 10**6 - 4)


def conversation(length):
    """Return this many messages. Every fourth answer has called a tool."""
    messages = []
    for turn in range(length // 2):
        answer = user_message(prose(120)) | {"role": "assistant"}
        if turn % 4 == 0:
            hits = [{"title": prose(5), "score": rank, "tags": ["a", "b"]} for rank in range(5)]
            call = {"type": "tool-search", "toolCallId": new_id(), "state": "output-available"}
            call |= {"input": {"query": prose(3)}, "output": hits}
            answer["parts"][:0] = [{"type": "step-start"}, call, {"type": "step-start"}]
        messages += [user_message(prose(20)), answer]
    return messages
