import type {
  AbstractChat,
  ChatRequestOptions,
  ChatTransport,
  UIMessage,
  UIMessageChunk,
} from "ai";
import { Answer, type AnswerOptions } from "./answer.ts";
import { ChatApi } from "./api.ts";
import type { Channel } from "./channels.ts";
import { Claims } from "./claims.ts";
import type { ConnectionOptions } from "./connection.ts";
import { ManywireError } from "./errors.ts";
import type { HistoryPage, Request, SendDefaults, SendRequest } from "./frames.ts";
import { lastAnswer, metadataOf } from "./messages.ts";
import { Outbox, type Delivery, type Unsent } from "./outbox.ts";
import { extendsOwnCopy, newMessages, type SendOptions } from "./outgoing.ts";
import { noteStoredDecisions } from "./pauses.ts";
import { replay } from "./replay.ts";
import { isRestarted, RESTARTED_TEXT } from "./take-back.ts";
import type { StorageOptions } from "./unsent-store.ts";

export type TransportOptions = ConnectionOptions & SendDefaults & StorageOptions;

type ResumeOptions = Parameters<ChatTransport<UIMessage>["reconnectToStream"]>[0] & {
  abortSignal?: AbortSignal | undefined;
};
type ReadOptions = AnswerOptions & { needsReplay?: boolean };
type Chunks = AsyncGenerator<UIMessageChunk, void>;

/**
 * A `ChatTransport` for `useChat` over any channel. One serves every chat of a page.
 *
 * It connects when it is first used. After a lost link or a restart it goes on where the reader was.
 */
