"""What providers refuse in a request, as their documentation and their errors give it.

Each function yields the errors of one provider for a body. `issued` has the signatures that this
server has given out.
"""

import itertools
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
SKIP = "skip_thought_signature_validator"
_OPENAPI = {
    *("type", "format", "title", "description", "nullable", "enum", "default", "anyOf"),
    *("items", "minItems", "maxItems", "properties", "required", "minProperties", "maxProperties"),
    *("minimum", "maximum", "minLength", "maxLength", "pattern"),
}


class Particular(str):
    """An error for a rule of one provider, which nothing but that error reveals."""


def encoding(body):
    try:
        json.dumps(body, ensure_ascii=False).encode()
        for message in body.get("messages", ()):
            for call in message.get("tool_calls") or ():
                yield from encoding(json.loads(call["function"]["arguments"]))
    except UnicodeError:
        yield "The request body is not valid JSON: no low surrogate in string"


def subschemas(schema):
    yield schema
    if isinstance(schema, dict):
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        listed = [*schema.get("anyOf", ()), *schema.get("prefixItems", ())]
        for child in [*named, *listed, *([schema["items"]] if "items" in schema else ())]:
            yield from subschemas(child)


def json_schema(root):
    """The rules of OpenAI and Anthropic."""
    if root.get("type") != "object" or "properties" not in root:
        yield "Invalid schema for function: schema must be an object with properties."
    if root.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        yield "Invalid schema for function: no oneOf, allOf or anyOf at the top level."
    for schema in subschemas(root):
        if not isinstance(schema, dict):
            yield "Invalid schema for function: a subschema is not an object."
        elif "array" in str(schema.get("type")) and "items" not in schema:
            yield "Invalid schema for function: array schema missing items."
        elif not isinstance(schema.get("required", []), list):
            yield "Invalid schema for function: required is not of type 'array'."
        elif "$ref" in schema and schema["$ref"].split("/")[-1] not in root.get("$defs", {}):
            yield "Invalid schema for function: a reference has no target."


def openapi_schema(root):
    for schema in subschemas(root):
        place = "at 'tools[0].function_declarations[0].parameters'"
        if unknown := schema.keys() - _OPENAPI:
            yield Particular(f'Unknown name "{min(unknown)}" {place}: Cannot find field.')
        if schema.keys() != {"anyOf"} and schema.get("type", "null") == "null":
            yield Particular(f"The schema {place} didn't specify the schema type field.")
        if not all(isinstance(value, str) for value in schema.get("enum", ())):
            yield Particular(f"Invalid value {place}: enum (TYPE_STRING)")
        if set(schema.get("required", ())) - schema.get("properties", {}).keys():
            yield f"A required property {place} is not defined."


def property_keys(schema):
    if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in schema["properties"]):
        yield Particular("Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'")


def schemas_in(body):
    output = body.get("response_format", {}).get("json_schema")
    tools = [tool["function"]["parameters"] for tool in body.get("tools") or ()]
    return [*tools, output["schema"]] if output else tools


def calls_in(body):
    return [call for message in body["messages"] for call in message.get("tool_calls") or ()]


