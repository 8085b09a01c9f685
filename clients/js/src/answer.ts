import type { UIMessage, UIMessageChunk } from "ai";
import type { Connection } from "./connection.ts";
import { disconnected, hasStatus, ManywireError } from "./errors.ts";
import { isEnding, withDefaults, type Request, type SendDefaults } from "./frames.ts";
import { isAnswer, metadataOf } from "./messages.ts";
import type { Delivery } from "./outbox.ts";
import { Mismatch, Outline } from "./outline.ts";
import { noteStoredDecision, noteStoredDecisions } from "./pauses.ts";
import { ending, replay } from "./replay.ts";
import { canResetStep, RESET_STEP, RESTARTED } from "./take-back.ts";

type Chunks = AsyncGenerator<UIMessageChunk, void>;

const INTERRUPTED = "The answer was interrupted.";
/** How far back a regenerated answer is looked for. Only posts and later turns come after it. */
const RECENT_MESSAGES = 20;

export interface AnswerOptions {
  /** The message that the request extends. */
  continued?: UIMessage | undefined;
  /** Set if the request has a user's new message. */
  delivery?: Delivery | undefined;
}

/** One answer as one unbroken stream, over however many links it takes. */
export class Answer {
  readonly #connection: Connection;
  readonly #request: Request;
  readonly #signal: AbortSignal;
  readonly #defaults: SendDefaults;
  readonly #delivery: Delivery | undefined;
  /** What the reader holds. */
  readonly #outline = new Outline();
  readonly #continued: UIMessage | undefined;
  #started = false;
  /** The answer that a regeneration replaces, once that has been looked up. */
  #replaced: { id: string | undefined } | undefined;

  /** `request` is a `send` or a `resume`. */
  constructor(
    connection: Connection,
    request: Request,
    signal: AbortSignal,
    defaults: SendDefaults,
    { continued, delivery }: AnswerOptions,
  ) {
    this.#connection = connection;
    this.#request = request;
    this.#signal = signal;
    this.#continued = continued;
    this.#defaults = defaults;
    this.#delivery = delivery;
    for (const chunk of continued ? replay(continued) : []) this.#outline.add(chunk);
  }

  /** Yields each chunk once, up to the ending. Yields nothing if there is nothing to resume. */
  async *chunks(): Chunks {
    const [connection, signal] = [this.#connection, this.#signal];
    const backoff = connection.backoff(signal);
    const opening = this.#delivery && connection.backoff(signal, connection.timeout ?? Infinity);
    await this.#delivery?.turn;
    const isRefill = this.#request.type === "resume" && this.#continued;
    for (let source = isRefill ? this.#recover() : this.#begin(); ; source = this.#recover()) {
      try {
        for await (const chunk of source) {
          this.#started = true;
          backoff.reset();
          this.#outline.add(chunk);
          this.#noteDecisions(chunk);
          yield chunk;
          if (isEnding(chunk)) return;
        }
        if (!this.#started) return;
        throw disconnected();
      } catch (error) {
        if (!(error instanceof Mismatch)) {
          await (opening && !this.#started ? opening : backoff).wait(error);
        } else if (this.#outline.hasPartsInLastStep && (await canResetStep())) {
          this.#outline.add(RESET_STEP);
          yield RESET_STEP;
        } else {
          return yield RESTARTED;
        }
      }
    }
  }

  /** Notes the decisions on approvals that a chunk shows the server to have. */
  #noteDecisions(chunk: UIMessageChunk): void {
    if (chunk.type === "start" && this.#continued) noteStoredDecisions(this.#continued);
    else if ("approved" in chunk) noteStoredDecision(this.#outline.messageId!, chunk.approvalId);
  }

  /** Makes the request, also again if no chunk of its answer has come. */
  async *#begin(): Chunks {
    const request = this.#request;
    // The server knows a repeated message by its id, and joins the run that it started. It cannot
    // tell a repeat of a regeneration that has ended from a new one.
    if (request.type === "send" && request.trigger === "regenerate-message" && !this.#delivery) {
      const id = await this.#answerAfter((request.messages as UIMessage[]).at(-1)?.id);
      this.#replaced ??= { id };
      if (id && id !== this.#replaced.id) {
        yield { type: "start", messageId: id };
        return yield* this.#recover();
      }
    }
    yield* this.#ask();
  }

  async #answerAfter(messageId: string | undefined): Promise<string | undefined> {
    const recent = await this.#history(RECENT_MESSAGES);
    const index = recent.findIndex(({ id }) => id === messageId);
    return index < 0 ? undefined : recent.slice(index + 1).find(isAnswer)?.id;
  }

  #history(limit?: number): Promise<UIMessage[]> {
    const { id, headers } = this.#request;
    return this.#connection.call({ type: "history", id, headers, limit }, this.#signal);
  }

  async *#ask(request = this.#request): Chunks {
    if (request.type === "send") {
      request = { ...request, body: await withDefaults(request.body as object, this.#defaults) };
    }
    for await (const reply of this.#connection.request(request, this.#signal)) {
      if (reply.type === "chunk") yield reply.chunk;
      else if (reply.type === "accepted" && !this.#started) this.#delivery?.onAccepted();
    }
  }

  #resume(): Chunks {
    const { id, headers } = this.#request;
    return this.#ask({ type: "resume", id, headers });
  }

  async *#recover(): Chunks {
    const { messageId } = this.#outline;
    if (messageId === undefined) return yield* this.#begin();
    if (!this.#started) {
      if (this.#request.type === "send") await this.#repeatContinuation();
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
      if (chunk.type !== "start" || chunk.messageId !== this.#outline.messageId) break;
      const { outcome } = metadataOf({ metadata: chunk.messageMetadata });
      if (outcome !== metadataOf(this.#continued).outcome) return;
      break;
    }
    try {
      for await (const _ of this.#ask()) break;
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
    }
  }

  /** Yields the rest of an answer that ended too long ago to be resumed. */
  async *#fromHistory(): Chunks {
    const stored = (await this.#history()).findLast(({ id }) => id === this.#outline.messageId);
    if (!stored) {
      yield* this.#outline.closing(INTERRUPTED);
      throw new ManywireError("The server no longer has this answer.", "diverged", 409);
    }
    const lacking = this.#outline.catchUp();
    for (const chunk of [...replay(stored), ending(stored)]) {
      const rest = lacking(chunk);
      if (rest) yield rest;
    }
  }
}
