import { useEffect, useSyncExternalStore } from "react";
import { hasStatus } from "../src/errors.ts";
import { lastAnswer } from "../src/messages.ts";
import { openChat } from "./address.ts";
import { Answer } from "./answer.tsx";
import { IconButton } from "./buttons.tsx";
import type { ChunkLog } from "./chunk-log.ts";
import { Composer } from "./composer.tsx";
import { useDraft, type Drafts } from "./drafts.ts";
import { isAnothers, partsOf, type Chat, type Content } from "./message.ts";
import { Failure, textOf, type Remedies } from "./notices.tsx";
import type { Profile } from "./session.ts";
import { useActions } from "./use-actions.ts";
import { useStickToEnd } from "./use-stick-to-end.ts";
import { UserTurn } from "./user-turn.tsx";

interface Props {
  chat: Chat;
  log: ChunkLog;
  profile: Profile;
  drafts: Drafts;
  /** The agent to ask for, while the chat has none. */
  agent: string | undefined;
  onFiles(files: FileList): void;
}

export function Conversation({ chat, log, profile, drafts, agent, onFiles }: Props) {
  const { messages, status, connection } = chat;
  const { user } = profile;
  const { scroller, content, isAway, toEnd, keepPlace } = useStickToEnd();
  const { actions, ratings, error, dismiss } = useActions(chat, drafts);
  const isBusy = status === "submitted" || status === "streaming";
  const last = messages.at(-1);
  // Posts may follow an answer that can still be continued.
  const latest = status === "submitted" ? undefined : lastAnswer(messages);
  // The server lets nobody hide another user's turn.
  const lastOfOthers = messages.findLastIndex((message) => isAnothers(message, user));
  const isShared = lastOfOthers >= 0 || chat.members.some((member) => member.user !== user.id);

  function send(sent: Content, whenBusy?: "steer") {
    void actions.attempt(chat.sendMessage({ parts: partsOf(sent) }, { body: { agent, whenBusy } }));
    toEnd();
  }

  useEffect(() => {
    if (!isBusy) return;
    const onKey = (event: KeyboardEvent) => {
      if (event.key === "Escape" && !event.defaultPrevented && !event.isComposing) actions.stop();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [isBusy]);

  return (
    <>
      <div className="thread" ref={scroller}>
        <div className="column" ref={content} role="log" aria-label="Messages" aria-busy={isBusy}>
          {!last && connection === "online" && (
            <Welcome profile={profile} onPick={(text) => send({ text, files: [] })} />
          )}
          {chat.hasEarlier && (
            <button
              className="button quiet"
              onClick={() => (keepPlace(), actions.attempt(chat.loadEarlier()))}
            >
              Show earlier messages
            </button>
          )}
          {messages.map((message, index) => {
            const shared = { message, actions, isBusy, canReplace: index > lastOfOthers };
            return message.role === "user" ? (
              <UserTurn
                key={message.id}
                {...shared}
                isOwn={!isAnothers(message, user)}
                showsAuthor={isShared}
                unsent={chat.unsent.find((unsent) => unsent.message.id === message.id)}
              />
            ) : (
              <Answer
                key={message.id}
                {...shared}
                isLast={message === latest}
                rating={ratings.get(message.id)}
              />
            );
          })}
          {isBusy && <StatusLine log={log} isOffline={connection === "offline"} />}
          {!isBusy && <RoomFailure {...{ chat, drafts }} />}
        </div>
      </div>
      <div className="dock column">
        {isAway && last && (
          <IconButton icon="down" label="Go to the end" className="to-end" onClick={toEnd} />
        )}
        {error && <Failure text={textOf(error)} remedies={{ Dismiss: dismiss }} />}
        <Composer
          {...{ drafts, onFiles }}
          chatId={chat.id}
          onSend={send}
          onStop={isBusy ? actions.stop : undefined}
          onPost={
            isShared
              ? (sent) => (toEnd(), actions.attempt(chat.post({ parts: partsOf(sent) })))
              : undefined
          }
        />
      </div>
    </>
  );
}

/** Why the room or this tab's last request was refused. */
function RoomFailure({ chat, drafts }: Pick<Props, "chat" | "drafts">) {
  const { error, connection, messages } = chat;
  const { problem } = useDraft(drafts, chat.id);
  const answer = lastAnswer(messages)?.metadata;
  // A failed answer tells its own error, and so does the box to which a message has returned.
  const isTold = error?.message === answer?.errorText || problem.endsWith(error?.message ?? "");
  const isShut = hasStatus(error, 403, 410);
  if (!error || (isTold && !isShut)) return null;
  let remedies: Remedies = { Dismiss: chat.clearError };
  if (isShut) remedies = { "New chat": () => openChat(drafts.moveToNewChat(chat.id)) };
  else if (connection === "refused") remedies = { Reload: () => location.reload() };
  // After a conflict the page shows what the server has. Otherwise a reply may be left to send.
  else if (answer?.outcome === "paused" && !hasStatus(error, 409)) {
    remedies = { "Try again": () => void chat.sendMessage() };
  }
  return <Failure text={textOf(error)} remedies={remedies} />;
}

function Welcome({ profile, onPick }: { profile: Profile; onPick(text: string): void }) {
  return (
    <section className="welcome">
      <img src="icon.svg" alt="" width={52} height={52} />
      <h2>{profile.title}</h2>
      <p>Send a message to begin.</p>
      <div className="starters">
        {profile.prompts.map((prompt, index) => (
          // `detail` counts the clicks of a double click.
          <button key={index} onClick={({ detail }) => detail < 2 && onPick(prompt)}>
            {prompt}
          </button>
        ))}
      </div>
    </section>
  );
}

function StatusLine({ log, isOffline }: { log: ChunkLog; isOffline: boolean }) {
  const text = useSyncExternalStore(log.subscribe, () => log.statusLine);
  return (
    <p className="status-line" role="status">
      <i /> {isOffline ? "Waiting for the server" : text}
    </p>
  );
}
