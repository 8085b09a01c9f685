import type { Channel, OnProgress } from "./channels.ts";
import { disconnected, ManywireError } from "./errors.ts";
import { toBase64 } from "./files.ts";
import { errorReply, isLast, type Reply } from "./frames.ts";
import { refusalIn, requestFor, type Frame, type HttpRequest } from "./http-routes.ts";
import { StreamTurn, untilNextTurn } from "./stream-turns.ts";

/** Milliseconds. An idle stream has a comment every 15 s. */
const LONGEST_SILENCE = 40_000;
/** Bytes a millisecond. `fetch` tells nothing while it sends, so a body extends the deadline. */
const SLOWEST_UPLOAD = 5;

const STREAMS = ["send", "resume", "join"];

export interface HttpOptions {
  /** `include` sends cookies to a server on another origin. */
  credentials?: RequestCredentials;
}

/** A channel over HTTP and server-sent events, for where a WebSocket does not get through. */
export function http(url: string | URL = "/api/chat", options: HttpOptions = {}): Channel {
  return (events) => {
    const base = new URL(url, globalThis.location?.href);
    const open = new Map<string, AbortController>();
    return {
      send(text, onProgress) {
        const frame = JSON.parse(text);
        const { type, requestId } = frame;
        if (type === "detach") return open.get(requestId)?.abort();
        const detached = new AbortController();
        const reply = (fields: Reply) => events.message(JSON.stringify({ ...fields, requestId }));
        open.set(requestId, detached);
        void new Exchange(frame, reply, detached.signal)
          .run(base, options, onProgress)
          .finally(() => open.delete(requestId));
      },
      close: () => open.forEach((detached) => detached.abort()),
    };
  };
}

/** One frame's request and its replies. It fails alone, since it has a connection of its own. */
class Exchange {
  readonly #frame: Frame;
  readonly #reply: (reply: Reply) => void;
  readonly #detached: AbortSignal;
  readonly #cut = new AbortController();
  #deadline: ReturnType<typeof setTimeout> | undefined;

  constructor(frame: Frame, reply: (reply: Reply) => void, detached: AbortSignal) {
    this.#frame = frame;
    this.#reply = reply;
    this.#detached = detached;
  }

  async run(base: URL, options: HttpOptions, onProgress?: OnProgress): Promise<void> {
    try {
      // Each request has its own deadline, so there is no link for a ping to check.
      if (this.#frame.type === "ping") return this.#reply({ type: "result", data: null });
      await this.#ask(requestFor(this.#frame, base), options, onProgress);
    } catch (cause) {
      const known = [this.#cut.signal.reason, cause].find((one) => one instanceof ManywireError);
      const error: ManywireError = known ?? disconnected();
      if (error.code === "crowded") await untilNextTurn(this.#detached).catch(() => {});
      if (!this.#detached.aborted) this.#reply(errorReply(error));
    }
  }

  async #ask(request: HttpRequest, options: HttpOptions, onProgress?: OnProgress): Promise<void> {
    const { url, body } = request;
    const signal = AbortSignal.any([this.#detached, this.#cut.signal]);
    const makeWay = () => this.#cut.abort(new ManywireError("Tabs take turns.", "crowded", 503));
    const turn = STREAMS.includes(this.#frame.type) && new StreamTurn(url.origin, makeWay);
    try {
      this.#expectWithin(LONGEST_SILENCE + (body?.size ?? 0) / SLOWEST_UPLOAD);
      // Chromium makes a GET wait for another of the same address, unless it is kept from the cache.
      const init = { ...request, ...options, signal, cache: "no-store" as const };
      const response = await (onProgress && globalThis.XMLHttpRequest
        ? fetchWithProgress(init, onProgress)
        : fetch(url, init));
      if (!response.ok) throw await refusalIn(response);
      if (!turn) return this.#reply({ type: "result", data: await this.#result(response) });
      if (response.status === 204) return this.#reply({ type: "no-active" });
      expectType(response, "text/event-stream");
      turn.begin();
      await this.#relay(response);
    } finally {
      clearTimeout(this.#deadline);
      if (turn) turn.end();
      this.#cut.abort();
    }
  }

  async #result(response: Response): Promise<unknown> {
    if (response.status === 204) return null;
    const pieces: Uint8Array<ArrayBuffer>[] = [];
    for await (const piece of this.#pieces(response)) pieces.push(piece);
    const content = new Blob(pieces);
    if (this.#frame.type !== "download") {
      expectType(response, "application/json");
      return JSON.parse(await content.text());
    }
    const name = /filename\*=utf-8''([^;]+)/i.exec(response.headers.get("content-disposition")!);
    return {
      mediaType: response.headers.get("content-type")?.split(";")[0],
      filename: name && decodeURIComponent(name[1]!),
      size: content.size,
      data: await toBase64(content),
    };
  }

  /** The server writes each frame as one `data:` line. */
  async #relay(response: Response): Promise<void> {
    const decoder = new TextDecoder();
    let partial = "";
    for await (const piece of this.#pieces(response)) {
      const lines = decoder.decode(piece, { stream: true }).split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop()!;
      for (const line of lines.filter((one) => one.startsWith("data:"))) {
        const reply: Reply = JSON.parse(line.slice("data:".length));
        this.#reply(reply);
        if (isLast(reply)) return;
      }
    }
    throw disconnected();
  }

  async *#pieces(response: Response): AsyncGenerator<Uint8Array<ArrayBuffer>> {
    for (const reader = response.body!.getReader(); ;) {
      this.#expectWithin(LONGEST_SILENCE);
      const { done, value } = await reader.read();
      if (done) return;
      yield value;
    }
  }

  #expectWithin(milliseconds: number): void {
    clearTimeout(this.#deadline);
    this.#deadline = setTimeout(() => this.#cut.abort(disconnected()), milliseconds);
  }
}

/** A development server with no proxy answers every path with its page. */
function expectType({ headers, url }: Response, expected: string): void {
  const type = headers.get("content-type") ?? "no content type";
  if (type.startsWith(expected)) return;
  throw new ManywireError(`${url} answered with ${type}, so it is not manywire.`, "internal", 500);
}

/** Only `XMLHttpRequest` reports how much of a body has been sent. */
function fetchWithProgress(
  init: HttpRequest & HttpOptions & { signal: AbortSignal },
  onProgress: OnProgress,
): Promise<Response> {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(init.method, init.url);
    request.withCredentials = init.credentials === "include";
    init.headers.forEach((value, name) => request.setRequestHeader(name, value));
    request.upload.onprogress = ({ loaded, total }) => total > 0 && onProgress(loaded / total);
    request.onerror = request.onabort = reject;
    request.onload = () => {
      const headers = { "content-type": request.getResponseHeader("content-type") ?? "" };
      resolve(new Response(request.responseText || null, { status: request.status, headers }));
    };
    init.signal.addEventListener("abort", () => request.abort());
    request.send(init.body);
  });
}
