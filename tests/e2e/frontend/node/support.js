import { AbstractChat } from "ai";
import { http, ManywireTransport, webSocket } from "manywire";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const server = JSON.parse(process.env.SERVER ?? "{}");
const open = process.env.WIRE === "http" ? http : webSocket;
export const withApprovals = { skip: process.env.RELEASE === "ai5" && "ai 5 has no approvals" };

/** The SDK's own chat, with its state in plain fields. */
export class Chat extends AbstractChat {
  constructor({ messages = [], id = randomUUID(), ...init }) {
    const state = {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      replaceMessage(index, message) {
        state.messages = state.messages.with(index, structuredClone(message));
      },
    };
    super({ ...init, id, state });
  }
}

/** A real link whose frames can be watched, lost and cut off. */
export class Wire {
  sent = [];
  isDown = false;
  isSilent = false;
  /** Return true to lose this frame, and the link with it. */
  cutAt = () => false;

  channel = (events) => {
    let isCut = false;
    const cut = (this.cut = () => {
      isCut = true;
      events.close();
    });
    const link = open(`${server.url}api/chat`)({
      close: events.close,
      message: (text) => {
        if (isCut || this.isSilent) return;
        if (this.cutAt(JSON.parse(text))) cut();
        else events.message(text);
      },
    });
    if (this.isDown) queueMicrotask(cut);
    this.isSilent = false;
    return {
      close: link.close,
      send: (text, onProgress) => {
        if (isCut || this.isDown) return;
        this.sent.push(JSON.parse(text));
        link.send(text, onProgress);
      },
    };
  };

  /** Cuts one link after each of these numbers of chunks. */
  cutAfter(...counts) {
    let seen = 0;
    this.cutAt = ({ type }) => {
      if (type !== "chunk" || seen++ !== counts[0]) return false;
      counts.shift();
      seen = 0;
      return true;
    };
  }

  goDown() {
    this.isDown = true;
    this.cut?.();
  }

  frames(type) {
    return this.sent.filter((frame) => frame.type === type);
  }
}

export function connect(test, options) {
  const wire = new Wire();
  const headers = { Authorization: `Bearer ${server.token}` };
  const transport = new ManywireTransport(wire.channel, { headers, ...options });
  test.after(() => transport.disconnect());
  return { wire, transport };
}

/** Lets the run that waits at this chat's gate go on. */
export function release({ id }) {
  writeFileSync(join(server.gates, id), "");
}

export async function until(condition) {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`Never true: ${condition}`);
    await sleep(20);
  }
}

export function textOf(message) {
  return message?.parts.map((part) => (part.type === "text" ? part.text : "")).join("");
}

export const textsOf = (chat) => chat.messages.map(textOf);
export const callsOf = (chat) => chat.lastMessage?.parts.filter((part) => part.toolCallId) ?? [];
export const outcomeOf = (chat) => chat.lastMessage?.metadata?.outcome;

/** The fields that every release keeps alike, without those that only history has. */
export function essence(messages) {
  const fields = ["type", "text", "state", "input", "output", "data", "url", "preliminary"];
  return messages.map(({ id, metadata, parts }) => ({
    id,
    metadata: { ...metadata, author: undefined, version: undefined },
    parts: parts.map((part) => fields.map((field) => part[field])),
  }));
}
