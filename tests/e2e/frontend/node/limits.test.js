// Against a server that queues every send and takes only small ones.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, it } from "node:test";
import { enter, hold, pair, settle } from "./rooms.js";
import { connect, release, textsOf, until } from "./support.js";

describe("limits", { concurrency: true }, () => {
  it("shows the other answer live while a send waits its turn", async (t) => {
    const [ann, bo] = await pair(t);
    await hold(ann, bo);
    const done = bo.chat.sendMessage({ text: "b" });
    const cy = await enter(t, ann.id);
    await until(() => bo.room.state.members.length === 3);
    assert.deepEqual(textsOf(bo.chat), ["hold", "one two ", "b"]);
    release(ann);
    await done;
    await until(() => [ann, bo, cy].every(({ chat }) => chat.messages.length === 4));
    await settle("completed", ann, bo, cy);
  });

  for (const size of [110_000, 2_000_000]) {
    it(`refuses a message of ${size} bytes once, and the room goes on`, async (t) => {
      const ann = await enter(t);
      await ann.chat.sendMessage({ text: "x".repeat(size) });
      assert.equal(ann.chat.error.code, "too-large");
      assert.match(ann.chat.error.message, /request_size/);
      await ann.chat.sendMessage({ text: "b" });
      await until(() => textsOf(ann.chat).join() === "b,Heard b, message 1");
      assert.equal(ann.room.state.connection, "online");
    });
  }

  it("catches up a reader that fell far behind", async (t) => {
    const { transport, wire } = connect(t);
    const messages = [{ id: "m", role: "user", parts: [{ type: "text", text: "flood" }] }];
    const request = { chatId: randomUUID(), trigger: "submit-message", messages };
    const stream = await transport.sendMessages(request);
    await until(() => wire.frames("detach").length > 0);
    const chunks = await Array.fromAsync(stream);
    assert.equal(chunks.map(({ delta }) => delta).join(""), "before after");
    assert.equal(chunks.at(-1).type, "finish");
  });
});
