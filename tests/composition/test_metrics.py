"""Metrics, as a real Prometheus has them."""

import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest

from support.ports import reserved_port
from support.prometheus import Prometheus
from support.servers import MANYWIRE, ROOT, TOKEN, command, serve
from support.wire import http_client

pytestmark = pytest.mark.anyio
APP = f"{ROOT}/tests/support/operated_app.py:handler"
MANUAL = (ROOT / "docs/operating.md").read_text()
EMBEDDED = """
import sys
from manywire.composition import Runtime
from manywire.composition.server import Server
from manywire.core import Limits, User
from support.operated_app import handler

runtime = Runtime(handler, store="chats.db", limits=Limits(shutdown_grace=0))
app = runtime.asgi(auth=lambda credentials: credentials.token and User("private-user"))
{set_up}
Server(app, runtime, port=int(sys.argv[1])).run()
"""


@asynccontextmanager
async def embedded(folder, metrics_port):
    """Run an app that sets its metrics up as the manual does."""
    [set_up] = re.findall(r"```python\n([^`]*PrometheusMetricReader[^`]*)```", MANUAL)
    set_up = set_up.replace("9464", str(metrics_port)).replace('__name__ == "__main__"', "True")
    with reserved_port() as port:
        program = (sys.executable, "-c", EMBEDDED.format(set_up=set_up), port)
        async with (
            command(*program, cwd=folder, env={"PYTHONPATH": f"{ROOT}/tests"}) as process,
            http_client(f"http://127.0.0.1:{port}", TOKEN) as client,
        ):
            while "Uvicorn running" not in process.log():
                assert process.returncode is None
                await anyio.sleep(0.05)
            client.process = process
            yield client


def served(folder, metrics_port):
    options = ("--store", "chats.db", "--metrics-port", metrics_port, "--limit", "shutdown_grace=0")
    return serve(APP, *options, cwd=folder)


@pytest.mark.parametrize("start", [served, embedded])
async def test_prometheus_scrapes_every_metric_of_the_manual(start, tmp_path, port):
    with Prometheus(port) as prometheus:
        async with start(tmp_path, port) as client:
            await (await client.send("private-chat", "hold private-text")).until("text-delta")
            client.process.terminate()
            await client.process.wait()
        async with start(tmp_path, port) as client, client.socket() as frames:
            await prometheus.until('manywire_handovers_total{manywire_result="resumed"}', 1)
            viewer = await client.resume("private-chat")
            await (await frames.request("join", id="idle")).frame("history")
            queued = await client.send("private-chat", "block", whenBusy="queue")
            for name, count in {"runs_live": 1, "runs_queued": 1, "viewers": 2}.items():
                await prometheus.until(f"manywire_{name}", count)
            await prometheus.until("manywire_members", 1)

            (tmp_path / "private-text").touch()
            await viewer.rest()
            await queued.rest()
            await client.ask("c", "fail private-text")
            (tmp_path / "second").touch()
            await client.ask("c", "hold second")
            assert (await client.as_user(None).send("c", "hi")).status == 401
            assert (await client.send("c", "hi", whenBusy="never")).status == 400
            assert (await client.call("GET", "", {"Origin": "http://localhost:1"})).status == 403

            runs = 'gen_ai_invoke_workflow_duration_seconds_count{gen_ai_workflow_name="handler",'
            lag = "manywire_event_loop_lag_seconds"
            for query, value in {
                runs + 'manywire_outcome="completed"}': 3,
                runs + 'manywire_outcome="failed",error_type="ValueError"}': 1,
                "manywire_run_time_to_first_token_seconds_count": 2,
                "gen_ai_client_operation_time_to_first_chunk_seconds_count": 3,
                "gen_ai_client_operation_duration_seconds_count": 3,
                'gen_ai_client_token_usage_count{gen_ai_token_type="output"}': 3,
                'gen_ai_invoke_agent_duration_seconds_count{gen_ai_agent_name="payer"}': 2,
                'gen_ai_execute_tool_duration_seconds_count{gen_ai_tool_name="pay"}': 1,
                'manywire_refusals_total{error_type="unauthenticated"}': 1,
                'manywire_refusals_total{error_type="bad-request"}': 1,
                'manywire_refusals_total{error_type="forbidden"}': 1,
                "count(manywire_store_duration_seconds_count)": 3,
                f'sum({lag}_count) > bool sum({lag}_bucket{{le="0.5"}})': 1,
                "manywire_runs_live + manywire_runs_queued + manywire_viewers": 0,
            }.items():
                await prometheus.until(query, value)

            series = json.dumps(await prometheus.query('{otel_scope_name="manywire"}'))
            assert "private" not in series
            scraped = {n.replace("_", ".") for n in re.findall(r'"__name__": "(\w+)"', series)}
            scraped = {
                re.sub(r"(\.seconds)?(\.(total|bucket|count|sum))?$", "", n) for n in scraped
            }
            listed = re.findall(r"(?m)^\| `((?:manywire|gen_ai)\.[\w.]+)`", MANUAL)
            assert scraped == {name.replace("_", ".") for name in listed}
            for query in re.findall(r"```promql\n(.*?)```", MANUAL, re.S)[0].splitlines():
                if query and not query.startswith("#"):
                    await prometheus.until(f"count({query}) > bool 0", 1)


async def test_a_metrics_port_in_use_is_named(tmp_path, port):
    async with served(tmp_path, port), aiohttp.ClientSession() as session:
        assert (await session.get(f"http://127.0.0.1:{port}/metrics")).status == 200
        options = ("--port", 0, "--store", "memory", "--metrics-port", port)
        async with command(MANYWIRE, "serve", *options) as second:
            assert await second.wait() == 1
            assert f"Error: Cannot serve metrics on 127.0.0.1:{port}" in second.log()


async def test_an_app_with_its_own_provider_is_told_so(tmp_path, port):
    (tmp_path / "app.py").write_text(
        "from opentelemetry import metrics\n"
        "from opentelemetry.sdk.metrics import MeterProvider\n"
        "metrics.set_meter_provider(MeterProvider())\n"
        "async def handler(ctx): ...\n"
    )
    options = ("app:handler", "--port", 0, "--metrics-port", port)
    async with command(MANYWIRE, "serve", *options, cwd=tmp_path) as process:
        assert await process.wait() == 1
        assert "Drop --metrics-port" in process.log()


def test_names_that_come_from_requests_make_a_limited_number_of_series():
    program = """
import anyio
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from manywire.composition import Runtime
from manywire.core import Usage, User

async def handler(ctx):
    for number in range(1000):
        ctx.add_usage(Usage(1, 1), f"model-{number}")

async def main():
    async with Runtime(handler, store="memory") as runtime:
        await runtime.chats.run("hi", user=User("ann"))

metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
anyio.run(main)
found = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
[points] = [each.data.data_points for each in found if each.name == "gen_ai.client.token.usage"]
print(len(points), sum(point.sum for point in points))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"501", b"2000"]
