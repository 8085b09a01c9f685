// The AI SDK 7 agent, and a room that speaks the SDK's chunk frames. Node and Bun both serve them.
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import * as ai from "ai";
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

const chats = new Map();

/** A request that says `keep` has only its new messages. The chat is then kept in memory. */
export async function answer({ id, messages, keep }) {
  if (keep) messages = [...(chats.get(id) ?? []), ...messages];
  const result = ai.streamText({
    model,
    instructions: "Answer briefly.",
    messages: await ai.convertToModelMessages(messages),
    tools,
    stopWhen: ai.isStepCount(20),
  });
  const keeping = { originalMessages: messages, onEnd: (end) => chats.set(id, end.messages) };
  return ai.toUIMessageStream({ stream: result.stream, ...(keep ? keeping : {}) });
}

const rooms = new Map();

export async function onFrame(socket, data) {
  const frame = JSON.parse(data);
  const { type, id, requestId } = frame;
  if (!rooms.has(id)) rooms.set(id, new Map());
  const room = rooms.get(id);
  if (type === "join") {
    const head = `{"type":"chunk","requestId":${JSON.stringify(requestId)},"sequence":`;
    room.set(socket, { socket, head, sequence: 0 });
    return socket.send(JSON.stringify({ type: "history", requestId, messages: [] }));
  }
  for await (const chunk of await answer(frame)) {
    const tail = `,"chunk":${JSON.stringify(chunk)}}`;
    for (const seat of room.values()) seat.socket.send(seat.head + seat.sequence++ + tail);
  }
}

export function onClose(socket) {
  for (const room of rooms.values()) room.delete(socket);
}
