import type {
  AbstractChat,
  ChatRequestOptions,
  ChatTransport,
  UIMessage,
  UIMessageChunk,
} from "ai";
import { Answer } from "./answer.ts";
import type { Channel } from "./channels.ts";
import { Claims } from "./claims.ts";
import { Connection, type ConnectionOptions } from "./connection.ts";
import { hasStatus, ManywireError } from "./errors.ts";
import { metadataOf, withDefaults } from "./frames.ts";
import type { ChatPage, Request, SendDefaults } from "./frames.ts";
import { noteStoredDecisions } from "./pauses.ts";
import { isRestarted, RESTARTED_TEXT } from "./take-back.ts";

export type SendOptions<Message extends UIMessage> = Parameters<
  ChatTransport<Message>["sendMessages"]
>[0];
type ResumeOptions = Parameters<ChatTransport<UIMessage>["reconnectToStream"]>[0] & {
  abortSignal?: AbortSignal | undefined;
};
type Chunks = AsyncGenerator<UIMessageChunk, void>;

/**
 * A `ChatTransport` for `useChat` over any channel. One serves every chat of a page.
 *
 * It connects when it is first used, and after a lost link or a restart it goes on where the reader was.
 */
export class ManywireTransport<
  Message extends UIMessage = UIMessage,
> implements ChatTransport<Message> {
  readonly resumeStreamIsReplay = true;
  /** @internal */
  readonly connection: Connection;
  /** @internal */
  readonly claims = new Claims();
  /** By chat, a send whose first chunk has not come. */
  readonly #starting = new Map<string, Promise<unknown>>();
  /** By chat, the last message that `history` gave, until a resume has compared it. */
  readonly #loaded = new Map<string, { id: string; outcome: string | undefined }>();
  /** Messages that the server will never take, which are left out of later sends. */
  readonly #refused = new Set<string>();
  readonly #defaults: SendDefaults;

  constructor(channel: Channel, options: ConnectionOptions & SendDefaults = {}) {
    this.#defaults = options;
    this.connection = new Connection(channel, options);
  }

  /** Sends what the server lacks. Aborting leaves the run going; `stop` ends it. */
  async sendMessages(options: SendOptions<Message>): Promise<ReadableStream<UIMessageChunk>> {
    const { chatId, trigger, messageId, headers, body } = options;
    const news = newMessages(options);
    const last = news.at(-1);
    if (last && isRestarted(last)) return this.#refill(last, options);
    if (last) this.#refused.delete(last.id);
    const messages = news.filter(({ id }) => !this.#refused.has(id));
    const continued =
      trigger !== "regenerate-message" && last?.role === "assistant" ? last : undefined;
    const request: Request = {
      type: "send",
      id: chatId,
      messages,
      trigger,
      messageId,
      headers,
      body: withDefaults(body, this.#defaults),
    };
    const { first, stream } = this.#read(chatId, request, options.abortSignal, continued);

    const starting = first.catch((error) => {
      if (last?.role === "user" && hasStatus(error, 400, 413)) this.#refused.add(last.id);
    });
    this.#loaded.delete(chatId);
    this.#starting.set(chatId, starting);
    void starting.then(
      () => this.#starting.get(chatId) === starting && this.#starting.delete(chatId),
    );
    return stream;
  }

  /** Replays the answer that is being written or has just ended, unless `history` gave it. */
  async reconnectToStream(options: ResumeOptions): Promise<ReadableStream<UIMessageChunk> | null> {
    const { chatId, headers, abortSignal } = options;
    const loaded = this.#loaded.get(chatId);
    this.#loaded.delete(chatId);
    const request: Request = { type: "resume", id: chatId, headers };
    const { first, stream } = this.#read(chatId, request, abortSignal);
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

  /** The chat's messages, without the answer that is being written. */
  async history(chatId: string): Promise<Message[]> {
    const messages = await this.connection.call<Message[]>({ type: "history", id: chatId });
    const last = messages.at(-1);
    if (last) {
      this.#loaded.set(chatId, { id: last.id, outcome: metadataOf(last).outcome });
      noteStoredDecisions(last);
    }
    return messages;
  }

  /** A page of the user's chats, newest first. */
  list(page: { limit?: number; cursor?: string } = {}): Promise<ChatPage> {
    return this.connection.call({ type: "list", ...page });
  }

  /** Erases a chat. */
  async delete(chatId: string): Promise<void> {
    await this.connection.call({ type: "delete", id: chatId });
  }

  /** Ends every stream and the link, for good. No run stops. */
  disconnect(): void {
    this.connection.close();
  }

  /** Replays a whole answer into the message that `isReadyToContinue` has emptied. */
  #refill(emptied: Message, { chatId, headers, abortSignal }: SendOptions<Message>) {
    if (emptied.parts.length > 0) throw new ManywireError(RESTARTED_TEXT, "diverged", 409);
    return this.#read(chatId, { type: "resume", id: chatId, headers }, abortSignal, emptied).stream;
  }

  #read(chatId: string, request: Request, abortSignal?: AbortSignal, continued?: Message) {
    const cancelled = new AbortController();
    const signal = AbortSignal.any([cancelled.signal, ...(abortSignal ? [abortSignal] : [])]);
    const answer = new Answer(this.connection, request, signal, continued);
    const asked = request.type === "send";
    const chunks: Chunks = this.claims.guard(chatId, answer.chunks(), { asked, continued });
    const opening = chunks.next();
    let next: typeof opening | undefined = opening;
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

/** The message that a request is about, and before it any that a failed send left behind. */
export function newMessages<Message extends UIMessage>(
  request: Pick<SendOptions<Message>, "messages" | "trigger" | "messageId">,
): Message[] {
  const { messages, trigger, messageId } = request;
  const named = messages.findIndex(({ id }) => trigger === "submit-message" && id === messageId);
  const upTo = named < 0 ? messages : messages.slice(0, named + 1);
  if (upTo.at(-1)?.role !== "user") return upTo.slice(-1);
  return upTo.slice(upTo.findLastIndex(({ role }) => role !== "user") + 1);
}
