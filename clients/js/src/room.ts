import type { AbstractChat, ChatInit, ChatRequestOptions, ChatTransport } from "ai";
import type { UIMessage, UIMessageChunk } from "ai";
import { disconnected, hasCode, hasStatus } from "./errors.ts";
import { isEnding, withDefaults } from "./frames.ts";
import { endingWith, lastAnswer } from "./messages.ts";
import { newMessages, type SendOptions } from "./outgoing.ts";
import { withLocalAnswers } from "./pauses.ts";
import { roomActions, type RoomActions } from "./room-actions.ts";
import { RoomPauses } from "./room-pauses.ts";
import type { RoomOptions, RoomState } from "./room-types.ts";
import { RoomUnsent } from "./room-unsent.ts";
import { RoomView } from "./room-view.ts";
import { emptyIfRestarted, isRestarted } from "./take-back.ts";

/** Milliseconds between updates. A burst of frames becomes one. */
export const UPDATE_INTERVAL = 50;

const BROKEN_STREAM = ["disconnected", "diverged", "crashed"];

/** A request of this tab, from the send until its reader is done. */
interface OwnRequest {
  detach: AbortController;
  /** Whether it adds to the end of the chat, and so may wait behind other runs. */
  isAppend: boolean;
  answerId?: string | undefined;
}

/**
 * Keeps an AI SDK `Chat` in step with everyone else in the chat. It needs no framework.
 *
 * The tab's own runs reach the chat as usual, as the streams of its sends. All other runs are
 * folded beside it and set as its messages, so they set off no client tool and no resubmit.
 */
export class Room<Message extends UIMessage, Chat extends AbstractChat<Message>> {
  readonly chat: Chat;
  readonly actions: RoomActions<Message>;
  /** May be replaced. Callbacks are looked up when they are needed, and `name` by `join`. */
  options: RoomOptions<Message>;
  /** Replaced whole at each change. */
  state: RoomState<Message> = {
    connection: "connecting",
    refusal: undefined,
    activity: "idle",
    hasEarlier: false,
    unsent: [],
    members: [],
    self: undefined,
  };
  readonly #listeners = new Set<() => void>();
  /** The ids that the server has had. A user message with another one has not arrived yet. */
  readonly #arrived = new Set<string>();
  readonly #pauses = new RoomPauses<Message>(this, ({ id }) => this.#arrived.has(id));
  readonly #unsent = new RoomUnsent<Message>(this);
  #view: RoomView<Message> | undefined;
  #own: OwnRequest | undefined;
  /** The answer that this tab last asked for, until the room has seen it end. */
  #lastAnswerId: string | undefined;
  #hasLeft = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(options: RoomOptions<Message>, createChat: (init: ChatInit<Message>) => Chat) {
    this.options = options;
    const transport: ChatTransport<Message> = {
      sendMessages: (send) => this.#send(send),
      reconnectToStream: async () => null,
    };
    this.chat = createChat({
      id: options.id,
      transport,
      onToolCall: (call) => this.options.onToolCall?.(call),
      onFinish: (result) => isRestarted(result.message) || this.options.onFinish?.(result),
      onError: (error) => this.options.onError?.(error),
      sendAutomaticallyWhen: ({ messages }) =>
        emptyIfRestarted(messages) || this.#pauses.shouldContinue(messages),
    });
    this.actions = roomActions<Message>(this);
    // A chat that waits for a queued message reports a reply to an earlier answer in no other way.
    for (const name of ["addToolOutput", "addToolApprovalResponse"]) {
      const reply = Reflect.get(this.chat, name) as ((reply: unknown) => Promise<void>) | undefined;
      const reported = (given: unknown) => {
        this.#pauses.moveAnswerLast();
        return reply!(given).then(() => this.#scheduleUpdate());
      };
      if (reply) Reflect.set(this.chat, name, reported);
    }
  }

