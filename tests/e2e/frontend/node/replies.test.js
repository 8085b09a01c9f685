import { questionOf } from "manywire";
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { describe, it } from "node:test";
import { enter, pair, settle } from "./rooms.js";
import { callsOf, connect, textOf, until, withApprovals } from "./support.js";

describe("what a user brings", { concurrency: true }, () => {
  it("has a body in each request, and the nearest wins", withApprovals, async (t) => {
    let count = 0;
    const link = connect(t, { body: async () => ({ mark: ` #${++count}`, id: "the app's" }) });
    const ann = await enter(t, undefined, {}, link);
    const heard = () => textOf(ann.chat.lastMessage);
    await ann.chat.sendMessage({ text: "a" });
    await ann.chat.regenerate();
    assert.equal(heard(), "Heard a, message 1 #2");
    ann.room.options.body = { mark: " room" };
    await ann.chat.regenerate();
    assert.equal(heard(), "Heard a, message 1 room");
    await ann.chat.regenerate({ body: { mark: " own" } });
    assert.equal(heard(), "Heard a, message 1 own");

    await ann.chat.sendMessage({ text: "refund" });
    ann.room.options.body = () => ({ mark: " later" });
    await ann.room.actions.decide({ id: callsOf(ann.chat)[0].approval.id, approved: true });
    await settle("completed", ann);
    assert.equal(callsOf(ann.chat)[0].output, "250 back later");

    await ann.chat.sendMessage({ text: "b" }, { body: { fail: true } });
    await settle("failed", ann);
    assert.equal(ann.chat.lastMessage.metadata.errorCode, "other");
    ann.room.options.body = { fail: false, mark: " again" };
    await ann.room.continue();
    assert.match(heard(), / again$/);
  });

  it("gives a post the same body, for the server's hook", async (t) => {
    const { room } = await enter(t, undefined, {}, connect(t, { body: () => ({ banned: true }) }));
    await assert.rejects(room.actions.post("a"), { code: "forbidden" });
    room.options.body = { banned: false };
    assert.equal(textOf(await room.actions.post("b")), "b");
    await assert.rejects(room.actions.post("c", { body: { banned: true } }), { code: "forbidden" });
  });

  it("approves a call with another input", withApprovals, async (t) => {
    const [ann, bo] = await pair(t);
    await ann.chat.sendMessage({ text: "refund" });
    await settle("paused", ann, bo);
    const [{ approval, toolCallId }] = callsOf(bo.chat);
    assert.deepEqual(bo.chat.lastMessage.metadata.editable, [toolCallId]);
    await bo.room.actions.decide({ id: approval.id, approved: true, input: { euros: 100 } });
    await settle("completed", ann, bo);
    const [{ input, output }] = callsOf(ann.chat);
    assert.deepEqual([input, output], [{ euros: 100 }, "100 back"]);
  });

  it("answers a tool's question, or declines", async (t) => {
    const ann = await enter(t);
    const ask = async () => {
      await ann.chat.sendMessage({ text: "order" });
      await settle("paused", ann);
      return ann.chat.lastMessage.parts.map(questionOf).find(Boolean);
    };
    const { toolCallId, ...asked } = await ask();
    assert.deepEqual(asked, { question: "Which size?", responseSchema: { type: "integer" } });
    await ann.room.actions.answer(toolCallId, 38);
    await settle("completed", ann);
    assert.equal(callsOf(ann.chat)[0].output, "size 38");
    await ann.room.actions.decline((await ask()).toolCallId);
    await settle("completed", ann);
    assert.match(callsOf(ann.chat)[0].errorText, /The user declined/);
  });

  it("answers the question of a call that it approved", withApprovals, async (t) => {
    const ann = await enter(t);
    await ann.chat.sendMessage({ text: "order approved" });
    await ann.room.actions.decide({ id: callsOf(ann.chat)[0].approval.id, approved: true });
    await until(() => callsOf(ann.chat).some(questionOf));
    await settle("paused", ann);
    await ann.room.actions.answer(callsOf(ann.chat).find(questionOf).toolCallId, 38);
    await settle("completed", ann);
    assert.equal(callsOf(ann.chat)[0].output, "size 38");
  });

  it("edits a sub-agent's call", withApprovals, async (t) => {
    const ann = await enter(t);
    await ann.chat.sendMessage({ text: "refund delegated" });
    await settle("paused", ann);
    const { approval, toolCallId } = callsOf(ann.chat).at(-1);
    assert.deepEqual(ann.chat.lastMessage.metadata.editable, [toolCallId]);
    await ann.room.actions.decide({ id: approval.id, approved: true, input: { euros: 1 } });
    await settle("completed", ann);
    assert.equal(callsOf(ann.chat).at(-1).output, "1 back");
  });

  it("uploads a file with progress, or cancels it", async (t) => {
    const { room, wire } = await enter(t);
    const [bytes, fractions] = [randomBytes(3_000_000), []];
    const file = new File([bytes], "größe 100%.bin");
    const part = await room.actions.upload(file, { onProgress: (share) => fractions.push(share) });
    assert.deepEqual([fractions[0], fractions.at(-1)], [0, 1]);
    const back = await room.actions.download(part);
    assert.ok(back.name === file.name && bytes.equals(await back.bytes()));

    wire.goDown();
    await until(() => room.state.connection === "offline");
    const signal = AbortSignal.timeout(50);
    await assert.rejects(room.actions.upload(file, { signal }), { name: "TimeoutError" });
  });
});
