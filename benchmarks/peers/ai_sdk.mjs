// AI SDK 7 on node:http, and a room on `ws` that speaks the SDK's chunk frames.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import * as ai from "ai";
import { WebSocketServer } from "ws";
import { z } from "zod";

const model = createOpenAICompatible({
  name: "mock",
  baseURL: process.env.OPENAI_BASE_URL,
  apiKey: process.env.OPENAI_API_KEY,
  includeUsage: true,
})("mock");

const define = (description, shape) =>
  ai.tool({ description, inputSchema: z.object(shape), execute: async (input) => input });
const tools = {
  weather: define("Give a city's weather.", { city: z.string() }),
  search: define("Search the notes.", { query: z.string(), limit: z.number().int().default(5) }),
  add: define("Add two numbers.", { a: z.number(), b: z.number() }),
  read_note: define("Read a note.", { name: z.string() }),
  save_note: define("Save a note.", { name: z.string(), text: z.string() }),
};

async function answer(messages) {
  const result = ai.streamText({
    model,
    instructions: "Answer briefly.",
    messages: await ai.convertToModelMessages(messages),
    tools,
    stopWhen: ai.isStepCount(20),
  });
  return ai.toUIMessageStream({ stream: result.stream });
}

const server = createServer(async (request, response) => {
  const { messages } = await json(request);
  ai.pipeUIMessageStreamToResponse({ response, stream: await answer(messages) });
});

const rooms = new Map();
new WebSocketServer({ server }).on("connection", (socket) => {
  socket.on("message", async (data) => {
    const { type, id, requestId, messages } = JSON.parse(data);
    if (!rooms.has(id)) rooms.set(id, new Set());
    const room = rooms.get(id);
    if (type === "join") {
      const head = `{"type":"chunk","requestId":${JSON.stringify(requestId)},"sequence":`;
      const seat = { socket, head, sequence: 0 };
      room.add(seat);
      socket.on("close", () => room.delete(seat));
      return socket.send(JSON.stringify({ type: "history", requestId, messages: [] }));
    }
    for await (const chunk of await answer(messages)) {
      const tail = `,"chunk":${JSON.stringify(chunk)}}`;
      for (const seat of room) seat.socket.send(seat.head + seat.sequence++ + tail);
    }
  });
});
server.listen({ host: "127.0.0.1", port: Number(process.argv[2]), backlog: 4096 });
