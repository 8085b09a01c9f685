import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { describe, it } from "node:test";
import { enter, hold, pair, settle } from "./rooms.js";
import { Chat, connect, release, textOf, textsOf, until } from "./support.js";

const storageKey = "unsent:ann";

function storageOf(items = new Map()) {
  return {
    items,
    getItem: (key) => items.get(key) ?? null,
    setItem: (key, value) => void items.set(key, value),
    removeItem: (key) => void items.delete(key),
  };
}

const shown = (unsent) => unsent.map(({ message, status }) => `${textOf(message)} ${status}`);
const stored = async ({ transport, id }) => (await transport.history(id)).map(textOf);
const BOTH_ANSWERED = ["a", "Heard a, message 1", "b", "Heard b, message 3"];

async function typeOffline(tab, ...texts) {
  tab.wire.goDown();
  for (const text of texts) void tab.chat.sendMessage({ text });
  await until(() => tab.room.state.unsent.length === texts.length);
}

describe("unsent messages", { concurrency: true }, () => {
  it("show as waiting, and are each answered in order", async (t) => {
    const ann = await enter(t);
    const texts = Array.from({ length: 25 }, (_, n) => `m${n}`);
    await typeOffline(ann, ...texts);
    assert.deepEqual(shown(ann.room.state.unsent).slice(0, 2), ["m0 waiting", "m1 waiting"]);
    ann.wire.isDown = false;
    await until(() => ann.chat.messages.length === 50);
    await settle("completed", ann);
    const turns = texts.flatMap((text, n) => [text, `Heard ${text}, message ${2 * n + 1}`]);
    assert.deepEqual([textsOf(ann.chat), ann.room.state.unsent], [turns, []]);
  });

  it("outlast a switch of chats", async (t) => {
    const ann = await enter(t);
    await typeOffline(ann, "a", "b");
    ann.leave();
    const back = await enter(t, ann.id, {}, ann);
    assert.deepEqual(textsOf(back.chat), ["a", "b"]);
    back.leave();
    ann.wire.isDown = false;
    await until(async () => (await stored(ann)).length === 4);
    assert.deepEqual(await stored(ann), BOTH_ANSWERED);
  });

  it("outlast a reload, and go once though two tabs find them", async (t) => {
    const storage = storageOf();
    const ann = await enter(t, undefined, {}, connect(t, { storage, storageKey }));
    await typeOffline(ann, "a", "b");
    ann.transport.disconnect();
    const links = [connect(t, { storage, storageKey }), connect(t, { storage, storageKey })];
    assert.deepEqual(shown(links[0].transport.unsent), ["a waiting", "b waiting"]);
    const tabs = await Promise.all(links.map((link) => enter(t, ann.id, {}, link)));
    await until(() => storage.items.size === 0 && tabs[0].chat.messages.length === 4);
    await settle("completed", ...tabs);
    assert.deepEqual(textsOf(tabs[0].chat), BOTH_ANSWERED);
  });

  it("run a client tool in the tab that sent them after a reload", async (t) => {
    const storage = storageOf();
    const ann = await enter(t, undefined, {}, connect(t, { storage, storageKey }));
    await typeOffline(ann, "locate");
    ann.transport.disconnect();
    const back = await enter(t, ann.id, {}, connect(t, { storage, storageKey }));
    await settle("completed", back);
    assert.equal(back.calls.length, 1);
  });

  it("can be taken back", async (t) => {
    const ann = await enter(t);
    await typeOffline(ann, "a", "oops", "b");
    assert.equal(textOf(ann.room.actions.takeBack(ann.chat.messages[1].id)), "oops");
    await until(() => textsOf(ann.chat).join() === "a,b");
    ann.wire.isDown = false;
    await until(() => ann.chat.messages.length === 4);
    await settle("completed", ann);
    assert.deepEqual(textsOf(ann.chat), BOTH_ANSWERED);
  });

  it("come back with their files when refused, also after a reload", async (t) => {
    const [storage, returned] = [storageOf(), []];
    const onUnsent = (messages, error) => returned.push([messages[0].parts, error.status]);
    const file = { type: "file", mediaType: "image/png", url: "data:image/png;base64,@" };
    const parts = [file, { type: "text", text: "look" }];
    const ann = await enter(t, undefined, {}, connect(t, { storage, storageKey }));
    await ann.chat.sendMessage({ parts });
    await until(() => shown(ann.room.state.unsent).join() === "look failed");

    const back = await enter(t, ann.id, { onUnsent }, connect(t, { storage, storageKey }));
    await back.chat.sendMessage({ parts });
    await until(() => returned.length === 2 && back.chat.messages.length === 0);
    assert.deepEqual(returned, Array(2).fill([parts, 400]));
    assert.equal(storage.items.size, 0);
  });

  it("come back if they are an edit that is refused or that a reload cut off", async (t) => {
    const [storage, returned] = [storageOf(), []];
    const onUnsent = (messages) => returned.push(...messages.map(textOf));
    const ann = await enter(t, undefined, { onUnsent }, connect(t, { storage, storageKey }));
    await ann.chat.sendMessage({ text: "a" });
    const messageId = ann.chat.messages[0].id;
    await ann.chat.sendMessage({ text: "refused", messageId }, { body: { whenBusy: "never" } });
    await until(() => textsOf(ann.chat).join() === "a,Heard a, message 1");
    ann.wire.goDown();
    void ann.chat.sendMessage({ text: "cut off", messageId });
    await until(() => ann.room.state.unsent[0]?.isEdit);
    ann.transport.disconnect();
    const back = await enter(t, ann.id, { onUnsent }, connect(t, { storage, storageKey }));
    assert.deepEqual(returned, ["refused", "cut off"]);
    assert.deepEqual(await stored(back), ["a", "Heard a, message 1"]);
  });

  it("show as queued once the server has them", async (t) => {
    const [ann, bo] = await pair(t, { whenBusy: "queue" });
    await hold(ann, bo);
    void bo.chat.sendMessage({ text: "b" });
    await until(() => shown(bo.room.state.unsent).join() === "b queued");
    assert.equal(bo.transport.takeBack(bo.chat.lastMessage.id), undefined);
    release(ann);
    await until(() => bo.room.state.unsent.length === 0 && bo.chat.messages.length === 4);
  });

  it("are not stored under a key that all users would share", (t) => {
    assert.throws(() => connect(t, { storage: storageOf() }), /needs a storageKey/);
  });

  it("are sent though the storage is full or holds something else", async (t) => {
    const storage = storageOf(new Map([[storageKey, "[5]"]]));
    storage.setItem = () => assert.fail("full");
    const ann = await enter(t, undefined, {}, connect(t, { storage, storageKey }));
    await typeOffline(ann, "a");
    assert.equal(ann.room.state.unsent[0].isSaved, false);
    ann.wire.isDown = false;
    await settle("completed", ann);
  });
});

it("a message waits for longer than other requests do", async (t) => {
  const { transport, wire } = connect(t);
  const chat = new Chat({ transport });
  wire.goDown();
  const sent = chat.sendMessage({ text: "a" });
  const listed = assert.rejects(transport.describe(randomUUID()), { code: "disconnected" });
  const now = Date.now;
  // Each look at the clock finds it 70 s later.
  let skipped = 0;
  t.mock.method(Date, "now", () => now() + (skipped += 70_000));
  await listed;
  t.mock.restoreAll();
  wire.isDown = false;
  await sent;
  assert.deepEqual(textsOf(chat), ["a", "Heard a, message 1"]);
});
