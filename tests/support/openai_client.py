"""The real `openai` SDK as a client of the server, with its strict validation of responses."""

from contextlib import asynccontextmanager

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from support.servers import live


def openai_client(url, token="ann", **options):
    """Return a client for the server at this origin. Enter it with `async with`."""
    return openai.AsyncOpenAI(
        base_url=f"{url}/v1", api_key=token, _strict_response_validation=True, **options
    )


@asynccontextmanager
async def completions(handler, **options):
    """Serve a handler. Gives the SDK's client for ann, with the plain one as `.plain`."""
    async with live(handler, **options) as plain, openai_client(plain.url) as client:
        client.plain = plain
        yield client


async def complete(client, messages, *, stream, model="default", **fields):
    """Return a `ChatCompletion`. The SDK's own helper adds a streamed one up."""
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    fields |= {"model": model, "messages": messages}
    if not stream:
        return await client.chat.completions.create(**fields)
    state, usage = ChatCompletionStreamState(), {"include_usage": True}
    async with await client.chat.completions.create(
        **fields, stream=True, stream_options=usage
    ) as chunks:
        async for chunk in chunks:
            state.handle_chunk(chunk)
    return state.current_completion_snapshot


def function_tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def answered(completion, *results):
    """Return the messages that a caller adds after it has made a completion's calls."""
    message = completion.choices[0].message
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.function.name, "arguments": call.function.arguments},
        }
        for call in message.tool_calls
    ]
    return [
        {"role": "assistant", "content": message.content, "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(calls, results, strict=True)
        ),
    ]
