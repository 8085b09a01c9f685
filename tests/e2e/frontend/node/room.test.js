import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { enter, hold, pair, settle } from "./rooms.js";
import { callsOf, connect, release, textOf, textsOf, until, withApprovals } from "./support.js";

describe("a room", { concurrency: true }, () => {
  it("lists who comes and goes", async (t) => {
    const [ann, bo] = await pair(t);
    const names = ({ room }) => room.state.members.map(({ name }) => name).join();
    await until(() => names(ann) === "Ann,Bo" && names(bo) === "Ann,Bo");
    assert.equal(bo.room.state.self, ann.room.state.members[1].connection);
    bo.leave();
    await until(() => names(ann) === "Ann");
  });

  it("shows everyone the same messages, and data once", async (t) => {
    const data = [];
    const [ann, bo] = await pair(t, { onData: ({ type }) => data.push(type) });
    await ann.chat.sendMessage({ text: "rich" });
    await settle("completed", ann, bo);
    release(bo);
    await bo.chat.sendMessage({ text: "status" });
    await until(() => textOf(ann.chat.lastMessage) === "read");
    await settle("completed", ann, bo, await enter(t, ann.id));
    assert.deepEqual(data, ["data-task", "data-note", "data-task", "data-agent-state"]);
  });

  it("shows an edit to everyone", async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "a" });
    await ann.chat.sendMessage({ text: "b" });
    await ann.chat.sendMessage({ text: "c", messageId: ann.chat.messages[0].id });
    await until(() => textsOf(bo.chat).join() === "c,Heard c, message 1");
    await settle("completed", ann, bo);
  });

  it("lets a latecomer stop the answer for all", async (t) => {
    const ann = await enter(t);
    await hold(ann);
    const bo = await enter(t, ann.id);
    await until(() => bo.room.state.activity === "streaming");
    await bo.room.stop();
    await settle("stopped", ann, bo);
  });

  it("goes on when the asker leaves, even at once", async (t) => {
    const [ann, bo] = await pair(t);
    ann.room.options.onUnsent = () => assert.fail("The message did arrive.");
    void ann.chat.sendMessage({ text: "hold" });
    ann.leave();
    await until(() => textOf(bo.chat.lastMessage) === "one two ");
    release(ann);
    await settle("completed", bo);
  });

  it("takes a second message while the first is being answered", async (t) => {
    const [ann, bo] = await pair(t);
    await hold(ann, bo);
    await ann.chat.sendMessage({ text: "b" });
    await settle("completed", ann, bo);
    assert.deepEqual(textsOf(ann.chat), ["hold", "one two ", "b", "Heard b, message 3"]);
  });

  it("catches up after being offline, and sends what was typed meanwhile", async (t) => {
    const [ann, bo] = await pair(t);
    await hold(ann, bo);
    bo.wire.goDown();
    await until(() => bo.room.state.connection === "offline");
    release(ann);
    await settle("completed", ann);
    void bo.chat.sendMessage({ text: "b" });
    bo.wire.isDown = false;
    await until(() => [ann, bo].every(({ chat }) => textsOf(chat)[1] === "one two three four"));
    await until(() => ann.chat.messages.length === 4);
    await settle("completed", ann, bo);
  });

  it("makes up for its own stream after that has given up", async (t) => {
    const ann = await enter(t, undefined, {}, connect(t, { timeout: 1 }));
    await hold(ann);
    ann.wire.goDown();
    await until(() => ann.chat.error);
    release(ann);
    ann.wire.isDown = false;
    await settle("completed", ann);
    assert.ifError(ann.chat.error);
  });

  it("runs a client tool only in the tab that asked", async (t) => {
    const [ann, bo] = await pair(t);
    void ann.chat.sendMessage({ text: "locate" });
    await settle("completed", ann, bo);
    assert.deepEqual([ann.calls.length, bo.calls.length, bo.wire.frames("send").length], [1, 0, 0]);
  });

  it("runs a client tool that was called while the asker was in another chat", async (t) => {
    const [ann, bo] = await pair(t);
    void ann.chat.sendMessage({ text: "locate later" });
    await until(() => ann.chat.messages.length === 2);
    ann.leave();
    release(ann);
    await settle("paused", bo);
    const back = await enter(t, ann.id, {}, ann);
    await settle("completed", back, bo);
    assert.deepEqual([ann.calls.length, back.calls.length, bo.calls.length], [0, 1, 0]);
    assert.equal(ann.wire.frames("send").length, 2);
  });

  it("leaves a client tool that was cut off waiting, until the user goes on", async (t) => {
    const ann = await enter(t, undefined, { onToolCall() {} });
    await ann.chat.sendMessage({ text: "locate" });
    ann.leave();
    const back = await enter(t, ann.id, {}, ann);
    await settle("paused", back);
    await back.chat.sendMessage({ text: "b" });
    await until(() => back.chat.messages[1].parts.some(({ state }) => state === "output-error"));
    assert.equal(back.calls.length, 0);
  });

  it("stores each decision when it is made", withApprovals, async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "wipe /a /b /c" });
    await settle("paused", ann, bo);
    const [first, second, third] = callsOf(bo.chat).map(({ approval }) => approval.id);
    const decided = ({ chat }) => callsOf(chat).filter(({ approval }) => "approved" in approval);
    await bo.chat.addToolApprovalResponse({ id: first, approved: true });
    await until(() => decided(ann).length === 1);
    await ann.chat.addToolApprovalResponse({ id: second, approved: false });
    await until(() => decided(bo).length === 2);
    await settle("paused", ann, bo);

    const reloaded = await enter(t, ann.id);
    assert.equal(decided(reloaded).length, 2);
    await reloaded.chat.addToolApprovalResponse({ id: third, approved: true });
    await settle("completed", ann, bo, reloaded);
    const states = callsOf(bo.chat).map(({ state }) => state);
    assert.deepEqual(states, ["output-available", "output-denied", "output-available"]);
    assert.deepEqual([ann.wire.frames("send").length, bo.wire.frames("send").length], [2, 1]);
    assert.ifError(ann.chat.error ?? bo.chat.error);
  });

  const withEarlierReplies = {
    skip: process.env.RELEASE === "ai60" && "ai 6.0.0 takes replies to the last message only",
  };
  it("answers a pause that its own queued message waits behind", withEarlierReplies, async (t) => {
    const ann = await enter(t, undefined, { whenBusy: "queue" });
    void ann.chat.sendMessage({ text: "locate later" });
    await until(() => ann.chat.messages.length === 2);
    void ann.chat.sendMessage({ text: "b" });
    await until(() => ann.wire.frames("send").length === 2);
    await ann.transport.history(ann.id);
    release(ann);
    await until(() => textOf(ann.chat.lastMessage) === "Heard b, message 3");
    await settle("completed", ann);
    assert.deepEqual([textsOf(ann.chat)[1], ann.calls.length], ["On it 🙂All done.", 1]);
  });

  it("keeps its error until someone tries again", async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "fail" });
    await settle("failed", ann, bo);
    assert.ok(ann.chat.error);
    await bo.chat.sendMessage({ text: "b" });
    await settle("completed", ann, bo);
    assert.ifError(ann.chat.error);
  });

  it("says why it is refused", async (t) => {
    const stranger = await enter(t, undefined, {}, connect(t, { headers: {} }));
    assert.equal(stranger.room.state.refusal.status, 401);
    const ann = await enter(t);
    await ann.chat.sendMessage({ text: "a" });
    await ann.transport.delete(ann.id);
    await until(() => ann.room.state.refusal?.code === "deleted");
  });
});
