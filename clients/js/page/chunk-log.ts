import type { UIMessageChunk } from "ai";
import { isEnding } from "../src/frames.ts";

export interface Entry {
  number: number;
  /** Milliseconds since the run's `start` arrived. */
  at: number;
  chunk: UIMessageChunk;
}

const KEPT = 200;
const NOTICE_INTERVAL = 80;

/** The latest chunks of the latest run, and the status line that they leave. */
export class ChunkLog {
  entries: Entry[] = [];
  count = 0;
  statusLine = "";
  /** When the first delta came, as this tab saw it. */
  firstDeltaAt: number | undefined;
  /** Changes when listeners are told, so that React sees one value for a whole render. */
  version = 0;
  #startedAt = performance.now();
  #timer: ReturnType<typeof setTimeout> | undefined;
  readonly #listeners = new Set<() => void>();

  readonly add = (chunk: UIMessageChunk): void => {
    if (chunk.type === "start") {
      this.entries = [];
      this.count = 0;
      this.firstDeltaAt = undefined;
      this.#startedAt = performance.now();
    }
    const at = performance.now() - this.#startedAt;
    if (chunk.type.endsWith("-delta")) this.firstDeltaAt ??= at;
    this.entries.push({ number: ++this.count, at, chunk });
    if (this.entries.length > KEPT) this.entries.shift();

    if (chunk.type === "data-agent-state") {
      const text = (chunk.data as { text?: unknown } | null)?.text;
      this.statusLine = typeof text === "string" ? text : "";
    } else if (chunk.type === "start" || chunk.type === "text-start" || isEnding(chunk)) {
      this.statusLine = "";
    }
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      this.version++;
      for (const listener of this.#listeners) listener();
    }, NOTICE_INTERVAL);
  };

  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };
}
