import { useEffect, useMemo, useState, useSyncExternalStore } from "react";
import { hasStatus } from "../src/errors.ts";
import { lastAnswer } from "../src/messages.ts";
import type { UseRoomHelpers } from "../src/react.ts";
import { IconButton } from "./buttons.tsx";
import type { ChunkLog } from "./chunk-log.ts";
import { Composer } from "./composer.tsx";
import { Icon } from "./icons.tsx";
import { Failure, Turn, type Actions } from "./message.tsx";
import type { Message } from "./server.ts";
import { openNewChat } from "./settings.ts";
import { draftOf, EMPTY_DRAFT, type Draft } from "./use-drafts.ts";
import { useStickToEnd } from "./use-stick-to-end.ts";

const STARTERS = {
  "What's the weather in Paris and Tokyo?": "Tools that run side by side",
  "Clean up my old drafts": "A tool that asks you first",
  "Show me some Markdown": "Tables, lists and code",
};

interface Props {
  chat: UseRoomHelpers<Message>;
  log: ChunkLog;
  draft: Draft;
  onDraft(draft: Draft): void;
}

export function Conversation({ chat, log, draft, onDraft }: Props) {
  const { messages, status, connection } = chat;
  const { scroller, content, isAway, toEnd } = useStickToEnd();
  const [stopError, setStopError] = useState<Error>();
  const isBusy = status === "submitted" || status === "streaming";
  const last = messages.at(-1);
  // Posts may follow an answer that can still be continued.
  const latest = isBusy ? last : lastAnswer(messages);

  const actions = useMemo<Actions>(
    () => ({
      decide: (id, approved) => void chat.addToolApprovalResponse({ id, approved }),
      regenerate: (messageId) => void chat.regenerate({ messageId }),
      continue: () => void chat.continue(),
      edit(message, text) {
        void chat.sendMessage({ ...draftOf(message), text, messageId: message.id });
      },
    }),
    [chat.regenerate],
  );
  function send({ text, files }: Draft) {
    setStopError(undefined);
    void chat.sendMessage(text ? { text, files } : { files });
    toEnd();
  }
  const stop = () => chat.stop().catch(setStopError);

  useEffect(() => {
    if (!isBusy) return;
    const onKey = (event: KeyboardEvent) => {
      if (event.key === "Escape" && !event.defaultPrevented && !event.isComposing) void stop();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [isBusy]);

  // A failed run tells its own error, from its metadata.
  const isTold = chat.error?.message === last?.metadata?.errorText;
  const error = stopError ?? (isTold || isBusy ? undefined : chat.error);
  const isUnanswered = last?.role === "user" || last?.metadata?.outcome === "paused";
  const isCut = ["stopped", "failed", "interrupted"].includes(last?.metadata?.outcome ?? "");
  const retry = () =>
    void (isUnanswered ? chat.sendMessage() : isCut ? chat.continue() : chat.regenerate());
  // After a conflict the page shows what the server has, and only a message can be left to send.
  const isOvertaken = hasStatus(error, 409) && last?.role !== "user";
  const remedy = hasStatus(error, 403, 410)
    ? { label: "New chat", onClick: openNewChat }
    : connection === "refused"
      ? { label: "Reload", onClick: () => location.reload() }
      : isOvertaken
        ? undefined
        : { label: "Try again", onClick: stopError ? stop : retry };

  return (
    <>
      {connection === "offline" && (
        <p className="offline" role="alert">
          <Icon name="spinner" /> The server cannot be reached. Reconnecting…
        </p>
      )}
      <div className="thread" ref={scroller}>
        <div className="column" ref={content} role="log" aria-label="Messages" aria-busy={isBusy}>
          {!last && connection === "online" && (
            <Welcome onPick={(text) => send({ text, files: [] })} />
          )}
          {messages.map((message) => (
            <Turn key={message.id} {...{ message, actions, isBusy }} isLast={message === latest} />
          ))}
          {isBusy && <StatusLine log={log} isOffline={connection === "offline"} />}
          {error && <Failure text={error.message} remedy={remedy} />}
        </div>
      </div>
      <div className="dock column">
        {isAway && last && (
          <IconButton icon="down" label="Go to the end" className="to-end" onClick={toEnd} />
        )}
        <Composer
          {...{ draft, onDraft }}
          onStop={isBusy ? stop : undefined}
          onSend={(sent) => {
            send(sent);
            onDraft(EMPTY_DRAFT);
          }}
        />
      </div>
    </>
  );
}

function Welcome({ onPick }: { onPick(text: string): void }) {
  return (
    <section className="welcome">
      <img src="icon.svg" alt="" width={52} height={52} />
      <h2>Talk to your agent</h2>
      <p>Reload the page or open a second tab, and the answer carries on.</p>
      <div className="starters">
        {Object.entries(STARTERS).map(([prompt, shows]) => (
          <button key={prompt} onClick={() => onPick(prompt)}>
            <strong>{prompt}</strong>
            <span>{shows}</span>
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