  /** Watches the chat until the returned function is called. Leaving stops no run. */
  join(): () => void {
    const left = new AbortController();
    this.#hasLeft = false;
    const showUnsent = () => {
      if (left.signal.aborted) return;
      this.#unsent.show();
      this.#set({ unsent: this.#unsent.list() });
    };
    const unsubscribe = this.options.transport.subscribe(showUnsent);
    queueMicrotask(showUnsent);
    this.#watch(left.signal).catch((refusal) => {
      if (!left.signal.aborted) this.#set({ connection: "refused", refusal, activity: "idle" });
    });
    return () => {
      left.abort();
      unsubscribe();
      this.#hasLeft = true;
      this.#view = undefined;
      // A send that has not arrived is left to get there first.
      if (this.#own?.answerId) this.#own.detach.abort();
    };
  }

  /** Ends the run for everyone, and resolves once the partial answer is saved. */
  readonly stop = async (): Promise<void> => {
    await this.options.transport.stop(this.options.id);
  };

  /** Goes on with a last answer that was stopped, failed, interrupted or cut short. */
  readonly continue = (options?: ChatRequestOptions): Promise<void> => {
    this.#pauses.moveAnswerLast();
    return this.options.transport.continue(this.chat, options);
  };

  /** Adds the page before the first message. Calls that overlap add it once. */
  readonly loadEarlier = async (limit = this.options.limit ?? 50): Promise<void> => {
    const [view, { transport, id }] = [this.#view, this.options];
    const first = view?.first;
    if (!first || !view.hasEarlier) return;
    // One message more than the page tells whether there are earlier ones still.
    const messages = await transport.history(id, { limit: limit + 1, before: first.id });
    if (view.first !== first) return;
    view.addEarlier(messages.slice(-limit), messages.length > limit);
    this.#update(view);
  };

  /** Calls `listener` after each change of `state`, until the returned function is called. */
  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  async #watch(signal: AbortSignal): Promise<void> {
    const { transport, id, name } = this.options;
    const backoff = transport.connection.backoff(signal, Infinity);
    for (;;) {
      const view = new RoomView<Message>();
      // After a lost link, the room asks for as many messages as it shows.
      const limit = this.options.limit && Math.max(this.options.limit, this.chat.messages.length);
      try {
        const replies = transport.connection.request({ type: "join", id, name, limit }, signal);
        for await (const reply of replies) {
          backoff.reset();
          this.#view = view;
          view.apply(reply);
          if (reply.type === "chunk") this.#hear(reply.chunk);
          this.#scheduleUpdate();
        }
        throw disconnected();
      } catch (error) {
        signal.throwIfAborted();
        if (hasCode(error, "crowded")) continue;
        // The server checks a join's credentials again, and they may have expired since. A new join
        // has fresh ones, and its refusal is final.
        const isLapsed = this.#view === view && hasCode(error, "unauthenticated", "internal");
        const isOffline = isLapsed || hasStatus(error, 503);
        this.#view = undefined;
        this.#set({ members: [], ...(isOffline && { connection: "offline" }) });
        // The host may start its sidecar again.
        const isCrash = hasCode(error, "crashed");
        if (isCrash) this.#set({ connection: "refused", refusal: error, activity: "idle" });
        await backoff.wait(isCrash || isLapsed ? disconnected() : error);
      }
    }
  }

  #hear(chunk: UIMessageChunk): void {
    // An error is about what this tab last asked for, and a later answer makes it stale.
    if (chunk.type === "start" && chunk.messageId !== this.#lastAnswerId) this.chat.clearError();
    if (isEnding(chunk)) this.#lastAnswerId = undefined;
    // In a microtask of its own, a callback that throws is reported and the room goes on.
    queueMicrotask(() => {
      this.options.onChunk?.(chunk);
      if (chunk.type.startsWith("data-")) this.options.onData?.(chunk as never);
    });
  }

  async #send(send: SendOptions<Message>): Promise<ReadableStream<UIMessageChunk>> {
    // A chat reads one stream at a time. The rest of the earlier answer comes through the room.
    if (this.#own?.answerId) this.#own.detach.abort();
    const isNew = ({ role }: Message) => role === "user" && send.trigger === "submit-message";
    const news = newMessages(send, this.#lastArrivedId()).filter(isNew);
    const isAppend = news.some(({ id }) => !this.#arrived.has(id));
    const own: OwnRequest = (this.#own = { detach: new AbortController(), isAppend });
    this.#set({ activity: this.#activity() });
    const abortSignal = AbortSignal.any([own.detach.signal, send.abortSignal ?? own.detach.signal]);
    const { readable, writable } = new TransformStream<UIMessageChunk, UIMessageChunk>({
      transform: (chunk, output) => {
        if (chunk.type === "start") {
          own.answerId = chunk.messageId;
          this.#lastAnswerId = chunk.messageId ?? this.#lastAnswerId;
        }
        if (this.#hasLeft || own !== this.#own) own.detach.abort();
        else output.enqueue(chunk);
      },
    });
    const done = () => {
      if (this.#own === own) this.#own = undefined;
      this.#scheduleUpdate();
    };
    withDefaults(send.body, this.options)
      .then((body) => this.options.transport.sendMessages({ ...send, body, abortSignal }))
      .then(
        (stream) => stream.pipeTo(writable),
        (error) => writable.abort(error),
      )
      .then(done, done);
    return readable;
  }

  #lastArrivedId(): string | undefined {
    return this.chat.messages.findLast(({ id }) => this.#arrived.has(id))?.id;
  }

  #scheduleUpdate(): void {
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      const view = this.#view;
      view?.flush();
      setTimeout(() => this.#update(view));
    }, UPDATE_INTERVAL);
  }

  #update(view: RoomView<Message> | undefined): void {
    const shared = view === this.#view ? view?.messages : undefined;
    if (!view || !shared) return this.#set({ activity: this.#activity() });
    for (const { id } of shared) this.#arrived.add(id);
    // While this tab's request is ahead of the room, the chat shows more than the room knows.
    const own = this.#own;
    const isQueued = own !== undefined && own.isAppend && !own.answerId;
    const isBehind =
      own && (own.answerId ? !this.#arrived.has(own.answerId) : !isQueued && !view.isRunning);
    if (!isBehind) this.chat.messages = this.#merge(shared);
    // The room shows what a broken stream missed, so that error is over unless a message is unsent.
    const { error, lastMessage } = this.chat;
    const isBroken = hasCode(error, ...BROKEN_STREAM);
    if (isBroken && this.#arrived.has(lastMessage?.id ?? "")) this.chat.clearError();
    const { members, self, hasEarlier } = view;
    this.#set({
      connection: "online",
      refusal: undefined,
      members,
      self,
      hasEarlier,
      activity: this.#activity(),
    });
    this.options.transport.noteStored(this.options.id, shared);
    const answer = view.isRunning ? undefined : lastAnswer(shared);
    if (answer && (!own || isQueued)) void this.#pauses.settle(answer, isQueued);
  }

  /** The room's messages, with what only this tab has: its own stream, answers and unsent turns. */
  #merge(shared: Message[]): Message[] {
    const local = this.chat.messages;
    const last = lastAnswer(shared);
    const mine = local.findLast(({ id }) => id === last?.id);
    const merged =
      mine && mine.id === this.#own?.answerId
        ? endingWith(shared, mine)
        : shared.map((message) => (message === last ? withLocalAnswers(message, mine) : message));
    const from = local.findLastIndex(({ id, role }) => role !== "user" || this.#arrived.has(id));
    return merged.concat(local.slice(from + 1));
  }

  #activity(): RoomState["activity"] {
    if (this.#view?.isRunning || this.#own?.answerId) return "streaming";
    return this.#own ? "submitted" : "idle";
  }

  #set(change: Partial<RoomState<Message>>): void {
    const entries = Object.entries(change) as [keyof RoomState, unknown][];
    if (entries.every(([key, value]) => this.state[key] === value)) return;
    this.state = { ...this.state, ...change };
    for (const listener of this.#listeners) listener();
  }
}
