import type { UIMessage, UIMessageChunk } from "ai";
import type { Reply } from "../src/frames.ts";
import { metadataOf } from "../src/messages.ts";
import { replay } from "../src/replay.ts";
import type { SendOptions } from "../src/outgoing.ts";
import type { Routes } from "./routes.ts";

type Send = SendOptions<UIMessage> & { abortSignal: AbortSignal };

interface Listener {
  reply(reply: Reply): void;
  fail(error: unknown): void;
  /** Aborted when the listener has gone. */
  signal: AbortSignal;
}

/**
 * The frames of a `join`, as far as HTTP can give them. Nothing is pushed, so it looks at the chat
 * when it begins, when one of this tab's runs starts, and when a request or a run has ended.
 */
export class HttpJoin {
  readonly #routes: Routes;
  readonly #chatId: string;
  readonly #listener: Listener;
  /** Aborted when a later look or send becomes the source of the frames. */
  #turn = new AbortController();
  /** The send whose stream is the source, if one is. */
  #sender: Send | undefined;

  constructor(routes: Routes, chatId: string, listener: Listener) {
    this.#routes = routes;
    this.#chatId = chatId;
    this.#listener = listener;
  }

  /** Shows the history, and follows runs for as long as there is one. */
  async look(endedId?: string): Promise<void> {
    const signal = this.#takeTurn();
    try {
      const chunks = this.#routes.resume(this.#chatId, signal);
      const { value: start } = await chunks.next();
      const history = await this.#routes.history(this.#chatId, signal);
      this.#showHistory(history, signal);
      if (start?.type !== "start") return;
      if (!history.some(({ id }) => id === start.messageId)) {
        this.#show(start, signal);
        for await (const chunk of chunks) this.#show(chunk, signal);
      } else if (history.at(-1)?.role !== "user" || start.messageId === endedId) {
        // A user's message after the answer has a run of its own by the second look, or is a post.
        return;
      }
      if (!signal.aborted) void this.look(start.messageId);
    } catch (error) {
      if (!signal.aborted) this.#listener.fail(error);
    } finally {
      // A replay that is left unread would hold its connection.
      if (!signal.aborted) this.#turn.abort();
    }
  }

  /**
   * Shows a send's run from the send's own stream, since a resume would take a second connection
   * and miss transient data. Returns the function that shows the chunks after `start`.
   */
  async share(sender: Send, start: UIMessageChunk & { type: "start" }) {
    const signal = this.#takeTurn(sender);
    const history = await this.#routes.history(this.#chatId, sender.abortSignal);
    // A repeated send can get an answer that the chat has moved on from.
    if (history.slice(0, -1).some(({ id }) => id === start.messageId)) return undefined;
    this.#showHistory(history, signal);
    // The stream of a continuation has only the new chunks.
    const last = sender.messages.at(-1)!;
    const metadata = { ...metadataOf(last), ...metadataOf({ metadata: start.messageMetadata }) };
    const opening = last.id === start.messageId ? replay({ ...last, metadata }) : [start];
    for (const chunk of opening) this.#show(chunk, signal);
    return (chunk: UIMessageChunk) => this.#show(chunk, signal);
  }

  /** A send is over. However it ended, the chat may differ from what has been shown. */
  release(sender: Send): void {
    if (!this.#sender || this.#sender === sender) void this.look();
  }

  #takeTurn(sender?: Send): AbortSignal {
    this.#turn.abort();
    this.#turn = new AbortController();
    this.#sender = sender;
    return AbortSignal.any([this.#turn.signal, this.#listener.signal]);
  }

  #showHistory(messages: UIMessage[], signal: AbortSignal): void {
    if (!signal.aborted) this.#listener.reply({ type: "history", from: 0, messages });
  }

  #show(chunk: UIMessageChunk, signal: AbortSignal): void {
    if (!signal.aborted) this.#listener.reply({ type: "chunk", chunk });
  }
}
