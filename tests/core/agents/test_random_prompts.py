"""Whatever a chat holds, each of its prompts fits the window and keeps what must stay."""

import random

import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Message, Summarize
from manywire.core.agents.prompting.conversation import result_text
from manywire.core.agents.prompting.tokens import count_tokens
from support.runs import play

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", range(12))
async def test_a_random_chat_always_fits(seed):
    dice = random.Random(seed)
    window, chat = dice.choice([800, 2048, 8000]), []

    def text():
        return dice.choice(["word ", "字", '{"a":1}']) * int(2 ** dice.uniform(0, 13))

    async def read():
        return text()

    def script(request):
        texts = [message.text for message in request.messages]
        texts += [result_text(call) for m in request.messages for call in m.tool_calls]
        assert sum(map(count_tokens, texts)) < window * 0.8
        assert request.messages[0].role == "user"
        assert any(message.id == chat[-1].id for message in request.messages)
        return [Call("read")] * dice.randint(1, 3) if dice.random() < 0.6 else "Fine."

    compaction = Summarize(ScriptedModel(lambda _: "summary" * 900)) if seed % 2 else None
    agent = Agent(ScriptedModel(script), tools=[read], context_window=window, compaction=compaction)
    for _ in range(15):
        chat.append(Message.user(text()))
        result, _ = await play(agent, chat)
        assert result.error is None
        chat.append(result.message)