def chat_completions(body):
    """What every server of this API checks."""
    yield from encoding(body)
    waiting = []
    for message in [*body["messages"], {"role": "user"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "Messages with role 'tool' must answer a preceding message with 'tool_calls'"
            waiting = [each for each in waiting if each != message["tool_call_id"]]
            continue
        if waiting:
            yield "An assistant message with 'tool_calls' must be followed by tool messages"
        waiting = [call["id"] for call in message.get("tool_calls") or ()]
        if message["role"] == "assistant" and not (waiting or message.get("content")):
            yield "Assistant message must have either content or tool_calls, but not none."
    calls = calls_in(body)
    if len({call["id"] for call in calls}) < len(calls):
        yield "Ids of calls must be unique"
    for call in calls:
        if not NAME.fullmatch(call["function"]["name"]):
            yield "Invalid 'function.name': string does not match pattern."
        if not isinstance(json.loads(call["function"]["arguments"]), dict):
            yield "Input should be a valid dictionary"
    if body["messages"][-1]["role"] not in ("user", "tool", "system"):
        yield "Expected last role User or Tool"
    for schema in schemas_in(body):
        yield from json_schema(schema)


def only_fields(body, *allowed):
    known = {"role", "content", "tool_calls", "tool_call_id", "name", "id", "type", "function"}
    for fields in [*body["messages"], *calls_in(body)]:
        for name in fields.keys() - known - {*allowed}:
            yield f"'messages': property '{name}' is unsupported"


def openai(body, issued):
    yield from chat_completions(body)
    yield from only_fields(body)
    if not all(0 < len(call["id"]) <= 40 for call in calls_in(body)):
        yield "Invalid 'messages[1].tool_calls[0].id': string too long. Expected at most 40."


def claude_gateway(body, issued):
    yield from chat_completions(body)
    yield from only_fields(body, "reasoning", "reasoning_details")
    for message in body["messages"]:
        if isinstance(text := message.get("content"), str) and not text.strip():
            yield "messages: text content blocks must contain non-whitespace text"
        if any(b.get("signature") not in issued for b in message.get("reasoning_details", ())):
            yield "Invalid `signature` in `thinking` block"
    if not all(NAME.fullmatch(call["id"]) for call in calls_in(body)):
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
    for tool in body.get("tools") or ():
        yield from property_keys(tool["function"]["parameters"])


def bedrock_gateway(body, issued):
    yield from claude_gateway(body, issued)
    if calls_in(body) and not body.get("tools"):
        yield Particular("The toolConfig field must be defined when using toolUse blocks.")
    if next(m["role"] for m in body["messages"] if m["role"] != "system") != "user":
        yield Particular("A conversation must start with a user message.")
    if not all(tool["function"].get("description") for tool in body.get("tools") or ()):
        yield "Invalid length for parameter toolSpec.description, value: 0, valid min length: 1"


def gemini_compatible(body, issued):
    yield from chat_completions(body)
    yield from only_fields(body, "extra_content")
    messages = body["messages"]
    turn = max((index for index, each in enumerate(messages) if each["role"] == "user"), default=-1)
    for index, message in enumerate(messages):
        calls = message.get("tool_calls") or []
        signed = [c["extra_content"]["google"]["thought_signature"] for c in calls if len(c) > 3]
        if set(signed) - {*issued, SKIP}:
            yield "Corrupted thought signature."
        if calls and index > turn and "extra_content" not in calls[0]:
            yield Particular("Function call is missing a thought_signature in functionCall parts.")
        if calls and not (index and messages[index - 1]["role"] in ("user", "tool")):
            yield Particular("Please ensure that function call turn comes immediately after a user")
    names = [each["function"]["name"] for each in [*(body.get("tools") or ()), *calls_in(body)]]
    if not all(re.match(r"[a-zA-Z_]", name) for name in names):
        yield Particular(
            "function_declarations[0].name: Invalid function name. Must start with a letter or an "
            "underscore."
        )
    for schema in schemas_in(body):
        yield from openapi_schema(schema)


def mistral(body, issued):
    yield from chat_completions(body)
    yield from only_fields(body, "prefix", "index")
    for call in calls_in(body):
        if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
            yield Particular("Tool call id must be a-z, A-Z, 0-9, with a length of 9.")
    for before, role in itertools.pairwise(message["role"] for message in body["messages"]):
        if (before, role) in (("tool", "user"), ("tool", "system"), ("assistant", "system")):
            yield Particular(f"Unexpected role '{role}' after role '{before}'")


def deepseek(body, issued):
    yield from chat_completions(body)
    yield from only_fields(body, "reasoning_content")
    for before, message in itertools.pairwise([{"role": None}, *body["messages"]]):
        if before["role"] == message["role"] != "tool":
            yield Particular("This model does not support successive user or assistant messages")
        if message.get("tool_calls") and "reasoning_content" not in message:
            yield Particular("The `reasoning_content` in the thinking mode must be passed back.")


def anthropic(body, issued):
    """The Messages API."""
    yield from encoding(body)
    waiting, ids = [], []
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        kinds = [block["type"] for block in blocks]
        if not blocks or (message["role"] == "assistant" and kinds[-1] == "thinking"):
            yield "A message must have content, and its final block cannot be `thinking`."
        if [block.get("tool_use_id") for block in blocks[: len(waiting)]] != waiting:
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"
        if kinds.count("tool_result") > len(waiting):
            yield "unexpected `tool_use_id` found in `tool_result` blocks"
        if "tool_use" in kinds and "text" in kinds[kinds.index("tool_use") :]:
            yield "`tool_use` ids were found without `tool_result` blocks immediately after"
        ids += (waiting := [block["id"] for block in blocks if block["type"] == "tool_use"])
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                yield "messages: text content blocks must contain non-whitespace text"
            if block["type"] == "thinking" and block["signature"] not in issued:
                yield "Invalid `signature` in `thinking` block"
            if block["type"] == "tool_use" and not isinstance(block["input"], dict):
                yield "tool_use.input: Input should be a valid dictionary"
            if block["type"] == "tool_use" and not NAME.fullmatch(block["name"]):
                yield "tool_use.name: String should match pattern '^[a-zA-Z0-9_-]{1,64}$'"
    if len(set(ids)) < len(ids) or not all(map(NAME.fullmatch, ids)):
        yield "`tool_use` ids must be unique, and plain"
    if body["messages"][-1]["role"] == "assistant":
        yield "This model does not support assistant message prefill."
    for tool in body.get("tools") or ():
        yield from json_schema(tool["input_schema"])
        yield from property_keys(tool["input_schema"])


def gemini(body, issued):
    """The generateContent API, whose signatures are base64."""
    yield from encoding(body)
    contents = body["contents"]

    def names(content, kind):
        return [part[kind]["name"] for part in content.get("parts", ()) if kind in part]

    for before, content, after in zip([{}, *contents], contents, [*contents[1:], {}], strict=False):
        parts, calls = content.get("parts"), names(content, "functionCall")
        if not parts or any(part.get("text") == "" and len(part) == 1 for part in parts):
            yield "contents.parts must not be empty."
        if calls and before.get("role") != "user":
            yield "Please ensure that function call turn comes immediately after a user turn"
        if sorted(calls) != sorted(names(after, "functionResponse")):
            yield "Please ensure that each function call part has a function response part"
        if not all(map(NAME.fullmatch, calls)):
            yield "function_call.name: Invalid function name."
        if calls and "thoughtSignature" not in next(p for p in parts if "functionCall" in p):
            yield "Function call is missing a thought_signature in functionCall parts."
        for signature in (part["thoughtSignature"] for part in parts if "thoughtSignature" in part):
            if signature not in issued and not signature.startswith("c2tpcF90aG91Z2h0"):
                yield "Corrupted thought signature."
    for tool in body.get("tools") or ():
        for declared in tool["functionDeclarations"]:
            [schema] = (value for key, value in declared.items() if key.startswith("parameters"))
            yield from json_schema(schema)
