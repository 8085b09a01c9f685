import { isReadyToContinue } from "manywire";
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, it } from "node:test";
import { enter, hold, pair } from "./rooms.js";
import { Chat, connect, essence, release, textOf, textsOf, until } from "./support.js";
import { withApprovals } from "./support.js";

const withEarlierReplies = {
  skip: process.env.RELEASE === "ai60" && "ai 6.0.0 extends the last message only",
};

const answerOf = (chat) => chat.messages.findLast(({ role }) => role === "assistant");
const approvalsOf = (chat) => answerOf(chat).parts.flatMap(({ approval }) => approval?.id ?? []);

/** Waits until every tab shows these texts and is idle, and checks them against what is stored. */
async function show(texts, ...tabs) {
  const isThere = ({ chat, room }) =>
    textsOf(chat).join() === texts.join() &&
    chat.status === "ready" &&
    (room?.state.activity ?? "idle") === "idle";
  await until(() => tabs.every(isThere)).catch(() => {
    for (const { chat } of tabs) assert.deepEqual([chat.error, textsOf(chat)], [undefined, texts]);
  });
  const stored = essence(await tabs[0].transport.history(tabs[0].chat.id));
  for (const { chat } of tabs) assert.deepEqual(essence(chat.messages), stored);
}

/** A chat on the transport alone, which is pushed nothing. */
async function alone(test, id = randomUUID(), init = {}) {
  const link = connect(test);
  const messages = await link.transport.history(id);
  const sendAutomaticallyWhen = isReadyToContinue;
  const chat = new Chat({ id, messages, transport: link.transport, sendAutomaticallyWhen, ...init });
  return { ...link, id, chat };
}

describe("posts in a room", { concurrency: true }, () => {
  it("come with their authors, also in the middle of a run", async (t) => {
    const [ann, bo] = await pair(t);
    await hold(ann, bo);
    const stored = await bo.room.actions.post("aside");
    assert.equal(stored.metadata.author.id, "local");
    await until(() => [ann, bo].every(({ chat }) => textsOf(chat).join() === "hold,aside,one two "));
    assert.deepEqual([ann.room.state.activity, bo.room.state.activity], ["streaming", "streaming"]);
    release(ann);
    await show(["hold", "one two three four", "aside"], ann, bo);
  });

  it("are made of sends that the server does not answer, and are sent once", async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "psst 1" });
    await show(["psst 1"], ann, bo);
    await bo.chat.sendMessage({ text: "psst 2" });
    await show(["psst 1", "psst 2"], ann, bo);
    await ann.chat.sendMessage({ text: "a" });
    await show(["psst 1", "psst 2", "a", "Heard a, message 3"], ann, bo);
    const sends = ann.wire.frames("send");
    assert.deepEqual(sends.map(textsOf), [["psst 1"], ["a"]]);
    assert.equal(sends[1].previousMessageId, ann.chat.messages[1].id);
  });

  it("leave the sender's own run and its client tool alone", async (t) => {
    const ann = await enter(t);
    void ann.chat.sendMessage({ text: "locate later" });
    await until(() => ann.chat.messages.length === 2);
    await ann.chat.sendMessage({ text: "psst" });
    release(ann);
    await show(["locate later", "On it 🙂All done.", "psst"], ann);
    assert.equal(ann.calls.length, 1);
  });

  it("do not stand in the way of approvals", withApprovals, async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "wipe /a /b" });
    await bo.room.actions.post("careful");
    await show(["wipe /a /b", "On it 🙂", "careful"], ann, bo);
    const [first, second] = approvalsOf(ann.chat);
    await ann.chat.addToolApprovalResponse({ id: first, approved: true });
    await until(() => answerOf(bo.chat).parts.some(({ approval }) => approval?.approved));
    await bo.chat.addToolApprovalResponse({ id: second, approved: false });
    await show(["wipe /a /b", "On it 🙂All done.", "careful"], ann, bo);
  });

  it("do not stand in the way of Continue", async (t) => {
    const [ann, bo] = await pair(t);
    await hold(ann, bo);
    await bo.room.stop();
    await bo.room.actions.post("go on");
    await show(["hold", "one two ", "go on"], ann, bo);
    release(ann);
    await ann.room.continue();
    await until(() => answerOf(bo.chat).metadata.outcome === "completed");
    await show(["hold", textOf(answerOf(bo.chat)), "go on"], ann, bo);
  });
});

