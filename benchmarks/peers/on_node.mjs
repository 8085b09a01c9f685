// Serves the AI SDK agent on node:http and `ws`.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { pipeUIMessageStreamToResponse } from "ai";
import { WebSocketServer } from "ws";
import { answer, onClose, onFrame } from "./ai_sdk.mjs";

const server = createServer(async (request, response) => {
  pipeUIMessageStreamToResponse({ response, stream: await answer(await json(request)) });
});
new WebSocketServer({ server }).on("connection", (socket) => {
  socket.on("message", (data) => onFrame(socket, data));
  socket.on("close", () => onClose(socket));
});
server.listen({ host: "127.0.0.1", port: Number(process.argv[2]), backlog: 4096 });
