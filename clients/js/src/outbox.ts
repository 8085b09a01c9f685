import { generateId, type UIMessage } from "ai";
import { hasStatus, ManywireError } from "./errors.ts";
import type { SendRequest } from "./frames.ts";
import { UnsentStore, type StorageOptions } from "./unsent-store.ts";

/** A user's message that is not in its chat's history yet. */
export interface Unsent<Message extends UIMessage = UIMessage> {
  chatId: string;
  message: Message;
  /** The server lacks a `waiting` message, and has a `queued` one. A `failed` one stays unsent. */
  status: "waiting" | "queued" | "failed";
  /** Whether it is to replace the message that has its id. */
  isEdit: boolean;
  /** Whether it is in `storage`, and so outlasts a reload. */
  isSaved: boolean;
  /** Why it failed. */
  error: Error | undefined;
}

/** One request with a user's messages, from the send until its answer starts. */
export interface Delivery<Message extends UIMessage = UIMessage> {
  readonly request: SendRequest<Message>;
  /** Resolves when the chat's earlier messages have gone. */
  readonly turn: Promise<unknown>;
  /** Aborting it ends the request. */
  readonly cancel: AbortController;
  onAccepted(): void;
  onStarted(): void;
  onFailed(error: Error): void;
}

interface Entry<Message extends UIMessage> extends Pick<Unsent, "status" | "isSaved" | "error"> {
  key: string;
  request: SendRequest<Message>;
  cancel: AbortController;
  /** Resolves when the next message may follow. It is undefined from then on. */
  blocking: Promise<unknown> | undefined;
}

const RELOADED = new ManywireError("The page was closed before this was sent.", "closed", 500);

/**
 * Keeps each message until the server has begun to answer it, and lets a chat's messages go one at
 * a time. The server knows a repeat by the message's id, so sending one again is always safe.
 */
export class Outbox<Message extends UIMessage> {
  /** Replaced whole at each change. */
  unsent: Unsent<Message>[] = [];
  readonly #store: UnsentStore<Message>;
  readonly #entries = new Set<Entry<Message>>();
  /** The ids of messages that were taken back, or that the server will never take. */
  readonly #dropped = new Set<string>();
  readonly #listeners = new Set<() => void>();

  constructor(options: StorageOptions, closed: AbortSignal) {
    this.#store = new UnsentStore(options);
    this.#store.onTakenBack((messageId) => this.#withdraw(messageId), closed);
  }

  /** Takes over what an earlier page left in the storage, and returns what is to be sent. */
  restore(): Delivery<Message>[] {
    return this.#store.load().flatMap(({ key, request, error }) => {
      // An edit may have arrived already, and a repeat would hide the turns that followed it.
      if (!error && !isEdit(request)) return this.#deliver(this.#enter(key, request));
      const { message, code, status } = error ?? RELOADED;
      this.#fail(this.#enter(key, request), new ManywireError(message, code, status));
      return [];
    });
  }

  /** The request's messages leave any earlier request that had them. */
  add(request: SendRequest<Message>): Delivery<Message> {
    const ids = request.messages.map(({ id }) => id);
    for (const id of ids) this.#dropped.delete(id);
    for (const entry of this.#entriesOf(request.id)) this.#remove(entry, ids);
    return this.#deliver(this.#enter(generateId(), request));
  }

  find(messageId: string): Unsent<Message> | undefined {
    return this.unsent.find(({ message }) => message.id === messageId);
  }

  isDropped(messageId: string): boolean {
    return this.#dropped.has(messageId);
  }

  takeBack(messageId: string): Message | undefined {
    const message = this.#withdraw(messageId);
    if (message) this.#store.announceTakenBack(messageId);
    return message;
  }

  /** Forgets the failed messages that turn out to have arrived. */
  noteStored(chatId: string, messages: Message[]): void {
    for (const entry of this.#entriesOf(chatId)) {
      if (entry.status !== "failed" || isEdit(entry.request)) continue;
      this.#remove(entry, idsOf(messages));
    }
  }

  subscribe(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  #withdraw(messageId: string): Message | undefined {
    const found = this.find(messageId);
    if (!found || found.status === "queued") return undefined;
    if (!found.isEdit) this.#dropped.add(messageId);
    for (const entry of this.#entriesOf(found.chatId)) this.#remove(entry, [messageId]);
    return found.message;
  }

  #entriesOf(chatId: string): Entry<Message>[] {
    return [...this.#entries].filter(({ request }) => request.id === chatId);
  }

  #enter(key: string, request: SendRequest<Message>): Entry<Message> {
    const state = { status: "waiting", isSaved: false, error: undefined } as const;
    const entry = { key, request, cancel: new AbortController(), blocking: undefined, ...state };
    this.#entries.add(entry);
    return entry;
  }

  #deliver(entry: Entry<Message>): Delivery<Message> {
    const { request, cancel } = entry;
    const ahead = this.#entriesOf(request.id).flatMap(({ blocking }) => blocking ?? []);
    // Its writer has seen no answer to the message before it, and so cannot mean to interrupt one.
    if (ahead.length > 0) request.body = { whenBusy: "queue", ...request.body };
    let unblock!: () => void;
    entry.blocking = new Promise<void>((resolve) => (unblock = resolve));
    const release = () => {
      entry.blocking = undefined;
      unblock();
    };
    cancel.signal.addEventListener("abort", release);
    this.#publish(entry);
    return {
      request,
      cancel,
      turn: Promise.all(ahead),
      onAccepted: () => {
        // A backlog goes on only when this answer starts, since the server's queue is short.
        if (ahead.length === 0) release();
        entry.status = "queued";
        this.#publish(entry);
      },
      onStarted: () => {
        release();
        this.#entries.delete(entry);
        this.#publish(entry);
      },
      onFailed: (error) => {
        release();
        // After `disconnect`, the message stays in the storage for the next transport.
        if (error.name !== "AbortError") this.#fail(entry, error);
      },
    };
  }

  #fail(entry: Entry<Message>, error: Error): void {
    const { request } = entry;
    if (hasStatus(error, 400, 413) && !isEdit(request)) {
      this.#dropped.add(request.messages.at(-1)!.id);
    }
    Object.assign(entry, { status: "failed", error });
    this.#publish(entry);
  }

  #remove(entry: Entry<Message>, ids: string[]): void {
    const rest = entry.request.messages.filter(({ id }) => !ids.includes(id));
    if (rest.length === entry.request.messages.length) return;
    if (rest.length > 0) entry.request.messages = rest;
    else {
      this.#entries.delete(entry);
      entry.cancel.abort();
    }
    this.#publish(entry);
  }

  #publish(changed: Entry<Message>): void {
    const { key, request, error } = changed;
    changed.isSaved = this.#store.save({
      key,
      request: this.#entries.has(changed) ? request : { ...request, messages: [] },
      error: error && { code: "internal", status: 500, ...error, message: error.message },
    });
    this.unsent = [...this.#entries].flatMap(({ request, status, isSaved, error }) => {
      const facts = { chatId: request.id, status, isEdit: isEdit(request), isSaved, error };
      return request.messages.map((message) => ({ ...facts, message }));
    });
    // A listener may take a message back, which must not happen in the middle of a change.
    for (const listener of this.#listeners) queueMicrotask(listener);
  }
}

function isEdit({ messageId }: SendRequest<UIMessage>): boolean {
  return messageId !== undefined;
}

function idsOf(messages: UIMessage[]): string[] {
  return messages.map(({ id }) => id);
}
