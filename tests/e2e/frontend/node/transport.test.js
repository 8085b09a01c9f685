import * as ai from "ai";
import { isReadyToContinue, ManywireTransport, webSocket } from "manywire";
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { callsOf, Chat, connect, essence, outcomeOf, release, server } from "./support.js";
import { textOf, textsOf, until, withApprovals } from "./support.js";

function open(test, init, options) {
  const { wire, transport } = connect(test, options);
  const chat = new Chat({ transport, sendAutomaticallyWhen: isReadyToContinue, ...init });
  return { wire, transport, chat };
}

/** Starts an answer and waits until it stands at its gate. */
async function hold(chat) {
  const done = chat.sendMessage({ text: "hold" });
  await until(() => textOf(chat.lastMessage) === "one two ");
  return { done };
}

async function assertStored({ chat, transport }) {
  assert.ifError(chat.error);
  assert.deepEqual(essence(chat.messages), essence(await transport.history(chat.id)));
}

/** Runs `locate` calls, and keeps their ids. */
function locator(getChat) {
  const calls = [];
  const onToolCall = ({ toolCall: { toolCallId } }) => {
    calls.push(toolCallId);
    void getChat().addToolOutput({ tool: "locate", toolCallId, output: "Lyon" });
  };
  return { calls, onToolCall };
}

describe("sending", { concurrency: true }, () => {
  it("sends only the new message, with the extra body", async (t) => {
    const { chat, wire } = open(t);
    await chat.sendMessage({ text: "a" });
    await chat.sendMessage({ text: "b" }, { body: { mark: "!" } });
    assert.equal(textOf(chat.lastMessage), "Heard b, message 3!");
    assert.deepEqual(wire.frames("send").map(textsOf), [["a"], ["b"]]);
  });

  it("edits and regenerates", async (t) => {
    const tab = open(t);
    const { chat } = tab;
    await chat.sendMessage({ text: "a" });
    await chat.sendMessage({ text: "b" });
    await chat.regenerate({ messageId: chat.messages[1].id });
    await assertStored(tab);
    await chat.sendMessage({ text: "c", messageId: chat.messages[0].id });
    await chat.regenerate();
    assert.deepEqual(textsOf(chat), ["c", "Heard c, message 1"]);
    await assertStored(tab);
  });

  it("gives up on an unreachable server, and sends that message with the next", async (t) => {
    const { chat, wire } = open(t, {}, { timeout: 1 });
    wire.goDown();
    await chat.sendMessage({ text: "a" });
    assert.equal(chat.error.code, "disconnected");
    wire.isDown = false;
    await chat.sendMessage({ text: "b" });
    assert.deepEqual(textsOf(chat), ["a", "b", "Heard b, message 2"]);
  });

  it("does not let a refused message sink the next", async (t) => {
    const { chat } = open(t);
    await chat.sendMessage({ parts: [{ type: "text", text: 5 }] });
    assert.equal(chat.error.status, 400);
    await chat.sendMessage({ text: "b" });
    assert.equal(textOf(chat.lastMessage), "Heard b, message 1");
  });

  it("reports a wrong token at once, and asks for the headers again", async (t) => {
    let token = "wrong";
    const headers = async () => new Headers({ authorization: `Bearer ${token}` });
    const { chat, wire } = open(t, {}, { headers });
    await chat.sendMessage({ text: "a" });
    assert.equal(chat.error.code, "unauthenticated");
    assert.equal(wire.frames("send").length, 1);
    token = server.token;
    await chat.regenerate();
    assert.deepEqual(textsOf(chat), ["a", "Heard a, message 1"]);
  });

  it("reports a failed run", async (t) => {
    const { chat } = open(t);
    await chat.sendMessage({ text: "fail" });
    assert.equal(chat.error.message, chat.lastMessage.metadata.errorText);
  });

  it("says what a message is to do on a busy chat", async (t) => {
    const first = open(t).chat;
    const { done } = await hold(first);
    const { chat } = open(t, { id: first.id }, { whenBusy: "refuse" });
    await chat.sendMessage({ text: "a" });
    assert.equal(chat.error.status, 409);
    await chat.sendMessage({ text: "b" }, { body: { whenBusy: "interrupt" } });
    await done;
    assert.deepEqual([outcomeOf(first), outcomeOf(chat)], ["stopped", "completed"]);
  });

  it("sends each decision once, when it is made", withApprovals, async (t) => {
    const { chat, transport, wire } = open(t);
    await chat.sendMessage({ text: "wipe /a /b" });
    const [first, second] = callsOf(chat).map(({ approval }) => approval.id);
    await chat.addToolApprovalResponse({ id: first, approved: true });
    await until(() => wire.frames("send").length === 2 && chat.status === "ready");

    const reloaded = open(t, { id: chat.id, messages: await transport.history(chat.id) });
    assert.equal(callsOf(reloaded.chat)[0].state, "approval-responded");
    await reloaded.chat.addToolApprovalResponse({ id: second, approved: true });
    await until(() => outcomeOf(reloaded.chat) === "completed");
    await assertStored(reloaded);
    assert.ifError(chat.error);
    assert.equal(wire.frames("send").length, 2);
  });

  it("lists and deletes chats", async (t) => {
    const { chat, transport } = open(t);
    const isListed = async () => (await transport.list()).chats.some(({ id }) => id === chat.id);
    await chat.sendMessage({ text: "a" });
    assert.ok(await isListed());
    await transport.delete(chat.id);
    assert.ok(!(await isListed()));
  });
});

