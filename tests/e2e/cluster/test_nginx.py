import io
import json

import pytest

from support.cluster import balancer, summary
from support.cluster_app import handler
from support.servers import live
from support.wire import Events, text_of, user

pytestmark = pytest.mark.anyio


async def test_the_manuals_settings_pass_sockets_and_large_requests(oracle):
    async with live(handler) as server, balancer([server] * 3) as front:
        state = await (await oracle.chat("c", front, over="ws")).send("hello")
        assert summary(state["messages"]) == ["hello", ("You said: hello", "completed")]
        body = json.dumps({"id": "c", "messages": [user("x" * 3_000_000)]}).encode()
        headers = {"content-type": "application/json", "origin": front.url}
        response = await front.call("POST", data=io.BytesIO(body), headers=headers)
        assert text_of(await Events(response).rest()).count("x") == 3_000_000
