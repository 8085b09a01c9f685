// Serves the AI SDK agent on Bun.serve.
import { createUIMessageStreamResponse } from "ai";
import { answer, onClose, onFrame } from "./ai_sdk.mjs";

Bun.serve({
  hostname: "127.0.0.1",
  port: Number(process.argv[2]),
  development: false,
  async fetch(request, server) {
    if (server.upgrade(request)) return;
    return createUIMessageStreamResponse({ stream: await answer(await request.json()) });
  },
  websocket: { message: onFrame, close: onClose },
});
