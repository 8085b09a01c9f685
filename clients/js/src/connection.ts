import { Backoff } from "./backoff.ts";
import type { Channel, Link } from "./channels.ts";
import { disconnected, hasStatus, ManywireError } from "./errors.ts";
import { isLast, type Reply, type Request } from "./frames.ts";

type HeaderList = Record<string, string> | Headers;

export interface ConnectionOptions {
  /** Credentials for every frame. A function is asked each time, so a token can be renewed. */
  headers?: HeaderList | (() => HeaderList | Promise<HeaderList>);
  /** Milliseconds for which a request tries an unreachable server. The default is a minute. */
  timeout?: number;
  /** Milliseconds between pings. A link that misses one is replaced. The default is 15 s. */
  heartbeat?: number;
}

/** A reader this far behind is served faster by a replay, which is a few chunks a part. */
const MAX_UNREAD_FRAMES = 10_000;

/** The replies to one request that its reader has not taken yet. */
interface Inbox {
  unread: Reply[];
  /** A `send` with no reply so far: the only kind of request that can have been unreadable. */
  uploading: boolean;
  failure?: unknown;
  wake?: () => void;
}

/** Many requests over one link, which is opened whenever a request needs it. */
export class Connection {
  readonly #channel: Channel;
  readonly #options: ConnectionOptions;
  readonly #inboxes = new Map<string, Inbox>();
  readonly #closed = new AbortController();
  // A port outlives a page, so a counter alone could match replies that were meant for another.
  readonly #prefix = Math.random().toString(36).slice(2);
  #count = 0;
  #link: Link | undefined;
  #heartbeat: ReturnType<typeof setInterval> | undefined;

  constructor(channel: Channel, options: ConnectionOptions) {
    this.#channel = channel;
    this.#options = options;
  }

  /** Makes one attempt and yields its replies. Throws on an `error` frame or a lost link. */
  async *request(request: Request, signal?: AbortSignal): AsyncGenerator<Reply, void> {
    const headers = await this.#headers(request.headers);
    signal?.throwIfAborted();
    this.#closed.signal.throwIfAborted();
    const requestId = `${this.#prefix}-${this.#count++}`;
    const inbox: Inbox = { unread: [], uploading: request.type === "send" };
    const abort = () => this.#detach(requestId, signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#inboxes.set(requestId, inbox);
    try {
      (this.#link ??= this.#open()).send(JSON.stringify({ ...request, requestId, headers }));
      for (;;) {
        for (const reply of inbox.unread.splice(0)) {
          signal?.throwIfAborted();
          if (reply.type === "error") {
            throw new ManywireError(reply.errorText, reply.code, reply.status);
          }
          yield reply;
          if (isLast(reply)) return;
        }
        if (inbox.unread.length > 0) continue;
        if (inbox.failure) throw inbox.failure;
        await new Promise<void>((wake) => (inbox.wake = wake));
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#detach(requestId);
    }
  }

  /** Repeats a request until it has a `result`, and returns that frame's data. */
  async call<Data>(request: Request, signal?: AbortSignal): Promise<Data> {
    const backoff = this.backoff(signal);
    for (;;) {
      try {
        for await (const reply of this.request(request, signal)) {
          if (reply.type === "result") return reply.data as Data;
        }
        throw new ManywireError(`The server sent no result for ${request.type}.`, "internal", 500);
      } catch (error) {
        await backoff.wait(error);
      }
    }
  }

  backoff(signal?: AbortSignal, timeout = this.#options.timeout ?? 60_000): Backoff {
    const closed = this.#closed.signal;
    return new Backoff(timeout, signal ? AbortSignal.any([signal, closed]) : closed);
  }

  /** Ends every request, for good. No run stops. */
  close(): void {
    this.#closed.abort();
    this.#drop(this.#closed.signal.reason);
  }

  async #headers(extra: HeaderList | undefined): Promise<Record<string, string>> {
    const { headers } = this.#options;
    const shared = typeof headers === "function" ? await headers() : headers;
    return Object.fromEntries([...new Headers(shared), ...new Headers(extra)]);
  }

  #open(): Link {
    let silences = 0;
    let backlog = 0;
    const link = this.#channel({
      message: (text) => {
        silences = 0;
        this.#receive(JSON.parse(text));
      },
      close: (error) => link === this.#link && this.#drop(error ?? disconnected()),
    });
    this.#heartbeat = setInterval(() => {
      const before = backlog;
      backlog = link.backlog?.() ?? 0;
      if (backlog > 0 && backlog !== before) silences = 0;
      silences++;
      // Any reply shows that the link is alive, even a refusal.
      if (silences === 1) this.request({ type: "ping" }).next().catch(ignore);
      else this.#drop(disconnected());
    }, this.#options.heartbeat ?? 15_000);
    // In Node, the pings alone must not keep the process alive.
    this.#heartbeat.unref?.();
    return link;
  }

  #receive(reply: Reply & { requestId: string }): void {
    const inbox = this.#inboxes.get(reply.requestId);
    if (!inbox) {
      // The server cannot name a request whose frame it could not read.
      if (reply.type === "error" && reply.requestId === "") {
        this.#drop(new ManywireError(reply.errorText, reply.code, reply.status));
      }
      return;
    }
    inbox.uploading = false;
    inbox.unread.push(reply);
    inbox.wake?.();
    if (isLast(reply)) this.#inboxes.delete(reply.requestId);
    else if (inbox.unread.length >= MAX_UNREAD_FRAMES) {
      this.#detach(reply.requestId, new ManywireError("The reader fell behind.", "too-slow", 503));
    }
  }

  #detach(requestId: string, failure?: unknown): void {
    const inbox = this.#inboxes.get(requestId);
    if (!inbox) return;
    this.#inboxes.delete(requestId);
    this.#link?.send(JSON.stringify({ type: "detach", requestId }));
    inbox.failure = failure;
    inbox.wake?.();
  }

  #drop(error: unknown): void {
    const isAboutUpload = hasStatus(error, 400, 413);
    for (const [requestId, { uploading }] of this.#inboxes) {
      this.#detach(requestId, isAboutUpload && !uploading ? disconnected() : error);
    }
    const link = this.#link;
    this.#link = undefined;
    clearInterval(this.#heartbeat);
    link?.close();
  }
}

function ignore(): void {}
