"""Spans, as the real OpenTelemetry SDK records them."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, ModelError, ModelSettings
from support.runs import play

pytestmark = pytest.mark.anyio


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def path(span, spans):
    parent = next((s for s in spans if span.parent and s.context == span.parent), None)
    return f"{path(parent, spans)} > {span.name}" if parent else span.name


async def test_runs_agents_steps_and_tools_nest_and_follow_the_conventions(spans):
    def lookup(key: str):
        with trace.get_tracer("app").start_as_current_span("query"):
            return "secret result"

    helper = Agent(
        ScriptedModel([Call("lookup", {"key": "secret"}), "secret"]), tools=[lookup], name="helper"
    )
    model = ScriptedModel([Call("ask", {"task": "secret"}, id="c1"), "secret answer"])
    tools, settings = [helper.as_tool("ask", "Asks.")], ModelSettings(temperature=0.5)

    async def support(ctx):
        await Agent(model, tools=tools, settings=settings, name="lead")(ctx)

    await play(support, "secret question", chat_id="chat")
    found = {path(span, spans()): span for span in spans()}
    lead = "invoke_workflow support > invoke_agent lead"
    assert f"{lead} > execute_tool ask > invoke_agent helper > execute_tool lookup > query" in found
    chat = found[f"{lead} > chat scripted"]
    assert chat.kind is trace.SpanKind.CLIENT
    assert dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 3,
        "gen_ai.usage.output_tokens": 2,
    }
    assert found[f"{lead} > execute_tool ask"].attributes["gen_ai.tool.call.id"] == "c1"
    assert found[lead].attributes["gen_ai.usage.output_tokens"] == 3
    keys = {key for span in spans() for key in span.attributes}
    assert keys - {v for v in vars(conventions).values() if isinstance(v, str)} == {
        "manywire.outcome"
    }
    operations = {span.attributes.get("gen_ai.operation.name") for span in spans()} - {None}
    assert operations <= {value.value for value in conventions.GenAiOperationNameValues}
    assert not any("secret" in span.to_json() for span in spans())


async def test_a_failure_is_recorded_by_its_type_alone(spans):
    async def broken():
        raise KeyError("secret")

    model = ScriptedModel([Call("broken"), ModelError("secret")])
    await play(Agent(model, tools=[broken], name="a"))
    failed = [(s.name, s.attributes["error.type"]) for s in spans() if not s.status.is_ok]
    assert failed == [
        ("execute_tool broken", "KeyError"),
        ("chat scripted", "ModelError"),
        ("invoke_agent a", "ModelError"),
        ("invoke_workflow a", "ModelError"),
    ]
    assert not any("secret" in span.to_json() for span in spans())
