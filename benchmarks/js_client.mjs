// The JavaScript transport's own cost, with frames fed from memory: `node benchmarks/js_client.mjs`.

import { ManywireTransport } from "../clients/js/src/transport.ts";

const USUAL = 2_000;
const TOKENS_PER_PART = 100;
const FRAMES_PER_READ = 50;
const ROUNDS = 15;

/** An answer up to its last token, whose part is still open: live, and as a replay. */
function answer(tokens) {
  const start = { type: "start", messageId: "answer" };
  const [live, replay] = [[start], [start]];
  for (let first = 0; first < tokens; first += TOKENS_PER_PART) {
    const id = `part-${first}`;
    const words = Array.from({ length: TOKENS_PER_PART }, (_, index) => `w${first + index} `);
    const end = first + TOKENS_PER_PART < tokens ? [{ type: "text-end", id }] : [];
    const delta = (delta) => ({ type: "text-delta", id, delta });
    live.push({ type: "text-start", id }, ...words.map(delta), ...end);
    replay.push({ type: "text-start", id }, delta(words.join("")), ...end);
  }
  return { live, replay };
}

async function feed(chunks, requestId, deliver) {
  const head = `{"type":"chunk","requestId":"${requestId}","sequence":`;
  for (const [sequence, chunk] of chunks.entries()) {
    deliver(`${head}${sequence},"chunk":${chunk}}`);
    if (sequence % FRAMES_PER_READ === 0) await new Promise(setImmediate);
  }
}

const encode = (chunks) => chunks.map((chunk) => JSON.stringify(chunk));

/** The least that any transport does: parse each frame and put its chunk in a stream. */
async function bare({ live }) {
  const frames = encode(live);
  const began = performance.now();
  const stream = new ReadableStream({
    async start(output) {
      await feed(frames, "bare", (text) => output.enqueue(JSON.parse(text).chunk));
      output.close();
    },
  });
  for await (const _ of stream);
  return { stream: performance.now() - began };
}

/** Streams the answer, loses the link, and catches up. The wait between attempts is not counted. */
async function manywire({ live, replay }) {
  const frames = { send: encode(live), resume: encode([...replay, { type: "finish" }]) };
  const began = {};
  const transport = new ManywireTransport((events) => ({
    close() {},
    send(text) {
      const { type, requestId } = JSON.parse(text);
      if (!frames[type]) return;
      began[type] = performance.now();
      feed(frames[type], requestId, events.message).then(() => type === "send" && events.close());
    },
  }));
  const messages = [{ id: "question", role: "user", parts: [] }];
  const times = {};
  let count = 0;
  for await (const _ of await transport.sendMessages({ chatId: "chat", messages })) {
    if (++count === live.length) times.stream = performance.now() - began.send;
  }
  times.reconnect = performance.now() - began.resume;
  transport.disconnect();
  // All that the replay adds is its metadata and the ending.
  if (count !== live.length + 2) throw new Error(`${count} chunks came of ${live.length + 2}`);
  return times;
}

async function measure(tokens) {
  const chunks = answer(tokens);
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++) {
    rounds.push({ floor: (await bare(chunks)).stream, ...(await manywire(chunks)) });
  }
  const median = (key) => rounds.map((times) => times[key]).sort((a, b) => a - b)[ROUNDS >> 1];
  return {
    "µs a chunk": (median("stream") * 1000) / chunks.live.length,
    "× a bare stream": median("stream") / median("floor"),
    "ms to catch up": median("reconnect"),
  };
}

await measure(USUAL);
const [usual, large] = [await measure(USUAL), await measure(10 * USUAL)];
const row = (figure) =>
  Object.fromEntries(Object.keys(usual).map((key) => [key, Number(figure(key).toFixed(2))]));
console.table({
  [`${USUAL} tokens`]: row((key) => usual[key]),
  [`${10 * USUAL} tokens`]: row((key) => large[key]),
  ratio: row((key) => large[key] / usual[key]),
});
