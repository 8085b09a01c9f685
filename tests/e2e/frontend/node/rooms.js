import { Room } from "manywire";
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { Chat, connect, essence, outcomeOf, textOf, until } from "./support.js";

export async function enter(test, id = randomUUID(), options = {}, link = connect(test)) {
  const calls = [];
  const onToolCall = ({ toolCall: { toolName, toolCallId } }) => {
    if (toolName !== "locate") return;
    calls.push(toolCallId);
    void room.chat.addToolOutput({ tool: toolName, toolCallId, output: "Lyon" });
  };
  const { transport } = link;
  const room = new Room({ transport, id, onToolCall, ...options }, (init) => new Chat(init));
  const leave = room.join();
  test.after(leave);
  await until(() => room.state.connection !== "connecting");
  return { ...link, id, room, chat: room.chat, leave, calls };
}

export async function pair(test, options) {
  const ann = await enter(test, undefined, { name: "Ann" });
  return [ann, await enter(test, ann.id, { name: "Bo", ...options })];
}

/** Waits until every tab is idle with this outcome, and checks that each holds what is stored. */
export async function settle(outcome, ...tabs) {
  // After a restart, a tab's own stream may end before its room has rejoined.
  const isThere = ({ room: { state }, chat }) =>
    state.connection === "online" && state.activity === "idle" && outcomeOf(chat) === outcome;
  await until(() => tabs.every(isThere));
  const stored = essence(await tabs[0].transport.history(tabs[0].id));
  for (const { chat } of tabs) assert.deepEqual(essence(chat.messages), stored);
}

export async function hold(asker, ...others) {
  void asker.chat.sendMessage({ text: "hold" });
  await until(() =>
    [asker, ...others].every(({ chat }) => textOf(chat.lastMessage) === "one two "),
  );
}