describe("a room's history", { concurrency: true }, () => {
  it("switches versions for everyone", async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "a" });
    const messageId = ann.chat.messages[0].id;
    await ann.chat.sendMessage({ text: "b", messageId });
    await show(["b", "Heard b, message 1"], ann, bo);
    assert.deepEqual(bo.chat.messages[0].metadata.version, { index: 1, count: 2 });
    assert.deepEqual((await bo.room.actions.versions(messageId)).map(textOf), ["a", "b"]);
    await bo.room.actions.select(messageId, 0);
    await show(["a", "Heard a, message 1"], ann, bo);
  });

  it("comes back after a regeneration that fails with no output", async (t) => {
    const ann = await enter(t);
    for (const text of ["a", "b"]) await ann.chat.sendMessage({ text });
    const texts = ["a", "Heard a, message 1", "b", "Heard b, message 3"];
    await show(texts, ann);
    await ann.chat.regenerate({ messageId: ann.chat.messages[1].id, body: { fail: true } });
    assert.ok(ann.chat.error);
    await until(() => textsOf(ann.chat).join() === texts.join());
    await ann.chat.sendMessage({ text: "c" });
    assert.equal(textOf(ann.chat.lastMessage), "Heard c, message 5");
  });

  it("loads earlier pages, and keeps them over new messages and a lost link", async (t) => {
    const { id, transport } = await alone(t);
    for (const text of "012345") await transport.post(id, text);
    const { room, chat, wire } = await enter(t, id, { limit: 2 });
    const state = () => [textsOf(chat).join(""), room.state.hasEarlier];
    assert.deepEqual(state(), ["45", true]);
    await Promise.all([room.loadEarlier(), room.loadEarlier()]);
    assert.deepEqual(state(), ["2345", true]);
    await transport.post(id, "6");
    await until(() => state()[0] === "23456");
    wire.cut();
    await until(() => wire.frames("join").length === 2 && room.state.members.length > 0);
    assert.deepEqual(state(), ["23456", true]);
    await room.loadEarlier();
    assert.deepEqual(state(), ["0123456", false]);
  });
});

describe("the transport alone", { concurrency: true }, () => {
  it("adds no answer to a post, and does not send it again", async (t) => {
    const { chat, wire } = await alone(t);
    for (const text of ["psst 1", "psst 2", "a"]) await chat.sendMessage({ text });
    assert.deepEqual(textsOf(chat), ["psst 1", "psst 2", "a", "Heard a, message 3"]);
    assert.deepEqual(wire.frames("send").map(textsOf), [["psst 1"], ["psst 2"], ["a"]]);
  });

  it("is answered from the version that it shows", async (t) => {
    const stale = await alone(t);
    await stale.chat.sendMessage({ text: "a" });
    const other = await alone(t, stale.id);
    await other.chat.sendMessage({ text: "b", messageId: other.chat.messages[0].id });
    await stale.chat.sendMessage({ text: "c" });
    assert.deepEqual((await other.transport.history(stale.id)).map(textOf), textsOf(stale.chat));
  });

  const skip = withApprovals.skip || withEarlierReplies.skip;
  it("approves an answer that posts follow", { skip }, async (t) => {
    const { id, chat: asker } = await alone(t);
    for (const text of ["wipe /a", "psst"]) await asker.sendMessage({ text });
    const tab = await alone(t, id);
    await tab.chat.addToolApprovalResponse({ id: approvalsOf(tab.chat)[0], approved: true });
    await show(["wipe /a", "On it 🙂All done.", "psst"], tab);
  });

  it("continues an answer that posts follow", withEarlierReplies, async (t) => {
    const first = await alone(t);
    await hold(first);
    await first.transport.stop(first.id);
    await first.transport.post(first.id, "go on");
    const tab = await alone(t, first.id);
    release(tab);
    await tab.transport.continue(tab.chat);
    assert.equal(answerOf(tab.chat).metadata.outcome, "completed");
    await show(["hold", textOf(answerOf(tab.chat)), "go on"], tab);
  });

  it("searches, renames and rates", async (t) => {
    const { id, chat, transport } = await alone(t);
    const word = `w${id.slice(0, 8)}`;
    await chat.sendMessage({ text: word });
    await transport.rename(id, "Named");
    const { chats } = await transport.list({ q: word });
    assert.deepEqual(chats.map((one) => [one.id, one.title]), [[id, "Named"]]);
    assert.deepEqual((await transport.list({ q: word, metadata: { a: 1 } })).chats, []);
    assert.equal((await transport.describe(id)).live, false);
    await transport.rate(id, chat.lastMessage.id, "up", "Good");
    const [{ messageId, rating, comment }] = await transport.feedback(id);
    assert.deepEqual([messageId, rating, comment], [chat.lastMessage.id, "up", "Good"]);
  });
});
