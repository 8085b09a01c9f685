"""Each of uvicorn's settings is honoured or refused."""

import pytest
from structlog.testing import capture_logs

from manywire.composition import Runtime
from manywire.composition.server import Server
from manywire.core import UsageError
from support.puppets import eventually
from support.servers import served, token_is_user
from support.wire import text_of

pytestmark = pytest.mark.anyio


def make_server(handler, **settings):
    runtime = Runtime(handler)
    return Server(runtime.asgi(auth=token_is_user), runtime, log_config=None, **settings)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("workers", 3),
        ("timeout_worker_healthcheck", 1),
        ("reload", True),
        ("reload_dirs", ["."]),
        ("ws_max_queue", 1),
        ("h11_max_incomplete_event_size", 1000),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(puppet, name, value):
    with pytest.raises(UsageError, match=f"cannot honour {name}="):
        make_server(puppet, **{name: value})


def test_one_that_asks_for_what_happens_anyway_is_taken(puppet):
    settings = {"workers": 1, "reload": False, "http": "h11", "h11_max_incomplete_event_size": 9}
    assert make_server(puppet, **settings).config.h11_max_incomplete_event_size == 9


def test_workers_from_the_environment_get_a_warning(puppet, monkeypatch):
    monkeypatch.setenv("WEB_CONCURRENCY", "3")
    with capture_logs() as logs:
        make_server(puppet)
    assert "WEB_CONCURRENCY" in logs[0]["event"]


async def test_a_lame_duck_still_answers(puppet):
    async with served(puppet, settings={"timeout_lame_duck": 100}) as ann:
        ann.server.should_exit = True
        await eventually(lambda: ann.server.server_state.lame_duck)
        assert text_of(await ann.ask("c", "hi")) == "re: hi"
        ann.server.force_exit = True
