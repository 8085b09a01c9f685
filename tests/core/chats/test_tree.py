"""Random edits, regenerations, switches, posts and stale sends, against a tree kept in the test."""

import json
import random

import attrs
import pytest

from manywire.core import ModelError, User
from support.puppets import eventually
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
ANN = User("ann")
REGENERATE = {"trigger": "regenerate-message"}


@attrs.define(eq=False)
class Node:
    id: str = ""
    text: str = ""
    role: str = "user"
    parent: "Node | None" = None
    children: list = attrs.Factory(list)
    shown: "Node | None" = None

    def add(self, message_id, text, role="user"):
        self.children.append(child := Node(message_id, text, role, self))
        self.shown = child
        return child

    def ancestry(self):
        return [*self.parent.ancestry(), self] if self.parent else []

    def path(self):
        return [self.shown, *self.shown.path()] if self.shown else []

    def summary(self):
        versions = self.parent.children
        version = {"index": versions.index(self), "count": len(versions)}
        return self.id, self.text, version if len(versions) > 1 else None

    def wire(self):
        return user(self.text, self.id) | {"role": self.role}


def summaries(messages):
    messages = [json.loads(m) if isinstance(m, bytes) else m for m in messages]
    return [(m["id"], text_of(m), m["metadata"].get("version")) for m in messages]


class Screen:
    """A member that keeps only what it is told of history."""

    def __init__(self):
        self.messages, self.has_earlier = [], False

    def show_history(self, start, bodies, has_earlier):
        self.messages[start:], self.has_earlier = summaries(bodies), has_earlier

    def write(self, *_):
        pass

    write_transient = show_presence = refuse = write


class Player:
    def __init__(self, seed):
        self.random, self.root, self.everything = random.Random(seed), Node(), []
        self.prompt, self.count = None, 0

    async def handler(self, ctx):
        self.prompt = [message.text for message in ctx.messages]
        if ctx.body.get("fails"):
            raise ModelError("The model is down.")
        ctx.write_text(f"answer {self.count}")

    def pick(self, role=None):
        return self.random.choice([n for n in self.root.path() if role in (None, n.role)])

    async def answered(self, ann, question, *messages, **fields):
        chunks = await ann.ask("c", *messages, **fields)
        assert self.prompt == [node.text for node in question.ancestry()]
        answer = question.add(chunks[0]["messageId"], text_of(chunks), "assistant")
        self.everything.append(answer)

    async def send(self, ann):
        question = [self.root, *self.root.path()][-1].add(f"u{self.count}", f"text {self.count}")
        await self.answered(ann, question, question.wire())

    async def post(self, ann):
        message = await ann.runtime.chats.post("c", f"post {self.count}", user=ANN)
        self.root.path()[-1].add(message.id, message.text)

    async def edit(self, ann):
        old = self.pick("user")
        new = old.parent.add(self.random.choice([old.id, f"e{self.count}"]), f"edit {self.count}")
        await self.answered(ann, new, new.wire(), messageId=old.id)

    async def regenerate(self, ann):
        question = self.pick("assistant").parent
        await self.answered(ann, question, question.wire(), **REGENERATE)

    async def fail(self, ann):
        question = self.pick("assistant").parent
        chunks = await ann.ask("c", question.wire(), fails=True, **REGENERATE)
        assert chunks[-1]["type"] == "error"

    async def select(self, ann):
        node, chats = self.pick(), ann.runtime.chats
        versions = node.parent.children
        assert summaries(await chats.versions("c", node.id, ANN)) == [n.summary() for n in versions]
        node.parent.shown = self.random.choice(versions)
        await chats.select("c", node.id, versions.index(node.parent.shown), ANN)

    async def send_from_stale_tab(self, ann):
        if hidden := [node for node in self.everything if node not in self.root.path()]:
            last = self.random.choice(hidden)
            for node in last.ancestry():
                node.parent.shown = node
            question = last.add(f"s{self.count}", f"stale {self.count}")
            await self.answered(ann, question, *(node.wire() for node in question.ancestry()))


@pytest.mark.parametrize("seed", [1, 2])
async def test_history_versions_pages_and_members_follow_the_tree(any_store, seed):
    player, whole, recent = Player(seed), Screen(), Screen()
    moves = [*[player.send] * 3, *[player.select] * 3, player.post, player.edit]
    moves += [player.regenerate, player.fail, player.send_from_stale_tab]

    def members_agree():
        earlier = len(expected) - len(recent.messages)
        is_recent_right = (recent.messages, recent.has_earlier) == (expected[earlier:], earlier > 0)
        return whole.messages == expected and recent.messages and is_recent_right

    async with live(player.handler, store=any_store) as ann:
        chats = ann.runtime.chats
        await player.send(ann)
        async with chats.join("c", ANN, whole), chats.join("c", ANN, recent, limit=3):
            for player.count in range(1, 80):
                await player.random.choice(moves)(ann)
                expected = [node.summary() for node in player.root.path()]
                assert summaries(await ann.history("c")) == expected
                end = player.random.randrange(len(expected))
                page = await chats.history("c", ANN, limit=3, before=expected[end][0])
                assert summaries(page) == expected[:end][-3:]
                await eventually(members_agree)
