import type { Channel, Link } from "./channels.ts";
import { disconnected, hasStatus, ManywireError } from "./errors.ts";
import { isLast, type Reply, type Request } from "./frames.ts";

/** A reader this far behind is served faster by a replay, which is a few chunks a part. */
const MAX_UNREAD_FRAMES = 10_000;

/**
 * A new link may fare better after these. A server that is shutting down answers with the first two
 * for as long as its runs take to leave, and only a new socket carries a renewed cookie.
 */
const CODES_OF_RETIRING = ["restarted", "unavailable", "unauthenticated"];

const WITH_CONTENT = ["send", "post", "upload"];

/** The replies to one request that its reader has not taken yet. */
interface Inbox {
  unread: Reply[];
  /** A request with the user's content and no reply so far. No other can have been unreadable. */
  uploading: boolean;
  failure?: unknown;
  wake?: () => void;
}

interface Settings {
  heartbeat: number;
  /** Returns the headers for a frame, with a request's own. */
  headers(extra: Request["headers"]): Promise<Record<string, string>>;
  onClose(): void;
}

/** One link, with the requests that it carries and its heartbeat. */
export class OpenLink {
  /** New requests should try another link. This one closes once its own have ended. */
  isRetired = false;
  readonly #link: Link;
  readonly #settings: Settings;
  readonly #inboxes = new Map<string, Inbox>();
  readonly #heartbeat: ReturnType<typeof setInterval>;
  // A port outlives a page, so a counter alone could match replies that were meant for another.
  readonly #prefix = Math.random().toString(36).slice(2);
  #count = 0;
  #silences = 0;
  #backlog = 0;
  /** Why the link was closed, once it is. */
  #failure: unknown;

  constructor(channel: Channel, settings: Settings) {
    this.#settings = settings;
    this.#link = channel({
      message: (text) => this.#receive(JSON.parse(text)),
      close: (error) => this.close(error ?? disconnected()),
    });
    this.#heartbeat = setInterval(() => this.#beat(), settings.heartbeat);
    // In Node, the pings alone must not keep the process alive.
    this.#heartbeat.unref?.();
  }

  /** Sends a request and yields its replies. Throws on an `error` frame or a lost link. */
  async *request(request: Request, signal?: AbortSignal): AsyncGenerator<Reply, void> {
    const headers = await this.#settings.headers(request.headers);
    signal?.throwIfAborted();
    if (this.#failure) throw this.#failure;
    const requestId = `${this.#prefix}-${this.#count++}`;
    const inbox: Inbox = { unread: [], uploading: WITH_CONTENT.includes(request.type) };
    const abort = () => this.#detach(requestId, signal?.reason);
    signal?.addEventListener("abort", abort);
    this.#inboxes.set(requestId, inbox);
    try {
      this.#link.send(JSON.stringify({ ...request, requestId, headers }), request.onProgress);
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

  /** Ends the link, and its requests with `error`. */
  close(error: unknown): void {
    if (this.#failure) return;
    this.#failure = hasStatus(error, 400, 413) ? disconnected() : error;
    this.isRetired = true;
    for (const [requestId, { uploading }] of this.#inboxes) {
      this.#detach(requestId, uploading ? error : this.#failure);
    }
    clearInterval(this.#heartbeat);
    this.#link.close();
    this.#settings.onClose();
  }

  #beat(): void {
    const before = this.#backlog;
    this.#backlog = this.#link.backlog?.() ?? 0;
    if (this.#backlog > 0 && this.#backlog !== before) this.#silences = 0;
    // Any reply shows that the link is alive, even a refusal.
    if (++this.#silences === 1) this.request({ type: "ping" }).next().catch(ignore);
    else this.close(disconnected());
  }

  #receive(reply: Reply & { requestId: string }): void {
    this.#silences = 0;
    const inbox = this.#inboxes.get(reply.requestId);
    if (!inbox) {
      // The server cannot name a request whose frame it could not read.
      if (reply.type === "error" && reply.requestId === "") {
        this.close(new ManywireError(reply.errorText, reply.code, reply.status));
      }
      return;
    }
    inbox.uploading = false;
    inbox.unread.push(reply);
    inbox.wake?.();
    if (reply.type === "error" && CODES_OF_RETIRING.includes(reply.code)) this.isRetired = true;
    if (isLast(reply)) this.#forget(reply.requestId);
    else if (inbox.unread.length >= MAX_UNREAD_FRAMES) {
      this.#detach(reply.requestId, new ManywireError("The reader fell behind.", "too-slow", 503));
    }
  }

  #detach(requestId: string, failure?: unknown): void {
    const inbox = this.#inboxes.get(requestId);
    if (!inbox) return;
    inbox.failure = failure;
    inbox.wake?.();
    this.#link.send(JSON.stringify({ type: "detach", requestId }));
    this.#forget(requestId);
  }

  #forget(requestId: string): void {
    this.#inboxes.delete(requestId);
    if (this.isRetired && this.#inboxes.size === 0) this.close(disconnected());
  }
}

function ignore(): void {}
