"""The Responses API for `mock_openai`: its events, and a server that enforces its rules.

strict = StrictResponses(lambda body: [thought("Hm"), function_call("add", "{}")])
async with mock_openai(strict) as mock:
    ...  # call ResponsesModel("m", base_url=mock.url)
assert not strict.faults
"""

import itertools
import json
import re

from support.mock_openai import Status, refusal

USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2},
    "output_tokens": 7,
    "output_tokens_details": {"reasoning_tokens": 5},
    "total_tokens": 17,
}
_FIELDS = {
    *("model", "input", "instructions", "stream", "store", "include", "reasoning", "text"),
    *("tools", "tool_choice", "parallel_tool_calls", "max_output_tokens", "temperature", "top_p"),
    *("metadata", "prompt_cache_key", "safety_identifier", "service_tier", "truncation", "user"),
}
_INPUT_TYPES = {"input_text": "text", "input_image": "image_url", "input_file": "file_data"}
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_numbers = itertools.count(1)


def thought(*summaries, **fields):
    """Return a reasoning item."""
    number = next(_numbers)
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
    return item | {"encrypted_content": f"gAAAA{number}=="} | fields


def message(text, annotations=(), **fields):
    content = [{"type": "output_text", "text": text, "annotations": list(annotations)}]
    item = {"type": "message", "id": f"msg_{next(_numbers)}", "role": "assistant"}
    return item | {"status": "completed", "content": content} | fields


def function_call(name, arguments="{}", **fields):
    number = next(_numbers)
    item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}"}
    return item | {"status": "completed", "name": name, "arguments": arguments} | fields


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def item_events(item, index=0):
    """Return the events of one output item, with a delta for each word."""
    place = {"output_index": index, "item_id": item.get("id")}
    empty = {"summary": [], "content": [], "arguments": "", "encrypted_content": "unfinished"}
    begun = item | {key: value for key, value in empty.items() if key in item}
    events = [event("output_item.added", output_index=index, item=begun)]

    def stream(kind, text, **fields):
        words = re.findall(r"\S+\s*|\s+", text)
        events.extend(event(f"{kind}.delta", delta=word, **place, **fields) for word in words)

    for number, part in enumerate(item.get("summary", ())):
        opened = {"summary_index": number, "part": part | {"text": ""}}
        events.append(event("reasoning_summary_part.added", **opened, **place))
        stream("reasoning_summary_text", part["text"], summary_index=number)
    for number, part in enumerate(item.get("content", ())):
        stream(part["type"], part.get("text", part.get("refusal")), content_index=number)
        for note in part.get("annotations", ()):
            events.append(event("output_text.annotation.added", annotation=note, **place))
    stream("function_call_arguments", item.get("arguments", ""))
    return [*events, event("output_item.done", output_index=index, item=item)]


def responds(*items, status="completed", **fields):
    """Return the events of a whole response."""
    response = {"object": "response", "model": "mock-1", "status": "in_progress", "output": []}
    ended = response | {"status": status, "output": list(items), "usage": USAGE} | fields
    return [
        event("created", response=response),
        *(each for index, item in enumerate(items) for each in item_events(item, index)),
        event(status, response=ended),
    ]


def named(events):
    """Return events as bytes, each with the `event:` line that real servers put before it."""
    return [
        f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode()
        if isinstance(each, dict)
        else each
        for each in events
    ]


