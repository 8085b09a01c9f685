import { memo, useState, useSyncExternalStore } from "react";
import type { AnswerMetadata } from "../src/index.ts";
import { IconButton } from "./buttons.tsx";
import type { ChunkLog, Entry } from "./chunk-log.ts";
import { Json } from "./code.tsx";
import { onEscape } from "./keys.ts";
import { useStickToEnd } from "./use-stick-to-end.ts";

interface Props {
  log: ChunkLog;
  metadata: AnswerMetadata | undefined;
  onClose(): void;
}

export function Inspector({ log, metadata = {}, onClose }: Props) {
  useSyncExternalStore(log.subscribe, () => log.version);
  const { scroller, content } = useStickToEnd();
  const { createdAt, firstTokenAt, usage, model, outcome } = metadata;
  // The server's own figure comes with the end of the run.
  const wait = createdAt && firstTokenAt ? firstTokenAt - createdAt : log.firstDeltaAt;
  const figures = {
    "First token": wait === undefined ? undefined : `${Math.round(wait)} ms`,
    "Tokens in": usage?.inputTokens?.toLocaleString(),
    "Tokens out": usage?.outputTokens?.toLocaleString(),
    Chunks: log.count.toLocaleString(),
    Outcome: outcome,
    Model: model,
  };
  const dropped = log.count - log.entries.length;
  return (
    <aside className="inspector" aria-label="Inspector" onKeyDown={onEscape(onClose)}>
      <header>
        <h2>Inspector</h2>
        <IconButton icon="close" label="Close the inspector" onClick={onClose} />
      </header>
      <dl>
        {Object.entries(figures).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd title={String(value ?? "")}>{value ?? "–"}</dd>
          </div>
        ))}
      </dl>
      <div className="chunks" ref={scroller}>
        <div ref={content}>
          {log.count === 0 && <p>Send a message, and its chunks appear here as they arrive.</p>}
          {dropped > 0 && <p>{dropped.toLocaleString()} earlier chunks are not shown.</p>}
          {log.entries.map((entry) => (
            <Row key={entry.number} entry={entry} />
          ))}
        </div>
      </div>
    </aside>
  );
}

const Row = memo(function Row({ entry: { at, chunk } }: { entry: Entry }) {
  const [isOpen, setOpen] = useState(false);
  const { type, transient, delta, inputTextDelta, data, toolName, output, errorText } =
    chunk as Record<string, unknown> & { type: string };
  const gist = JSON.stringify(delta ?? inputTextDelta ?? data ?? toolName ?? output ?? errorText);
  return (
    <details
      className="chunk"
      data-family={type.split("-")[0]}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>
        <time>{(at / 1000).toFixed(2)}</time>
        <b>{type}</b>
        {transient === true && <mark>transient</mark>}
        <span>{gist?.slice(0, 80)}</span>
      </summary>
      {isOpen && <Json value={chunk} />}
    </details>
  );
});
