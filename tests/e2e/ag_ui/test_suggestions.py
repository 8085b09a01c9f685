"""CopilotKit asks for suggestions after each answer, in requests that the user never sees."""

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent
from support.ag_ui import said
from support.puppets import eventually
from support.servers import live

pytestmark = pytest.mark.anyio
IDEA = {"title": "More", "message": "Tell me more."}


async def test_suggestions_store_no_chat_and_get_none_of_the_servers_tools(clients, shop):
    script = [Call("look"), "Seen.", Call("copilotkitSuggest", {"suggestions": [IDEA]})]
    model, sends = ScriptedModel(script), []
    async with live(Agent(model, tools=[shop.look]), before_send=sends.append) as ann:
        thread = await (await clients.thread("c", ann, "copilotkit")).run("Look")
        await thread.run(method="suggest", instructions="Keep it short.")
        listed = await (await ann.call("GET", "")).json()
    assert thread.suggestions == [IDEA | {"isLoading": False}]
    assert [chat["id"] for chat in listed["chats"]] == ["c"] and len(sends) == 2
    asked = model.requests[-1]
    assert [tool.name for tool in asked.tools] == [asked.settings.tool_choice]
    assert [message.text for message in asked.messages[:2]] == ["Look", "Seen."]


async def test_suggestions_stop_when_the_page_leaves(puppet):
    body = {"threadId": "s", "runId": "r", "messages": [said("hold")]}

    async def ask(url):
        await ann.session.post(url, json=body, headers=ann.headers)

    async with live(puppet) as ann:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, f"{ann.url}/copilotkit/agent/default/suggest")
            await eventually(lambda: puppet.prompts)
            tasks.cancel_scope.cancel()
        await eventually(lambda: puppet.cancelled)