class StrictResponses:
    """A reply function for `mock_openai` that refuses what OpenAI would, and notes it in `faults`.

    `answer` takes the body and returns output items, a `Status`, or the events of `responds`,
    which a test may have cut. Only reasoning that this object has sent whole can come back.
    """

    def __init__(self, answer=lambda _: [thought("Hm"), message("Done")]):
        self.faults = []
        self._answer = answer
        self._issued = {}
        """For each finished reasoning item's id, its model and its encrypted content."""
        self._next = {}
        """For each item's id, the id of the item that followed it."""

    def __call__(self, body):
        if fault := next(self._faults_in(body), None):
            self.faults.append(fault)
            return refusal(400, fault, type="invalid_request_error")
        reply = self._answer(body)
        if isinstance(reply, Status):
            return reply
        if not (reply and reply[0]["type"] == "response.created"):
            reply = responds(*reply)
        events = [each for each in reply if isinstance(each, dict) and "item" in each]
        ids = [each["item"].get("id") for each in events if each["type"].endswith("added")]
        self._next.update(itertools.pairwise(ids))
        for item in (each["item"] for each in events if each["type"].endswith("done")):
            if item["type"] == "reasoning":
                self._issued[item["id"]] = body["model"], item["encrypted_content"]
        return named(reply)

    def _faults_in(self, body):
        yield from (f"Unknown parameter: '{field}'." for field in body.keys() - _FIELDS)
        if body.get("store") is not False:
            yield "The response would be stored."
        if body.get("max_output_tokens", 16) < 16:
            yield "Invalid 'max_output_tokens': integer below minimum value."
        if not body["input"]:
            yield "One of 'input' or 'previous_response_id' must be provided."
        for tool in (tool for tool in body.get("tools", ()) if tool["type"] == "function"):
            if not _NAME.fullmatch(tool.get("name", "")):
                yield "Invalid 'tools.name': string does not match pattern."
            if tool.get("strict") is not False:
                yield "Invalid schema for function: 'additionalProperties' must be false."
            yield from _faults_in_schema(tool["parameters"])
        yield from self._faults_in_reasoning(body["input"], body["model"])
        yield from _faults_in_calls(body["input"])
        for item in body["input"]:
            if item.get("type", "message") == "message":
                yield from _faults_in_message(item)

    def _faults_in_reasoning(self, items, model):
        ids = [item["id"] for item in items if "id" in item]
        if len(ids) != len(set(ids)):
            yield "Duplicate item found with id."
        reasoning_before = {self._next.get(issued): issued for issued in self._issued}
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            name = f"Item '{item.get('id')}' of type '{item.get('type')}'"
            needed = reasoning_before.get(item["id"]) if "id" in item else None
            if needed and before.get("id") != needed:
                yield f"{name} was provided without its required 'reasoning' item: '{needed}'."
            if item.get("type") != "reasoning":
                continue
            if not item.get("encrypted_content"):
                yield f"{name} not found. Items are not persisted when `store` is set to false."
            if self._issued.get(item.get("id")) != (model, item.get("encrypted_content")):
                yield "The encrypted content could not be verified."
            if "id" not in after or after["id"] != self._next.get(item.get("id")):
                yield f"{name} was provided without its required following item."
            if "summary" not in item:
                yield "Missing required parameter: 'summary'."
            if item.get("content"):
                yield "Invalid 'content': array too long. Expected maximum length 0."


def _faults_in_calls(items):
    waiting, seen = set(), set()
    for item in items:
        call_id = item.get("call_id")
        if item.get("type") == "function_call":
            if call_id in seen or not 0 < len(call_id) <= 64:
                yield "Invalid 'call_id': it is repeated, empty or too long."
            if not _NAME.fullmatch(item["name"]):
                yield "Invalid 'name': string does not match pattern."
            if not item.get("id", "fc").startswith("fc"):
                yield "Invalid 'id'. Expected an ID that begins with 'fc'."
            if not isinstance(item["arguments"], str):
                yield "Invalid type for 'arguments': expected a string."
            waiting.add(call_id)
            seen.add(call_id)
        elif item.get("type") == "function_call_output":
            if call_id not in waiting:
                yield f"No tool call found for function call output with call_id {call_id}."
            if not isinstance(item["output"], str | list):
                yield "Invalid type for 'output': expected a string or an array."
            waiting.discard(call_id)
    yield from (f"No tool output found for function call {call_id}." for call_id in waiting)


def _faults_in_message(item):
    is_answer = item["role"] == "assistant"
    if item["role"] not in ("user", "assistant", "system", "developer"):
        yield f"Invalid value: '{item['role']}'."
    if not item.get("id", "msg").startswith("msg"):
        yield "Invalid 'id'. Expected an ID that begins with 'msg'."
    if "phase" in item and not (is_answer and item["phase"] in ("commentary", "final_answer")):
        yield "Invalid value for 'phase'."
    types = {"output_text": "text", "refusal": "refusal"} if is_answer else _INPUT_TYPES
    for part in [] if isinstance(item["content"], str) else item["content"]:
        if not isinstance(part.get(types.get(part["type"])), str):
            yield f"Invalid value: '{part['type']}'."
        if part["type"] == "input_file" and not part.get("filename"):
            yield "Missing required parameter: 'filename'."


def _faults_in_schema(schema):
    if isinstance(schema, dict) and schema.get("type") == "array" and "items" not in schema:
        yield "Invalid schema for function: array schema missing items."
    if isinstance(schema, dict | list):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from _faults_in_schema(child)
