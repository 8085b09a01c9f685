import type { UIMessage, UIMessageChunk } from "ai";
import type { Channel, Link } from "../src/channels.ts";
import { ManywireError } from "../src/errors.ts";
import type { Reply, Request } from "../src/frames.ts";
import type { SendOptions } from "../src/outgoing.ts";
import { HttpJoin } from "./http-join.ts";
import { chatPath, type Chunks, type Routes } from "./routes.ts";

type Events = Parameters<Channel>[0];
type Frame = Pick<SendOptions<UIMessage>, "messages" | "trigger" | "messageId"> & {
  type: Request["type"] | "detach";
  requestId: string;
  id: string;
  previousMessageId?: string;
};

/** Carries out a room's frames over HTTP and SSE, so that both wires recover by the same code. */
export function overHttp(routes: Routes): Channel {
  return (events) => new HttpLink(routes, events);
}

class HttpLink implements Link {
  readonly #routes: Routes;
  readonly #events: Events;
  readonly #requests = new Map<string, AbortController>();
  /** By chat. */
  readonly #joins = new Map<string, HttpJoin>();

  constructor(routes: Routes, events: Events) {
    this.#routes = routes;
    this.#events = events;
  }

  send(text: string): void {
    const frame: Frame = JSON.parse(text);
    if (frame.type === "detach") return this.#end(frame.requestId);
    const request = new AbortController();
    this.#requests.set(frame.requestId, request);
    this.#serve(frame, request.signal).catch((error) => this.#fail(frame, error));
  }

  close(): void {
    for (const requestId of this.#requests.keys()) this.#end(requestId);
  }

  async #serve(frame: Frame, signal: AbortSignal): Promise<void> {
    const routes = this.#routes;
    const result = (data: unknown) => this.#finish(frame, { type: "result", data });
    switch (frame.type) {
      case "join":
        return this.#join(frame, signal);
      case "send":
        return this.#relay(frame, this.#send(frame, signal));
      case "resume":
        return this.#relay(frame, routes.resume(frame.id, signal));
      case "history":
        return result(await routes.history(frame.id, signal));
      case "stop":
        return result(await routes.call("POST", chatPath(frame.id, "/stop"), signal));
      case "ping":
        return result(await routes.call("GET", "?limit=1", signal));
      default:
        throw new Error(`A room sends no ${frame.type} frame.`);
    }
  }

  #join(frame: Frame, signal: AbortSignal): Promise<void> {
    const join = new HttpJoin(this.#routes, frame.id, {
      signal,
      reply: (reply) => this.#reply(frame, reply),
      fail: (error) => this.#fail(frame, error),
    });
    this.#joins.set(frame.id, join);
    signal.onabort = () => this.#joins.get(frame.id) === join && this.#joins.delete(frame.id);
    return join.look();
  }

  async *#send(frame: Frame, abortSignal: AbortSignal): Chunks {
    const { id, messages, trigger, messageId, previousMessageId } = frame;
    const body = { previousMessageId };
    const send = { chatId: id, messages, trigger, messageId, body, abortSignal };
    let show: ((chunk: UIMessageChunk) => void) | undefined;
    try {
      for await (const chunk of this.#routes.send(send)) {
        // The join hears first, or the room would put its older history over the new answer.
        if (chunk.type !== "start") show?.(chunk);
        else show = await this.#joins.get(id)?.share(send, chunk);
        yield chunk;
      }
    } finally {
      this.#joins.get(id)?.release(send);
    }
  }

  async #relay(frame: Frame, chunks: Chunks): Promise<void> {
    for await (const chunk of chunks) this.#reply(frame, { type: "chunk", chunk });
    this.#finish(frame, { type: "end" });
  }

  #fail(frame: Frame, error: unknown): void {
    if (!this.#requests.has(frame.requestId)) return;
    const { message, code, status } =
      error instanceof ManywireError ? error : new ManywireError(String(error), "internal", 500);
    if (code === "disconnected") this.#events.close();
    else this.#finish(frame, { type: "error", errorText: message, code, status });
  }

  #finish(frame: Frame, reply: Reply): void {
    this.#reply(frame, reply);
    this.#end(frame.requestId);
  }

  #reply({ requestId }: Frame, reply: Reply): void {
    this.#events.message(JSON.stringify({ ...reply, requestId }));
  }

  #end(requestId: string): void {
    this.#requests.get(requestId)?.abort();
    this.#requests.delete(requestId);
  }
}
