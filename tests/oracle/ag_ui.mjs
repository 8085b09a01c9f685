// Runs the real AG-UI and CopilotKit clients for the Python tests.
import { EventEmitter, once } from "node:events";
import { serve } from "./serve.mjs";

process.env.COPILOTKIT_TELEMETRY_DISABLED = "true";
const threads = [];
const warnings = [];
console.warn = console.error = (...words) => warnings.push(words.join(" "));

async function httpAgent({ url, headers, agent: name, tools, context }, thread) {
  const { HttpAgent } = await import("@ag-ui/client");
  const agent = new HttpAgent({ url: `${url}/ag-ui${name ? `/${name}` : ""}`, headers });
  const declared = Object.keys(tools).map((name) => ({ name, description: `Does ${name}.` }));
  thread.run = (options) => agent.runAgent({ tools: declared, context, ...options });
  thread.connect = thread.run;
  thread.stop = () => agent.abortRun();
  return agent;
}

async function copilotKit({ url, headers, agent: name = "default", tools, context }, thread) {
  const { CopilotKitCore } = await import("@copilotkit/core");
  const { z } = await import("zod");
  globalThis.window ??= {}; // Without one, CopilotKit does not ask the runtime for its agents.
  const core = new CopilotKitCore({
    runtimeUrl: `${url}/copilotkit`,
    headers,
    tools: Object.entries(tools).map(([name, { result, followUp }]) => ({
      name,
      description: `Does ${name}.`,
      parameters: z.object({}),
      followUp,
      handler: async () => result,
    })),
  });
  context.forEach((item) => core.addContext(item));
  await new Promise((resolve, reject) => {
    core.subscribe({
      onAgentsChanged: () => core.getAgent(name) && resolve(),
      onError: ({ error }) => (thread.errors.push(error.message), reject(error)),
    });
  });
  const agent = core.getAgent(name);
  thread.run = (options) => core.runAgent({ agent, ...options });
  thread.connect = () => core.connectAgent({ agent });
  thread.stop = () => core.stopAgent({ agent });
  thread.suggest = (config) =>
    new Promise((resolve) => {
      core.addSuggestionsConfig({ ...config, providerAgentId: name, available: "always" });
      core.subscribe({
        onSuggestionsFinishedLoading: () => {
          thread.suggestions = core.getSuggestions(name).suggestions;
          resolve();
        },
      });
      core.reloadSuggestions(name);
    });
  return agent;
}

function report({ agent, events, errors, suggestions }) {
  const { messages, state, pendingInterrupts: interrupts } = agent;
  return { messages, state, interrupts, events, errors, warnings, suggestions };
}

serve({
  async open(options) {
    const thread = { events: [], errors: [], changes: new EventEmitter() };
    thread.agent = await (options.client === "copilotkit" ? copilotKit : httpAgent)(options, thread);
    thread.agent.threadId = options.id;
    thread.agent.subscribe({
      onEvent: ({ event }) => void (thread.events.push(event), thread.changes.emit("change")),
      onMessagesChanged: () => void thread.changes.emit("change"),
    });
    return threads.push(thread) - 1;
  },
  start({ handle, method, messages, state, options }) {
    const thread = threads[handle];
    thread.events.length = thread.errors.length = warnings.length = 0;
    if (messages) thread.agent.setMessages(messages);
    if (state) thread.agent.setState(state);
    thread.running = thread[method](options).catch((error) => thread.errors.push(error.message));
  },
  async until({ handle, text, where }) {
    const thread = threads[handle];
    while (!JSON.stringify(report(thread)[where]).includes(text)) {
      await once(thread.changes, "change");
    }
    return report(thread);
  },
  stop: ({ handle }) => void threads[handle].stop(),
  async settle({ handle }) {
    await threads[handle].running;
    return report(threads[handle]);
  },
});
