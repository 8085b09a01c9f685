import { useEffect, useState } from "react";
import type { Member } from "../src/index.ts";
import { useRoom } from "../src/react.ts";
import { IconButton } from "./buttons.tsx";
import { ChunkLog } from "./chunk-log.ts";
import { Conversation } from "./conversation.tsx";
import { Inspector } from "./inspector.tsx";
import type { Server } from "./server.ts";
import { useSetting, type Wire } from "./settings.ts";
import type { useDrafts } from "./use-drafts.ts";

interface Props extends ReturnType<typeof useDrafts> {
  server: Server;
  chatId: string;
  title: string;
  wire: Wire;
  onWire(wire: Wire): void;
  onMenu(): void;
  /** Called when the chat list may have changed. */
  onChange(): void;
}

const WIRES = { websocket: "WebSocket", sse: "SSE" };

export function ChatPane(props: Props) {
  const { server, chatId, title, wire, draft, onDraft, onUnsent, onWire, onMenu, onChange } = props;
  const [log] = useState(() => new ChunkLog());
  const transport = server.transports[wire];
  const chat = useRoom({ transport, id: chatId, onChunk: log.add, onUnsent });
  const [inspector, setInspector] = useSetting<"open" | "closed">("inspector", "closed");
  const isInspecting = inspector === "open";
  useEffect(() => void onChange(), [chat.status, chat.connection, onChange]);
  return (
    <>
      <main className="chat" data-status={chat.status} data-connection={chat.connection}>
        <header>
          <IconButton
            icon="menu"
            label="Open the chat list"
            className="narrow-only"
            onClick={onMenu}
          />
          <h1>{title}</h1>
          <Presence members={chat.members} self={chat.self} />
          <div className="switch" role="group" aria-label="Transport">
            {Object.entries(WIRES).map(([value, label]) => (
              <button
                key={value}
                aria-pressed={wire === value}
                onClick={() => onWire(value as Wire)}
              >
                {label}
              </button>
            ))}
          </div>
          <IconButton
            icon="pulse"
            label="Inspector"
            aria-pressed={isInspecting}
            onClick={() => setInspector(isInspecting ? "closed" : "open")}
          />
        </header>
        <Conversation key={wire} {...{ chat, log, draft, onDraft }} />
      </main>
      {isInspecting && (
        <Inspector
          log={log}
          metadata={chat.messages.findLast(({ role }) => role === "assistant")?.metadata}
          onClose={() => setInspector("closed")}
        />
      )}
    </>
  );
}

const MOST_FACES = 4;

function Presence({ members, self }: { members: Member[]; self: string | undefined }) {
  if (members.length === 0) return null;
  const nameOf = ({ name, user }: Member) => name || user;
  const names = members.map((one) => nameOf(one) + (one.connection === self ? " (you)" : ""));
  return (
    <div
      className="presence"
      title={names.join("\n")}
      role="img"
      aria-label={`Here: ${names.join(", ")}`}
    >
      {members.slice(0, MOST_FACES).map((member) => (
        <i key={member.connection}>{[...nameOf(member)][0]}</i>
      ))}
      <span>{members.length === 1 ? "Only you" : `${members.length} here`}</span>
    </div>
  );
}
