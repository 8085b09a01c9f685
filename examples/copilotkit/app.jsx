import {
  CopilotChat,
  CopilotChatAssistantMessage,
  CopilotKitProvider,
  useAgentContext,
  useDefaultRenderTool,
  useFrontendTool,
  useInterrupt,
  useRenderTool,
} from "@copilotkit/react-core/v2";
import "@copilotkit/react-core/v2/styles.css";
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { z } from "zod";

const settings = new URLSearchParams(location.hash.slice(1));
const server = settings.get("server") ?? "http://127.0.0.1:8000";
const headers = { Authorization: `Bearer ${settings.get("token")}` };

// CopilotKit loads a chat's history only if it is given the thread's id.
const threadId = (sessionStorage.threadId ??= crypto.randomUUID());

function startOver() {
  delete sessionStorage.threadId;
  location.reload();
}

// CopilotKit's Markdown renderer redraws a paragraph only if its position in the source has changed,
// and rehype-harden 1.1.12 drops those positions. Without the key, text stops at its first word.
const markdownRenderer = (props) => (
  <CopilotChatAssistantMessage.MarkdownRenderer key={props.content} mode="static" {...props} />
);
const messageView = { assistantMessage: { markdownRenderer } };

function Chat() {
  const [color, setColor] = useState("slategray");
  useAgentContext({ description: "The color of the page's header", value: color });

  // This tool runs here. The server learns of it from each request.
  useFrontendTool({
    name: "set_color",
    description: "Change the color of the page's header.",
    parameters: z.object({ color: z.string().describe("A CSS color") }),
    handler: async ({ color }) => {
      setColor(color);
      return `The header is now ${color}.`;
    },
  });

  // This one runs on the server, and is only shown here.
  useRenderTool({
    name: "get_weather",
    parameters: z.object({ city: z.string() }),
    render: ({ parameters, result }) => (
      <div className="card">
        Weather in {parameters.city}: {result ?? "…"}
      </div>
    ),
  });

  useDefaultRenderTool();

  useInterrupt({
    render: ({ interrupts, resolve }) => (
      <>
        {interrupts.map(({ id, message }) => (
          <div className="card" key={id}>
            {message}
            <button onClick={() => resolve({ approved: true }, id)}>Approve</button>
            <button onClick={() => resolve({ approved: false }, id)}>Deny</button>
          </div>
        ))}
      </>
    ),
  });

  return (
    <main>
      <header style={{ background: color }}>
        manywire in CopilotKit <button onClick={startOver}>New chat</button>
      </header>
      <CopilotChat threadId={threadId} messageView={messageView} />
    </main>
  );
}

createRoot(document.getElementById("root")).render(
  <CopilotKitProvider runtimeUrl={`${server}/copilotkit`} headers={headers} enableInspector={false}>
    <Chat />
  </CopilotKitProvider>,
);
