import { app } from "electron";
import { ManywireTransport, messagePort } from "manywire";
import assert from "node:assert/strict";
import { once } from "node:events";
import { it } from "node:test";
import { Chat, outcomeOf } from "./support.js";

it("answers a window through the example's preload and main process, and quits", async (t) => {
  const window = (globalThis.window = new EventTarget());
  window.sessionStorage = { getItem: () => null, setItem() {} };
  await Promise.all([once(app, "loaded"), import("./example/main.mjs")]);

  const { port1, port2 } = new MessageChannel();
  const message = { source: window, data: "manywire", ports: [port2] };
  window.dispatchEvent(Object.assign(new Event("message"), message));
  const transport = new ManywireTransport(messagePort(port1));
  t.after(() => port1.close());
  const chat = new Chat({ transport });
  await chat.sendMessage({ text: "Clean up my old drafts" });
  assert.equal(outcomeOf(chat), "paused");

  app.emit("will-quit", { preventDefault() {} });
  assert.deepEqual(await once(app, "exit"), [0]);
  await assert.rejects(transport.list(), { code: "closed" });
});
