/**
 * The server resumes a stream by replaying the whole message, and versions of `ai` differ in what
 * they do with chunks that they have had. So a reader is never shown a replay: it is compared, part
 * by part, with an outline of what the reader holds, and only the difference is passed on. A
 * replay that is shorter may still catch up, since a repeated step can come out the same.
 */

import type { UIMessageChunk } from "ai";
import { isEnding } from "./frames.ts";

/** The reader holds something that the server's message does not. */
export class Mismatch extends Error {}

/** The fields that tell which part a chunk belongs to, and what it adds. */
interface Fields {
  type: string;
  id?: string;
  toolCallId?: string;
  toolName?: string;
  url?: string;
  input?: unknown;
  approvalId?: string;
  delta?: string;
  inputTextDelta?: string;
  data?: unknown;
  dynamic?: boolean;
  preliminary?: boolean;
  transient?: boolean;
}

interface Part {
  /** `text`, `reasoning`, `tool`, or the type of the one chunk that makes the part. */
  kind: string;
  opening: Fields;
  /** The text, or a tool's streamed input. */
  text: string;
  /** A data part's value, or a tool's whole input. */
  value?: unknown;
  stage: number;
}

const PRELIMINARY = 4;
const DONE = 5;

/** How far a chunk takes its part. A part never goes back. */
function stageOf({ type, preliminary }: Fields): number {
  if (type.endsWith("-start") || type.endsWith("-delta")) return 0;
  if (type === "tool-input-available") return 1;
  if (type === "tool-approval-request") return 2;
  if (type === "tool-approval-response") return 3;
  return preliminary ? PRELIMINARY : DONE;
}

const PARTLESS = new Set(["start", "finish", "abort", "error", "message-metadata", "finish-step"]);

/** The parts of one message, in order, with how far each has come. */
export class Outline {
  messageId: string | undefined;
  readonly #parts: Part[] = [];
  readonly #positions = new Map<string, number>();

  /** Whether `reset-step` would remove anything. */
  get hasPartsInLastStep(): boolean {
    return (this.#parts.at(-1)?.kind ?? "start-step") !== "start-step";
  }

  /** Folds a chunk in, and returns the position of the part that it belongs to, if any. */
  add(chunk: UIMessageChunk): number | undefined {
    const fields: Fields = chunk;
    if (chunk.type === "start") this.messageId = chunk.messageId;
    if (fields.type === "reset-step") return void this.#resetStep();
    if (PARTLESS.has(fields.type) || fields.transient) return undefined;
    const position = this.#locate(fields);
    const part = this.#parts[position]!;
    part.text += fields.delta ?? fields.inputTextDelta ?? "";
    if (fields.type === "tool-input-available") part.value = fields.input;
    else if ("data" in fields) part.value = fields.data;
    part.stage = part.kind.startsWith("data-") ? DONE : stageOf(fields);
    return position;
  }

  /**
   * Returns a filter for one replay and the live chunks after it. The filter gives what this
   * outline lacks of each chunk; the caller adds that. It throws `Mismatch` if the two differ.
   */
  catchUp(): (chunk: UIMessageChunk) => UIMessageChunk | undefined {
    const replayed = new Outline();
    return (chunk) => {
      const position = replayed.add(chunk);
      if (chunk.type === "start") {
        return { type: "message-metadata", messageMetadata: chunk.messageMetadata };
      }
      const isBehind = replayed.#parts.length < this.#parts.length;
      if (isBehind && isEnding(chunk)) throw new Mismatch();
      // The end of an earlier step would make the reader forget the text that it has open.
      if (isBehind && chunk.type === "finish-step") return;
      const held = position === undefined ? undefined : this.#parts[position];
      return held ? (lacking(held, replayed.#parts[position!]!, chunk) as UIMessageChunk) : chunk;
    };
  }

  /** Chunks that close every part that is still open. */
  closing(errorText: string): UIMessageChunk[] {
    return this.#parts
      .filter(({ stage }) => stage < DONE)
      .map(({ kind, opening: { id, toolCallId, dynamic } }) =>
        kind === "tool"
          ? { type: "tool-output-error", toolCallId, dynamic, errorText }
          : { type: `${kind}-end`, id },
      ) as UIMessageChunk[];
  }

  #locate(chunk: Fields): number {
    const { type, id, toolCallId, approvalId } = chunk;
    const kind = /^(text|reasoning(?!-file)|tool)-/.exec(type)?.[1] ?? type;
    const name = toolCallId ?? id;
    const key = type === "tool-approval-response" ? `approval ${approvalId}` : `${kind} ${name}`;
    // Text ids may be used again once their part has ended.
    const isNew = type === `${kind}-start` || (name ?? approvalId) === undefined;
    let position = isNew ? undefined : this.#positions.get(key);
    if (position === undefined) {
      position = this.#parts.push({ kind, opening: chunk, text: "", stage: 0 }) - 1;
      this.#positions.set(key, position);
    }
    if (approvalId) this.#positions.set(`approval ${approvalId}`, position);
    return position;
  }

  #resetStep(): void {
    const kept = this.#parts.findLastIndex(({ kind }) => kind === "start-step") + 1;
    this.#parts.length = kept;
    for (const [key, position] of this.#positions) {
      if (position >= kept) this.#positions.delete(key);
    }
  }
}

/** What `held` lacks of a chunk that has just been folded into `replayed`. */
function lacking(held: Part, replayed: Part, chunk: Fields): Fields | undefined {
  if (chunk === replayed.opening && identityOf(held) !== identityOf(replayed)) throw new Mismatch();
  if (held.kind.startsWith("data-")) {
    if (isSameJson(held.value, chunk.data)) return undefined;
    // Only data with an id can be updated in place.
    if (chunk.id === undefined) throw new Mismatch();
    return chunk;
  }
  // A replay may give a text part another id than the reader knows it by.
  const renamed = chunk.id === held.opening.id ? chunk : { ...chunk, id: held.opening.id };
  const delta = chunk.delta ?? chunk.inputTextDelta;
  if (delta === undefined) {
    if (replayed.stage > 0 && !isSameContent(held, replayed)) throw new Mismatch();
    const isProgress = replayed.stage === PRELIMINARY && held.stage === PRELIMINARY;
    return replayed.stage > held.stage || isProgress ? renamed : undefined;
  }
  if (held.kind === "tool" && held.stage > 0) return undefined;
  const offset = replayed.text.length - delta.length;
  const known = held.text.slice(offset, replayed.text.length);
  if (offset > held.text.length || !delta.startsWith(known)) throw new Mismatch();
  if (known === delta) return undefined;
  if (held.stage > 0) throw new Mismatch();
  const field = held.kind === "tool" ? "inputTextDelta" : "delta";
  return { ...renamed, [field]: delta.slice(known.length) };
}

function identityOf({ kind, opening: { id, toolCallId, toolName, url } }: Part): string {
  return [kind, kind.startsWith("data-") && id, toolCallId, toolName, url].join(" ");
}

/** Compares the text or the tool input of a part that the replay has completed. */
function isSameContent(held: Part, replayed: Part): boolean {
  if (held.kind !== "tool") return held.text === replayed.text;
  const areBothWhole = held.value !== undefined && replayed.value !== undefined;
  return !areBothWhole || isSameJson(held.value, replayed.value);
}

function isSameJson(first: unknown, second: unknown): boolean {
  return JSON.stringify(first) === JSON.stringify(second);
}
