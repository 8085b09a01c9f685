"""Runs an agent once, for the tests of model adapters."""

import base64

from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.core import Agent, RecordingWriter, run_handler
from support.wire import user


class Weather:
    """A tool, in `tool`, that keeps the cities it was asked about."""

    def __init__(self):
        self.asked = []

        async def weather(city: str = "nowhere") -> str:
            """Look up the weather."""
            self.asked.append(city)
            return f"Sunny in {city}"

        self.tool = weather


def model_of(mock, **options):
    return ChatCompletionsModel("mock", base_url=mock.url, **options)


async def ask(model, messages="Hello", **options):
    """Give the `RunResult` of an agent on a model or a mock server. It does not retry unasked."""
    model = model if hasattr(model, "generate") else model_of(model)
    agent = Agent(model, **{"retries": 0, **options})
    return await run_handler(agent, RecordingWriter(), messages)


def parts(result, kind):
    return [part for part in result.message.to_wire()["parts"] if part["type"] == kind]


def file(name, media_type, data):
    """Give a file part for bytes, or for a URL."""
    if isinstance(data, bytes):
        data = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "filename": name, "mediaType": media_type, "url": data}


def png(name="a.png", body=b""):
    return file(name, "image/png", b"\x89PNG\r\n\x1a\n" + (body or name.encode()))


def pdf(name="a.pdf", body=b""):
    return file(name, "application/pdf", b"%PDF-1.7\n" + (body or name.encode()))


def with_files(*files, text="Look"):
    message = user(text)
    message["parts"] += files
    return message


def answer(text):
    return user(text) | {"role": "assistant"}