describe("a lost link", { concurrency: true }, () => {
  it("changes nothing, after whichever chunk it is lost, and again in the replay", async (t) => {
    const whole = open(t);
    let count = 0;
    whole.wire.cutAt = ({ type }) => void (count += type === "chunk");
    await whole.chat.sendMessage({ text: "rich" });
    assert.ok(count > 30);
    const cuts = Array.from({ length: count }, async (_, cut) => {
      const notes = [];
      const tab = open(t, { onData: ({ type }) => type === "data-note" && notes.push(type) });
      tab.wire.cutAfter(cut, cut % 16);
      await tab.chat.sendMessage({ text: "rich" });
      await assertStored(tab);
      assert.equal(textOf(tab.chat.lastMessage), "On it 🙂All done.");
      assert.equal(notes.length, 1);
    });
    await Promise.all(cuts);
  });

  it("is replaced for new requests as soon as its server turns one away", async (t) => {
    const links = [];
    const channel = (events) => {
      const link = { ...webSocket(`${server.url}api/chat`)(events), isOpen: true };
      links.push(link);
      return {
        close: () => ((link.isOpen = false), link.close()),
        send(text) {
          const { requestId } = JSON.parse(text);
          const refusal = { type: "error", requestId, code: "unavailable", status: 503 };
          if (link.isClosing) queueMicrotask(() => events.message(JSON.stringify(refusal)));
          else link.send(text);
        },
      };
    };
    const headers = { Authorization: `Bearer ${server.token}` };
    const transport = new ManywireTransport(channel, { headers });
    t.after(() => transport.disconnect());
    const [first, second] = [new Chat({ transport }), new Chat({ transport })];
    const { done } = await hold(first);
    links[0].isClosing = true;
    await second.sendMessage({ text: "a" });
    assert.equal(textOf(second.lastMessage), "Heard a, message 1");
    const openLinks = () => links.map(({ isOpen }) => isOpen);
    assert.deepEqual(openLinks(), [true, true]);
    release(first);
    await done;
    assert.equal(textOf(first.lastMessage), "one two three four");
    await until(() => openLinks().join() === "false,true");
  });

  it("is noticed when it only goes silent", async (t) => {
    const { chat, wire } = open(t, {}, { heartbeat: 500 });
    await hold(chat);
    wire.isSilent = true;
    release(chat);
    await until(() => chat.status === "ready");
    assert.deepEqual(textsOf(chat), ["hold", "one two three four"]);
  });

  it("is made up from history once the run cannot be resumed", async (t) => {
    const cuts = [3, 9, 14, 20, 26].map(async (cut) => {
      const tab = open(t);
      const { chat, wire } = tab;
      const other = open(t, { id: chat.id });
      let seen = 0;
      wire.cutAt = () => (wire.isDown = seen++ === cut);
      const done = chat.sendMessage({ text: "rich" });
      await until(async () => (await other.transport.history(chat.id)).length === 2);
      await other.chat.sendMessage({ text: "later" });
      wire.isDown = false;
      await done;
      assert.ifError(chat.error);
      const stored = await other.transport.history(chat.id);
      assert.deepEqual(essence(chat.messages), essence(stored.slice(0, 2)));
    });
    await Promise.all(cuts);
  });

  it("does not repeat a regeneration that has ended meanwhile", async (t) => {
    const [ann, other] = [open(t), open(t)];
    await ann.chat.sendMessage({ text: "a" });
    ann.wire.cutAt = ({ type }) => type === "chunk" && (ann.wire.isDown = true);
    const done = ann.chat.regenerate();
    const versions = async () => (await other.transport.history(ann.chat.id))[1]?.metadata.version;
    await until(async () => ann.wire.isDown && (await versions()));
    ann.wire.cutAt = () => false;
    ann.wire.isDown = false;
    await done;
    await assertStored(ann);
    assert.deepEqual(await versions(), { index: 1, count: 2 });
  });

  it("says so if the answer was replaced meanwhile", async (t) => {
    const { chat, wire } = open(t);
    const { done } = await hold(chat);
    wire.goDown();
    const other = open(t, { id: chat.id, messages: chat.messages }).chat;
    await other.sendMessage({ text: "edited", messageId: chat.messages[0].id });
    wire.isDown = false;
    await done;
    assert.equal(chat.error.code, "diverged");
    assert.deepEqual(textsOf(chat), ["hold", "one two "]);
  });

  for (const cut of [0, 1, 3]) {
    it(`runs an approved tool once, if lost after ${cut} chunks`, withApprovals, async (t) => {
      const tab = open(t);
      const { chat, wire } = tab;
      await chat.sendMessage({ text: "wipe /a" });
      wire.cutAfter(cut);
      await chat.addToolApprovalResponse({ id: callsOf(chat)[0].approval.id, approved: true });
      await until(() => chat.error || (outcomeOf(chat) === "completed" && chat.status === "ready"));
      await assertStored(tab);
      assert.equal(chat.lastMessage.parts.filter(({ type }) => type === "data-wiped").length, 1);
    });
  }
});

