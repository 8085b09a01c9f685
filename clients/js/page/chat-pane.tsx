import { useEffect, useState, type DragEvent, type ReactNode } from "react";
import type { ChatSummary, Member } from "../src/index.ts";
import { useRoom } from "../src/react.ts";
import { IconButton } from "./buttons.tsx";
import { ChunkLog } from "./chunk-log.ts";
import { Conversation } from "./conversation.tsx";
import type { Drafts } from "./drafts.ts";
import { Inspector } from "./inspector.tsx";
import type { Transport } from "./message.ts";
import { Banner, textOf } from "./notices.tsx";
import type { Profile } from "./session.ts";
import { useSetting } from "./settings.ts";

interface Props {
  transport: Transport;
  chatId: string;
  title: string;
  summary: ChatSummary | undefined;
  profile: Profile;
  drafts: Drafts;
  onMenu(): void;
  /** Called when the chat list may have changed. */
  onChange(): void;
  /** Banners. */
  children: ReactNode;
}

const MESSAGES_AT_A_TIME = 50;
/** Milliseconds after an answer, by which a model has usually named the chat. */
const TITLE_DELAY = 4_000;

export function ChatPane(props: Props) {
  const { transport, chatId, title, summary, profile, drafts, onMenu, onChange, children } = props;
  const [log] = useState(() => new ChunkLog());
  const [choice, setChoice] = useSetting<string>("agent", "");
  const chosen = profile.agents.includes(choice) ? choice : profile.agents[0];
  const [isDropping, setDropping] = useState(false);
  const [inspector, setInspector] = useSetting<"open" | "closed">("inspector", "closed");
  const isInspecting = inspector === "open";
  const chat = useRoom({
    transport,
    id: chatId,
    limit: MESSAGES_AT_A_TIME,
    onChunk: log.add,
    onUnsent: (messages, error) => drafts.restore(chatId, messages, `Not sent. ${textOf(error)}`),
  });
  const isNew = chat.messages.length === 0;
  // An imported chat may have a title and no agent. The server gives it the first.
  const kept = summary?.agent ?? (summary?.title ? profile.agents[0] : undefined);

  useEffect(() => {
    onChange();
    const timer = setTimeout(onChange, TITLE_DELAY);
    return () => clearTimeout(timer);
  }, [chat.status, chat.connection, chat.unsent, chat.messages.at(-1)?.id, onChange]);

  const isEmpty = isNew && chat.connection !== "refused";
  // Until the history is in, every chat looks empty.
  const isKnown = !isEmpty || chat.connection === "online";
  useEffect(() => void (isKnown && drafts.noteEmpty(chatId, isEmpty)), [isKnown, isEmpty]);

  const attach = (files: FileList) => void drafts.attach(chatId, [...files], transport);
  function onDrag(event: DragEvent) {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setDropping(event.type === "dragover");
    if (event.type === "drop") attach(event.dataTransfer.files);
  }

  return (
    <>
      <main
        className="chat"
        data-status={chat.status}
        data-connection={chat.connection}
        data-dropping={isDropping}
        onDragOver={onDrag}
        onDragLeave={onDrag}
        onDrop={onDrag}
      >
        <header>
          <IconButton
            icon="menu"
            label="Open the chat list"
            className="narrow-only"
            onClick={onMenu}
          />
          <h1>{title}</h1>
          {profile.agents.length > 1 && (
            <select
              className="field"
              aria-label="Agent"
              title={isNew ? undefined : "A chat keeps its agent"}
              disabled={!isNew}
              value={kept ?? chosen}
              onChange={({ target }) => setChoice(target.value)}
            >
              {profile.agents.map((name) => (
                <option key={name}>{name}</option>
              ))}
            </select>
          )}
          <Presence members={chat.members} self={chat.self} />
          <IconButton
            icon="pulse"
            label="Inspector"
            aria-pressed={isInspecting}
            onClick={() => setInspector(isInspecting ? "closed" : "open")}
          />
        </header>
        {children}
        {chat.connection === "offline" && (
          <Banner icon="spinner">The server cannot be reached. Reconnecting…</Banner>
        )}
        <Conversation
          {...{ chat, log, profile, drafts }}
          agent={isNew && !kept ? chosen : undefined}
          onFiles={attach}
        />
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