export class ManywireTransport<Message extends UIMessage = UIMessage>
  extends ChatApi<Message>
  implements ChatTransport<Message>
{
  readonly resumeStreamIsReplay = true;
  /** @internal */
  readonly claims = new Claims();
  /** @internal */
  readonly outbox: Outbox<Message>;
  /** By chat, a send whose first chunk has not come. */
  readonly #starting = new Map<string, Promise<unknown>>();
  /** By chat, the last answer that `history` gave, until a resume has compared it. */
  readonly #loaded = new Map<string, { id: string; outcome: string | undefined }>();
  /** By chat, the last user's message that the server is known to have. */
  readonly #lastStored = new Map<string, string>();

  constructor(channel: Channel, options: TransportOptions = {}) {
    super(channel, options);
    this.outbox = new Outbox(options, this.connection.closed);
    for (const delivery of this.outbox.restore()) {
      this.#send(delivery.request, AbortSignal.abort(), { delivery });
    }
  }

  /** The user's messages that are not in a history yet, oldest first. Replaced at each change. */
  get unsent(): Unsent<Message>[] {
    return this.outbox.unsent;
  }

  /** Calls `listener` after each change of `unsent`, until the returned function is called. */
  readonly subscribe = (listener: () => void): (() => void) => this.outbox.subscribe(listener);

  /**
   * Cancels a message that is waiting or has failed, and returns it. One that is on the wire at
   * that moment may still arrive.
   */
  takeBack(messageId: string): Message | undefined {
    return this.outbox.takeBack(messageId);
  }

  /** Sends what the server lacks. Aborting ends neither a message's delivery nor its run. */
  async sendMessages(options: SendOptions<Message>): Promise<ReadableStream<UIMessageChunk>> {
    const { chatId, trigger, headers, body, abortSignal } = options;
    const { outbox } = this;
    const news = newMessages(options, this.#lastStored.get(chatId));
    const last = news.at(-1);
    if (last && isRestarted(last)) return this.#refill(last, options);
    const continued =
      trigger !== "regenerate-message" && last?.role === "assistant" ? last : undefined;
    const isOnItsWay = (id: string) => outbox.find(id) !== undefined && !outbox.find(id)!.error;
    const messages = news.filter(
      ({ id }) => id === last?.id || !(outbox.isDropped(id) || isOnItsWay(id)),
    );
    const shownBefore = options.messages.slice(0, options.messages.lastIndexOf(news[0]!));
    const request: SendRequest<Message> = {
      type: "send",
      id: chatId,
      messages,
      trigger,
      messageId: continued?.id ?? options.messageId,
      previousMessageId: shownBefore.findLast(({ id }) => !outbox.isDropped(id))?.id,
      headers,
      body: { ...body },
    };
    if (last?.role === "user" && (trigger === "submit-message" || outbox.find(last.id))) {
      request.acknowledge = true;
      return this.#send(request, abortSignal, { delivery: outbox.add(request) });
    }
    const needsReplay = continued !== undefined && !extendsOwnCopy(options, continued);
    return this.#send(request, abortSignal, { continued, needsReplay });
  }

  /** Replays the answer that is being written or has just ended, unless `history` gave it. */
  async reconnectToStream(options: ResumeOptions): Promise<ReadableStream<UIMessageChunk> | null> {
    const { chatId, headers, abortSignal } = options;
    const loaded = this.#loaded.get(chatId);
    this.#loaded.delete(chatId);
    const request: Request = { type: "resume", id: chatId, headers };
    const { first, stream } = this.#read(chatId, request, abortSignal, {});
    const start = await first;
    if (start?.type !== "start") return null;
    const { outcome } = metadataOf({ metadata: start.messageMetadata });
    if (!loaded || loaded.id !== start.messageId || loaded.outcome !== outcome) return stream;
    await stream.cancel();
    return null;
  }

  /**
   * Goes on with the chat's last answer, if it is stopped, failed, interrupted or cut short.
   * No tool runs again. `chat` is a `Chat`, or what `useChat` returns.
   */
  continue(chat: Pick<AbstractChat<Message>, "sendMessage">, options?: ChatRequestOptions) {
    // Every release of `ai` lets these options replace the trigger and message that it would name.
    const request = { ...options, trigger: "continue", messageId: undefined };
    return chat.sendMessage(undefined, request);
  }

  /** Ends the chat's run for everyone. True once the partial answer is saved; false if idle. */
  async stop(chatId: string): Promise<boolean> {
    const starting = this.#starting.get(chatId);
    const request: Request = { type: "stop", id: chatId };
    const { stopped } = await this.connection.call<{ stopped: boolean }>(request);
    if (stopped || !starting) return stopped;
    // The stop arrived before the send that it was meant for.
    await starting;
    return (await this.connection.call<{ stopped: boolean }>(request)).stopped;
  }

  override async history(chatId: string, page: HistoryPage = {}): Promise<Message[]> {
    const messages = await super.history(chatId, page);
    if (page.before !== undefined) return messages;
    this.noteStored(chatId, messages);
    const answer = lastAnswer(messages);
    if (answer) this.#loaded.set(chatId, { id: answer.id, outcome: metadataOf(answer).outcome });
    return messages;
  }

  /** @internal Notes that the server has these messages, so that no send repeats them. */
  noteStored(chatId: string, messages: Message[]): void {
    const [last, answer] = [messages.findLast(({ role }) => role === "user"), lastAnswer(messages)];
    if (last) this.#lastStored.set(chatId, last.id);
    if (answer) noteStoredDecisions(answer);
    this.outbox.noteStored(chatId, messages);
  }

  /** Replays a whole answer into the message that `isReadyToContinue` has emptied. */
  #refill(emptied: Message, { chatId, headers, abortSignal }: SendOptions<Message>) {
    if (emptied.parts.length > 0) throw new ManywireError(RESTARTED_TEXT, "diverged", 409);
    const request: Request = { type: "resume", id: chatId, headers };
    return this.#read(chatId, request, abortSignal, { continued: emptied }).stream;
  }

  #send(request: SendRequest<Message>, abortSignal: AbortSignal | undefined, how: ReadOptions) {
    const [chatId, last] = [request.id, request.messages.at(-1)];
    const { first, stream } = this.#read(chatId, request, abortSignal, how);
    const starting = first.then(
      () => last?.role === "user" && this.#lastStored.set(chatId, last.id),
      () => {},
    );
    this.#loaded.delete(chatId);
    this.#starting.set(chatId, starting);
    void starting.then(
      () => this.#starting.get(chatId) === starting && this.#starting.delete(chatId),
    );
    return stream;
  }

  #read(chatId: string, request: Request, abortSignal: AbortSignal | undefined, how: ReadOptions) {
    const { continued, delivery, needsReplay } = how;
    const cancelled = new AbortController();
    const left = AbortSignal.any([cancelled.signal, ...(abortSignal ? [abortSignal] : [])]);
    const signal = delivery?.cancel.signal ?? left;
    const answer = new Answer(this.connection, request, signal, this.defaults, how);
    const asked = request.type === "send";
    const source = needsReplay ? afterReplayOf(continued!, answer.chunks()) : answer.chunks();
    const chunks: Chunks = this.claims.guard(chatId, source, { asked, continued });
    const opening = chunks.next();
    let next: typeof opening | undefined = delivery ? outlast(left, opening, delivery) : opening;
    const stream = new ReadableStream<UIMessageChunk>(
      {
        async pull(controller) {
          const { done, value } = await (next ?? chunks.next());
          next = undefined;
          if (done) controller.close();
          else controller.enqueue(value);
        },
        cancel: () => cancelled.abort(),
      },
      // Reading ahead would count a tool call as run before the reader has had it.
      { highWaterMark: 0 },
    );
    return { first: opening.then(({ value }) => value ?? undefined), stream };
  }
}

/** Lets a delivery go on to its first chunk after its reader has `left`. Returns the reader's wait. */
function outlast<First>(left: AbortSignal, first: Promise<First>, delivery: Delivery) {
  const leaving = new Promise<never>((_, reject) => {
    const gone = AbortSignal.any([left, delivery.cancel.signal]);
    if (gone.aborted) reject(gone.reason);
    gone.addEventListener("abort", () => reject(gone.reason));
  });
  first.then(() => {
    delivery.onStarted();
    leaving.catch((reason) => delivery.cancel.abort(reason));
  }, delivery.onFailed);
  const waiting = Promise.race([first, leaving]);
  // A message that was restored from the storage has no reader.
  waiting.catch(() => {});
  return waiting;
}

/** Puts the chunks of a whole message before those that continue it. */
async function* afterReplayOf(message: UIMessage, chunks: Chunks): Chunks {
  for await (const chunk of chunks) {
    if (chunk.type === "start") {
      yield* replay(message);
      yield { type: "message-metadata", messageMetadata: chunk.messageMetadata };
    } else yield chunk;
  }
}
