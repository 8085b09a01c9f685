import { useEffect, useState } from "react";
import type { Member } from "../src/index.ts";
import { useRoom, type UseRoomHelpers } from "../src/react.ts";
import { IconButton } from "./buttons.tsx";
import { ChunkLog } from "./chunk-log.ts";
import { EMPTY_DRAFT, type Draft } from "./composer.tsx";
import { Conversation } from "./conversation.tsx";
import { Inspector } from "./inspector.tsx";
import type { Message, Server } from "./server.ts";
import { useSetting, type Wire } from "./settings.ts";
import { useSseChat } from "./use-sse-chat.ts";

interface Props {
  server: Server;
  chatId: string;
  title: string;
  wire: Wire;
  onWire(wire: Wire): void;
  onMenu(): void;
  /** Called when the chat list may have changed. */
  onChange(): void;
}

/** What outlives a switch of wire. */
type Shared = Props & { log: ChunkLog; draft: Draft; onDraft(draft: Draft): void };

export function ChatPane(props: Props) {
  const [log] = useState(() => new ChunkLog());
  const [draft, onDraft] = useState(EMPTY_DRAFT);
  const Pane = props.wire === "sse" ? OverSse : OverWebSocket;
  return <Pane {...props} {...{ log, draft, onDraft }} />;
}

function OverWebSocket(props: Shared) {
  const { server, chatId, log } = props;
  const chat = useRoom({ transport: server.transport, id: chatId, onChunk: log.add });
  return <Layout {...props} chat={chat} />;
}

function OverSse(props: Shared) {
  return <Layout {...props} chat={useSseChat(props.server, props.chatId, props.log.add)} />;
}

const WIRES = { websocket: "WebSocket", sse: "SSE" };

function Layout(props: Shared & { chat: UseRoomHelpers<Message> }) {
  const { chat, log, title, wire, draft, onDraft, onWire, onMenu, onChange } = props;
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
        <Conversation {...{ chat, log, draft, onDraft }} />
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
