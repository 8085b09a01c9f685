"""Mocks of the main providers, which refuse what the real ones do and answer as they do.

An answer is a list of `Thought`, text and `Call`. Each mock writes it in its own wire format, and
signs the reasoning if its provider does.
"""

import base64
import itertools
import json
from typing import NamedTuple

from support import mock_responses as responses
from support import provider_rules as rules
from support.mock_openai import DONE, call, delta, refusal

_numbers = itertools.count()


class Thought(NamedTuple):
    text: str


class Call(NamedTuple):
    id: str
    name: str
    arguments: str


def data(event, name=""):
    """Return an event as bytes, with any lone surrogate escaped."""
    return f"{name and f'event: {name}{chr(10)}'}data: {json.dumps(event)}\n\n".encode()


class Strict:
    """A reply function for `mock_openai`. `faults` has each error that it has answered with.

    `answer` returns the next answer, and `cut` may shorten the events.
    """

    def __init__(self, check, write, answer=lambda: ["Fine"], cut=lambda events: events):
        self.faults, self.issued = [], set()
        self._check, self._write, self._answer, self._cut = check, write, answer, cut

    def __call__(self, body):
        if faults := list(self._check(body, self.issued)):
            self.faults += faults
            return refusal(400, faults[0], type="invalid_request_error")
        return self._cut(self._write(self._answer(), self._sign))

    def _sign(self):
        self.issued.add(signature := base64.b64encode(b"%012d" % next(_numbers)).decode())
        return signature


def chat(think=lambda text, sign: [], signs_calls=False):
    """Return a writer of Chat Completions events. `think` gives the deltas of a thought."""

    def write(answer, sign):
        events, calls = [], 0
        for item in answer:
            if isinstance(item, Thought):
                events += [delta(**fields) for fields in think(item.text, sign)]
            elif isinstance(item, Call):
                fields = {"index": calls, "id": item.id, "type": "function"}
                if signs_calls and not calls:
                    fields["extra_content"] = {"google": {"thought_signature": sign()}}
                events.append(call(item.name, item.arguments, **fields))
                calls += 1
            else:
                events.append(delta(role="assistant", content=item))
        events.append(delta("tool_calls" if calls else "stop", content=""))
        return [*(data(event | {"id": "c", "created": 1}) for event in events), DONE]

    return write


def signed_blocks(text, sign):
    block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    return [
        {"reasoning": text, "reasoning_details": [block | {"text": text}]},
        {"reasoning_details": [block | {"signature": sign()}]},
    ]


def anthropic(answer, sign):
    def event(kind, **fields):
        return data({"type": kind, **fields}, kind)

    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [event("message_start", message=head | {"usage": usage})]
    for index, item in enumerate(answer):
        if isinstance(item, Thought):
            block = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [("thinking", "thinking", item.text), ("signature", "signature", sign())]
        elif isinstance(item, Call):
            block = {"type": "tool_use", "id": item.id, "name": item.name, "input": {}}
            deltas = [("input_json", "partial_json", item.arguments)]
        else:
            block, deltas = {"type": "text", "text": ""}, [("text", "text", item)]
        events.append(event("content_block_start", index=index, content_block=block))
        for kind, field, value in deltas:
            piece = {"type": f"{kind}_delta", field: value}
            events.append(event("content_block_delta", index=index, delta=piece))
        events.append(event("content_block_stop", index=index))
    ending = event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    return [*events, ending, event("message_stop")]


def gemini(answer, sign):
    def part(item):
        if isinstance(item, Thought):
            return {"text": item.text, "thought": True}
        if not isinstance(item, Call):
            return {"text": item}
        arguments = json.loads(item.arguments) if item.arguments.endswith("}") else {}
        return {"functionCall": {"name": item.name, "args": arguments}, "thoughtSignature": sign()}

    candidates = [{"content": {"role": "model", "parts": [part(item)]}} for item in answer]
    candidates.append({"content": {"role": "model", "parts": []}, "finishReason": "STOP"})
    return [data({"candidates": [each], "modelVersion": "m"}) for each in candidates]


class StrictResponses(responses.StrictResponses):
    """The mock of the Responses API, with the arguments of `Strict`."""

    def __init__(self, answer=lambda: ["Fine"], cut=lambda events: events):
        super().__init__(lambda _: [self._item(item) for item in answer()])
        self._cut = cut

    def __call__(self, body):
        reply = super().__call__(body)
        return self._cut(reply) if isinstance(reply, list) else reply

    def _faults_in(self, body):
        yield from rules.encoding(body)
        yield from super()._faults_in(body)

    def _item(self, item):
        if isinstance(item, Call):
            return responses.function_call(item.name, item.arguments, call_id=item.id)
        return (
            responses.thought(item.text) if isinstance(item, Thought) else responses.message(item)
        )


CHAT_SERVERS = {
    "openai": (rules.openai, chat()),
    "groq": (rules.openai, chat(lambda text, _: [{"content": f"<think>{text}</think>"}])),
    "claude gateway": (rules.claude_gateway, chat(signed_blocks)),
    "bedrock gateway": (rules.bedrock_gateway, chat(signed_blocks)),
    "gemini compatible": (rules.gemini_compatible, chat(signs_calls=True)),
    "mistral": (rules.mistral, chat()),
    "deepseek": (rules.deepseek, chat(lambda text, _: [{"reasoning_content": text}])),
}
"""For each server of Chat Completions, the first two arguments of `Strict`."""