describe("leaving and stopping", { concurrency: true }, () => {
  it("leaves the run going when the chat is left", async (t) => {
    const { chat, transport } = open(t);
    const { done } = await hold(chat);
    await chat.stop();
    await done;
    const messages = await transport.history(chat.id);
    const back = new Chat({ id: chat.id, transport, messages });
    const resumed = back.resumeStream();
    await until(() => back.messages.length === 2);
    release(chat);
    await resumed;
    assert.deepEqual(textsOf(back), ["hold", "one two three four"]);
  });

  it("does not replay an answer that the history held", async (t) => {
    const first = open(t).chat;
    await first.sendMessage({ text: "a" });
    const { chat, transport } = open(t, { id: first.id });
    chat.messages = await transport.history(chat.id);
    await chat.resumeStream();
    assert.deepEqual(textsOf(chat), ["a", "Heard a, message 1"]);
  });

  it("stops the run on request", async (t) => {
    const tab = open(t);
    const { done } = await hold(tab.chat);
    assert.equal(await tab.transport.stop(tab.chat.id), true);
    await done;
    assert.equal(outcomeOf(tab.chat), "stopped");
    await assertStored(tab);
    assert.equal(await tab.transport.stop(tab.chat.id), false);
  });

  it("stops a run whose send is still on its way", async (t) => {
    const { chat, transport, wire } = open(t);
    wire.goDown();
    const done = chat.sendMessage({ text: "hold" });
    await until(() => chat.status === "submitted");
    wire.isDown = false;
    assert.equal(await transport.stop(chat.id), true);
    await done;
    assert.equal(outcomeOf(chat), "stopped");
  });
});

describe("a client tool", { concurrency: true }, () => {
  it("runs once though its call is replayed", async (t) => {
    const { calls, onToolCall } = locator(() => tab.chat);
    const tab = open(t, { onToolCall });
    tab.wire.cutAt = () => calls.length === 1 && tab.wire.frames("resume").length === 0;
    void tab.chat.sendMessage({ text: "locate" });
    await until(() => outcomeOf(tab.chat) === "completed" && tab.chat.status === "ready");
    await assertStored(tab);
    assert.equal(calls.length, 1);
  });

  it("runs in the tab that asked, which left and came back, and in no other", async (t) => {
    const { chat, transport } = open(t);
    void chat.sendMessage({ text: "locate later" });
    await until(() => chat.messages.length === 2);
    await chat.stop();
    const resumed = { id: chat.id, messages: chat.messages.slice(0, 1) };
    const watching = locator(() => spectator);
    const spectator = open(t, { ...resumed, ...watching }).chat;
    release(chat);
    await spectator.resumeStream();
    assert.equal(callsOf(spectator)[0].state, "input-available");

    const asking = locator(() => back);
    const sendAutomaticallyWhen = ai.lastAssistantMessageIsCompleteWithToolCalls;
    const back = new Chat({ ...resumed, ...asking, transport, sendAutomaticallyWhen });
    void back.resumeStream();
    await until(() => outcomeOf(back) === "completed");
    assert.deepEqual([asking.calls.length, watching.calls.length], [1, 0]);
  });

  it("leaves an approval in a replay free to be decided", withApprovals, async (t) => {
    const first = open(t).chat;
    await first.sendMessage({ text: "wipe /a" });
    const { chat } = open(t, {
      id: first.id,
      messages: first.messages.slice(0, 1),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    });
    await chat.resumeStream();
    assert.deepEqual(callsOf(chat)[0].input, { path: "/a" });
    await chat.addToolApprovalResponse({ id: callsOf(chat)[0].approval.id, approved: true });
    await until(() => outcomeOf(chat) === "completed");
    assert.equal(callsOf(chat)[0].output, "wiped");
  });
});
