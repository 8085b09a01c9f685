import type { UIMessage, UIMessageChunk } from "ai";
import type { Backoff } from "./backoff.ts";
import type { Connection } from "./connection.ts";
import { disconnected, hasStatus, ManywireError } from "./errors.ts";
import { isEnding, metadataOf, type Request } from "./frames.ts";
import { Outline } from "./outline.ts";
import { ending, replay } from "./replay.ts";

type Chunks = AsyncGenerator<UIMessageChunk, void>;

const INTERRUPTED = "The answer was interrupted.";

/** One answer as one unbroken stream, over however many links it takes. */
export class Answer {
  readonly #connection: Connection;
  readonly #request: Request;
  readonly #signal: AbortSignal;
  readonly #backoff: Backoff;
  /** What the reader holds. */
  readonly #outline = new Outline();
  #started = false;

  /** `request` is a `send` or a `resume`. `continued` is the paused message that a send extends. */
  constructor(
    connection: Connection,
    request: Request,
    signal: AbortSignal,
    continued?: UIMessage,
  ) {
    this.#connection = connection;
    this.#request = request;
    this.#signal = signal;
    this.#backoff = connection.backoff(signal);
    for (const chunk of continued ? replay(continued) : []) this.#outline.add(chunk);
  }

  /** Yields each chunk once, up to the ending. Yields nothing if there is nothing to resume. */
  async *chunks(): Chunks {
    for (let source = this.#ask(); ; source = this.#recover()) {
      try {
        for await (const chunk of source) {
          this.#started = true;
          this.#backoff.reset();
          this.#outline.add(chunk);
          yield chunk;
          if (isEnding(chunk)) return;
        }
        if (!this.#started) return;
        throw disconnected();
      } catch (error) {
        await this.#backoff.wait(error);
      }
    }
  }

  async *#ask(request = this.#request): Chunks {
    for await (const reply of this.#connection.request(request, this.#signal)) {
      if (reply.type === "chunk") yield reply.chunk;
    }
  }

  #resume(): Chunks {
    const { id, headers } = this.#request;
    return this.#ask({ type: "resume", id, headers });
  }

  async *#recover(): Chunks {
    const { messageId } = this.#outline;
    // The server knows a repeated message by its id, and joins the run that it started.
    if (messageId === undefined) return yield* this.#ask();
    if (!this.#started) {
      await this.#repeatContinuation();
      yield { type: "start", messageId };
    }
    const lacking = this.#outline.catchUp();
    let isReplayed = false;
    for await (const chunk of this.#resume()) {
      if (chunk.type === "start" && chunk.messageId !== messageId) break;
      isReplayed = true;
      const rest = lacking(chunk);
      if (rest) yield rest;
    }
    if (!isReplayed) yield* this.#fromHistory();
  }

  /** Makes sure that a continuation has arrived. Its chunks are then had by resuming. */
  async #repeatContinuation(): Promise<void> {
    // A repeat would wait for the end of the run that the first try started.
    for await (const chunk of this.#resume()) {
      const isOurs = chunk.type === "start" && chunk.messageId === this.#outline.messageId;
      if (isOurs && metadataOf({ metadata: chunk.messageMetadata }).outcome !== "paused") return;
      break;
    }
    try {
      for await (const _ of this.#ask()) break;
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
    }
  }

  /** The run is too long over to be resumed, or the server was restarted. */
  async *#fromHistory(): Chunks {
    const { id, headers } = this.#request;
    const request: Request = { type: "history", id, headers };
    const history = await this.#connection.call<UIMessage[]>(request, this.#signal);
    const stored = history.findLast((message) => message.id === this.#outline.messageId);
    if (!stored) {
      yield* this.#outline.closing(INTERRUPTED);
      throw new ManywireError("The server no longer has this answer.", "diverged", 409);
    }
    const isInterrupted = metadataOf(stored).outcome === "interrupted";
    const lacking = this.#outline.catchUp();
    try {
      for (const chunk of replay(stored)) {
        const rest = lacking(chunk);
        if (rest) yield rest;
      }
    } catch (error) {
      // A server that died has saved less than it sent, and has closed what it saved.
      if (!isInterrupted) throw error;
    }
    if (isInterrupted) yield* this.#outline.closing(INTERRUPTED);
    yield ending(stored);
  }
}
