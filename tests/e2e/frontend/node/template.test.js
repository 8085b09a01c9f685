// The guide's `lib/manywire.ts` between the real client and the guide's server.

import { DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses } from "ai";
import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { manywire } from "./manywire.js";
import { callsOf, Chat, outcomeOf, textOf, until } from "./support.js";

const query = (fields) => new URLSearchParams(fields);

/** A chat that sends what the template's does, and reads a refusal as JSON. */
function open(user, id) {
  const transport = new DefaultChatTransport({
    api: "http://next.invalid/api/chat",
    async fetch(url, init) {
      const response = await manywire(user).send(new Request(url, init));
      if (response.ok) return response;
      throw Object.assign(new Error(), await response.json());
    },
    prepareSendMessagesRequest({ id, messages }) {
      const states = messages.flatMap(({ parts }) => parts.map(({ state }) => state));
      const isWhole = states.includes("approval-responded") || states.includes("output-denied");
      const content = isWhole ? { messages } : { message: messages.at(-1) };
      return { body: { id, ...content, selectedChatModel: "any" } };
    },
  });
  const sendAutomaticallyWhen = lastAssistantMessageIsCompleteWithApprovalResponses;
  return new Chat({ id, transport, sendAutomaticallyWhen });
}

async function assertStored(chat) {
  assert.ifError(chat.error);
  const { messages } = await (await manywire("ann").messages(query({ chatId: chat.id }))).json();
  assert.deepEqual(messages.map(textOf), chat.messages.map(textOf));
}

describe("the template", { concurrency: true }, () => {
  it("sends, edits and retries", async () => {
    const chat = open("ann");
    await chat.sendMessage({ text: "What's the weather in Oslo?" });
    await chat.sendMessage({ text: "Thanks" });
    await assertStored(chat);
    assert.equal(chat.messages.length, 4);
    chat.messages = [{ ...chat.messages[0], parts: [{ type: "text", text: "Weather in Rome?" }] }];
    await chat.regenerate();
    const answerId = chat.lastMessage.id;
    assert.match(textOf(chat.lastMessage), /Rome/);
    await chat.regenerate();
    assert.notEqual(chat.lastMessage.id, answerId);
    await assertStored(chat);
  });

  it("keeps an attachment as its URL", async () => {
    const chat = open("ann");
    const url = `${process.env.MANYWIRE_URL}/blob/cat.png`;
    const file = { type: "file", name: "cat.png", mediaType: "image/png", url };
    await chat.sendMessage({ role: "user", parts: [file, { type: "text", text: "Hello" }] });
    await assertStored(chat);
    const stored = await (await manywire("ann").messages(query({ chatId: chat.id }))).json();
    assert.equal(stored.messages[0].parts[0].url, url);
  });

  for (const approved of [true, false]) {
    it(`sends the decision ${approved}, and a message after it`, async () => {
      const chat = open("ann");
      await chat.sendMessage({ text: "Clean up my old drafts" });
      const { id } = callsOf(chat).at(-1).approval;
      await chat.addToolApprovalResponse({ id, approved });
      await until(() => chat.error || (outcomeOf(chat) === "completed" && chat.status === "ready"));
      assert.equal(callsOf(chat).at(-1).state, approved ? "output-available" : "output-denied");
      await chat.sendMessage({ text: "Thanks" });
      await assertStored(chat);
    });
  }

  it("gives a refusal a code that the template knows", async () => {
    const own = open("ann");
    await own.sendMessage({ text: "Hello" });
    const refusals = [
      [open(undefined), "unauthorized:chat"],
      [open("bob", own.id), "forbidden:chat"],
    ];
    for (const [chat, code] of refusals) {
      await chat.sendMessage({ text: "Hello" });
      assert.deepEqual([chat.error.code, typeof chat.error.cause], [code, "string"]);
    }
  });

  it("lists, resumes, stops and deletes", async () => {
    const [routes, chats] = [manywire("cy"), [open("cy"), open("cy")]];
    for (const chat of chats) await chat.sendMessage({ text: "Hello" });
    const first = await (await routes.history(query({ limit: 1 }))).json();
    const second = await (await routes.history(query({ limit: 1, cursor: first.cursor }))).json();
    assert.deepEqual(
      [first.hasMore, second.hasMore, second.chats[0].id],
      [true, false, chats[0].id],
    );
    const { id } = chats[1];
    assert.match(await (await routes.resume(id)).text(), /"type":"finish"/);
    assert.deepEqual(await (await routes.stop(id)).json(), { stopped: false });
    await routes.delete(query({ id }));
    await chats[1].sendMessage({ text: "Again" });
    assert.equal(chats[1].error.code, "not_found:chat");
  });
});
