import { isReadyToContinue } from "manywire";
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { enter, pair, settle } from "./rooms.js";
import { callsOf, Chat, connect, essence, outcomeOf, release, server } from "./support.js";
import { textOf, until, withApprovals } from "./support.js";

const read = (name) => readFileSync(join(server.gates, name), "utf8");
const isStalled = ({ chat }) => textOf(chat.lastMessage) === "Paying.First try";
const ENDINGS = { same: "First try, and more.", shorter: "First" };

function alone(test, init) {
  const { transport } = connect(test);
  const chat = new Chat({ transport, sendAutomaticallyWhen: isReadyToContinue, ...init });
  return { transport, chat };
}

async function approve({ chat }) {
  await until(() => outcomeOf(chat) === "paused" && chat.status === "ready");
  await chat.addToolApprovalResponse({ id: callsOf(chat)[0].approval.id, approved: true });
}

async function assertStored({ transport, chat }) {
  assert.ifError(chat.error);
  assert.deepEqual(essence(chat.messages), essence(await transport.history(chat.id)));
}

/** Starts an answer in the first tab, and returns once every tab shows its stalled step. */
async function stall(kind, ...tabs) {
  const name = randomUUID();
  void tabs[0].chat.sendMessage({ text: `${kind} ${name}` });
  if (kind === "approve") await approve(tabs[0]);
  await until(() => tabs.every(isStalled));
  return name;
}

/** Each of these stalls an answer, and returns the check to make after the restart. */
async function withTransport(test, kind, init) {
  const heard = [];
  const onToolCall = ({ toolCall: { toolName: tool, toolCallId } }) => {
    if (tool !== "locate") return;
    heard.push("call");
    void tab.chat.addToolOutput({ tool, toolCallId, output: "Lyon" });
  };
  const tab = alone(test, { onToolCall, onError: (error) => heard.push(error), ...init });
  const name = await stall(kind, tab);
  return async () => {
    await until(() => ["ready", "error"].includes(tab.chat.status));
    await assertStored(tab);
    assert.equal(textOf(tab.chat.lastMessage), `Paying.${ENDINGS[kind] ?? "Second try."}`);
    assert.deepEqual(heard, kind === "locate" ? ["call"] : []);
    if (kind !== "locate") assert.equal(read(`${name}.paid`), "paid\n");
  };
}

async function inRoom(test, kind) {
  const heard = [];
  const ann = await enter(test, undefined, {
    onError: (error) => heard.push(error),
    onFinish: ({ message }) => heard.push(message.metadata.outcome),
  });
  const bo = await enter(test, ann.id);
  await stall(kind, ann, bo);
  return async () => {
    await settle("completed", ann, bo);
    assert.deepEqual(
      heard.filter((outcome) => outcome !== "paused"),
      ["completed"],
    );
    assert.equal(ann.calls.length + bo.calls.length, kind === "locate" ? 1 : 0);
  };
}

async function withQueuedMessage(test) {
  const ann = await enter(test, undefined, { whenBusy: "queue" });
  await stall("other", ann);
  const name = randomUUID();
  release({ id: `${name}.stalled` });
  void ann.chat.sendMessage({ text: `other ${name}` });
  await until(() => ann.wire.frames("send").length === 2);
  await ann.transport.history(ann.id);
  return async () => {
    await until(() => ann.chat.messages.length === 4);
    await settle("completed", ann);
    assert.equal(textOf(ann.chat.messages[1]), "Paying.Second try.");
    assert.equal(read(`${name}.paid`), "paid\n");
  };
}

async function withoutCondition(test) {
  const init = { sendAutomaticallyWhen: undefined };
  if (process.env.RELEASE === "ai7") return withTransport(test, "other", init);
  const tab = alone(test, init);
  await stall("other", tab);
  return async () => {
    await until(() => outcomeOf(tab.chat) === "restarted");
    assert.match(tab.chat.lastMessage.metadata.errorText, /Resume to go on/);
  };
}

for (const signal of ["SIGTERM", "SIGKILL"]) {
  it(`every client ends with what history holds after ${signal}`, async (t) => {
    const kinds = ["same", "shorter", "other", "reordered", "locate"];
    if (!withApprovals.skip) kinds.push("approve");
    const checks = await Promise.all([
      ...kinds.flatMap((kind) => [withTransport(t, kind), inRoom(t, kind)]),
      withQueuedMessage(t),
      withoutCondition(t),
    ]);

    // This one is away until the answer can be had from history alone.
    const away = connect(t);
    away.chat = new Chat({ transport: away.transport, sendAutomaticallyWhen: isReadyToContinue });
    await stall("other", away);
    away.wire.goDown();

    process.kill(Number(read("pid")), signal);
    await Promise.all(checks.map((check) => check()));

    const other = alone(t, { id: away.chat.id });
    await until(async () => (await other.transport.history(other.chat.id)).length === 2);
    void other.chat.sendMessage({ text: `other ${randomUUID()}` });
    await until(() => isStalled(other));
    away.wire.isDown = false;
    await until(() => outcomeOf(away.chat) === "completed" && away.chat.status === "ready");
    const stored = await other.transport.history(other.chat.id);
    assert.deepEqual(essence(away.chat.messages), essence(stored.slice(0, 2)));
    await other.transport.stop(other.chat.id);
  });
}

describe("continuing", { concurrency: true }, () => {
  it("goes on with a stopped answer, also if the link is lost", async (t) => {
    const { wire, transport } = connect(t);
    const chat = new Chat({ transport, sendAutomaticallyWhen: isReadyToContinue });
    const name = await stall("other", { chat });
    await transport.stop(chat.id);
    await until(() => chat.status === "ready");
    wire.cutAfter(0);
    await transport.continue(chat);
    await assertStored({ transport, chat });
    assert.equal(textOf(chat.lastMessage), "Paying.First trySecond try.");
    assert.equal(read(`${name}.paid`), "paid\n");
    await transport.continue(chat);
    assert.equal(chat.error.status, 409);
  });

  it("goes on from an approved call in a room, and clears the error", withApprovals, async (t) => {
    const [ann, bo] = await pair(t);
    const name = randomUUID();
    void ann.chat.sendMessage({ text: `fail ${name}` });
    await approve(ann);
    await settle("failed", ann, bo);
    assert.ok(ann.chat.error);
    await bo.room.continue();
    await settle("completed", ann, bo);
    assert.ifError(ann.chat.error);
    assert.equal(read(`${name}.paid`), "paid\n");
  });
});

describe("an agent's name", { concurrency: true }, () => {
  it("is among those that the transport lists", async (t) => {
    assert.deepEqual(await connect(t).transport.agents(), ["payer", "greeter"]);
  });

  it("is taken from the request, the room or the transport, in that order", async (t) => {
    const link = () => connect(t, { agent: "greeter" });
    const byTransport = await enter(t, undefined, {}, link());
    await byTransport.chat.sendMessage({ text: "Hi" });
    assert.equal(textOf(byTransport.chat.lastMessage), "Hello.");

    const { chat } = await enter(t, undefined, { agent: "nobody" }, link());
    await chat.sendMessage({ text: "Hi" });
    assert.match(chat.error.message, /no such agent/);
    await chat.sendMessage({ text: "Hi" }, { body: { agent: "greeter" } });
    assert.equal(textOf(chat.lastMessage), "Hello.");
  });
});
