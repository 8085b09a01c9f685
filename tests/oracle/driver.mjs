// Runs the real AI SDK clients for the Python tests.
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import { setImmediate } from "node:timers/promises";
import { serve } from "./serve.mjs";

const PACKAGES = {
  "5.0.92": "ai50",
  "5.0.299": "ai5",
  "6.0.0": "ai60",
  "6.0.347": "ai6",
  "7.1.21": "ai7",
};
const MOST_REQUESTS = 12; // A resubmit loop shows as this many requests, not as a hang.
const chats = [];

/** Gives a WebSocket look-alike whose messages are a child process's lines. */
function pipeSocket({ command, cwd, env }, record) {
  const child = spawn(command[0], command.slice(1), {
    cwd,
    env: { ...process.env, ...env },
    stdio: ["pipe", "pipe", "inherit"],
  });
  const lines = createInterface({ input: child.stdout, crlfDelay: Infinity });
  const ready = once(lines, "line");
  record.history = (id) =>
    new Promise((resolve) => {
      const requestId = crypto.randomUUID();
      lines.on("line", (line) => line.includes(requestId) && resolve(JSON.parse(line).data));
      child.stdin.write(JSON.stringify({ type: "history", requestId, id }) + "\n");
    });
  return class {
    readyState = 0;
    bufferedAmount = 0;
    constructor() {
      lines.on("line", (data) => this.readyState === 1 && this.onmessage?.({ data }));
      ready.then(() => {
        this.readyState = 1;
        this.onopen?.({});
      });
    }
    send = (frame) => child.stdin.write(frame + "\n");
    close = () => child.stdin.end();
  };
}

function makeTransport(ai, options, record) {
  const { over, api, headers, fetch } = options;
  if (over === "http") return new ai.DefaultChatTransport({ api, headers, fetch });
  if (over === "ws") return new ai.WebSocketChatTransport({ url: api, headers });
  const webSocket = pipeSocket(options, record);
  return new ai.WebSocketChatTransport({ url: "ws://sidecar", webSocket });
}

async function makeChat(options) {
  const ai = await import(PACKAGES[options.version]);
  const events = new EventEmitter();
  const record = { events, data: [], toolCalls: [], requests: 0, pending: new Set() };
  let status = "ready";
  const changed = () => events.emit("change");
  const state = {
    get status() {
      return status;
    },
    set status(value) {
      status = value;
      changed();
    },
    messages: options.messages ?? [],
    snapshot: structuredClone,
    pushMessage: (message) => state.replaceMessage(state.messages.length, message),
    popMessage: () => void (state.messages = state.messages.slice(0, -1)),
    replaceMessage(index, message) {
      state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
      changed();
    },
  };
  const transport = makeTransport(ai, options, record);
  const sendMessages = transport.sendMessages.bind(transport);
  transport.sendMessages = (request) => (record.requests++, sendMessages(request));
  const chat = new (class extends ai.AbstractChat {})({
    id: options.id,
    state,
    transport,
    onData: (part) => record.data.push(structuredClone(part)),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      record.toolCalls.push(toolName);
      if (toolName in (options.tools ?? {})) {
        const result = { tool: toolName, toolCallId, output: options.tools[toolName] };
        track(record, chat.addToolOutput(result));
      }
    },
    sendAutomaticallyWhen: options.auto
      ? (given) =>
          record.requests < MOST_REQUESTS &&
          (ai.lastAssistantMessageIsCompleteWithToolCalls(given) ||
            Boolean(ai.lastAssistantMessageIsCompleteWithApprovalResponses?.(given)))
      : undefined,
  });
  return Object.assign(record, { chat });
}

function track(record, promise) {
  record.pending.add(promise);
  promise.finally(() => record.pending.delete(promise));
}

function report({ chat, data, toolCalls, requests }) {
  const { status, messages } = chat;
  return { status, error: chat.error?.message ?? null, messages, data, toolCalls, requests };
}

const operations = {
  open: async (options) => chats.push(await makeChat(options)) - 1,
  start({ chat, method, argument }) {
    track(chats[chat], chats[chat].chat[method](argument ?? undefined));
    return report(chats[chat]);
  },
  async settle({ chat }) {
    const record = chats[chat];
    for (;;) {
      await Promise.all(record.pending);
      await setImmediate();
      if (["submitted", "streaming"].includes(record.chat.status)) {
        await once(record.events, "change");
      } else if (!record.pending.size) return report(record);
    }
  },
  async until({ chat, text }) {
    const record = chats[chat];
    while (!JSON.stringify(record.chat.messages).includes(text)) {
      if (record.chat.status === "error") throw record.chat.error;
      await once(record.events, "change");
    }
    return report(record);
  },
  history: ({ chat }) => chats[chat].history(chats[chat].chat.id),
  async fold({ streams, version }) {
    const results = [];
    for (const chunks of streams) {
      const body = chunks.map((chunk) => `data: ${JSON.stringify(chunk)}\n\n`).join("");
      const record = await makeChat({ version, over: "http", fetch: async () => new Response(body) });
      await record.chat.sendMessage({ text: "hi" });
      results.push(report(record));
    }
    return results;
  },
};

serve(operations);
