import { DefaultChatTransport, type ChatTransport, type UIMessage, type UIMessageChunk } from "ai";
import { disconnected, ManywireError } from "../src/errors.ts";
import { isEnding } from "../src/frames.ts";
import { RESTARTED_TEXT } from "../src/take-back.ts";
import type { SendOptions } from "../src/outgoing.ts";

export type Chunks = AsyncGenerator<UIMessageChunk, void>;

const TIMEOUT = 30_000;
const TRY_AGAIN = [RESTARTED_TEXT, "The server is shutting down. Try again."];

/** The HTTP routes below `api/chat`. A refusal or a lost connection is a `ManywireError`. */
export class Routes {
  readonly #url: string;
  readonly #headers: Record<string, string>;
  readonly #streams: ChatTransport<UIMessage>;

  constructor(url: string, headers: Record<string, string>) {
    this.#url = url;
    this.#headers = headers;
    this.#streams = new DefaultChatTransport({ api: url, headers, fetch: fetchOrThrow });
  }

  async call<Data>(method: string, path: string, signal = AbortSignal.timeout(TIMEOUT)) {
    const response = await fetchOrThrow(this.#url + path, {
      method,
      headers: this.#headers,
      signal,
    });
    return (response.status === 204 ? undefined : await response.json().catch(lost)) as Data;
  }

  history(chatId: string, signal: AbortSignal): Promise<UIMessage[]> {
    return this.call("GET", chatPath(chatId, "/messages"), signal);
  }

  async *send(options: SendOptions<UIMessage>): Chunks {
    yield* read(await this.#streams.sendMessages(options));
  }

  /** Yields nothing if there is nothing to resume. */
  async *resume(chatId: string, abortSignal: AbortSignal): Chunks {
    const stream = await this.#streams.reconnectToStream({ chatId, abortSignal });
    if (stream) yield* read(stream);
  }
}

export function chatPath(chatId: string, route = ""): string {
  return `/${encodeURIComponent(chatId)}${route}`;
}

async function fetchOrThrow(url: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const response = await fetch(url, init).catch(() => undefined);
  // A proxy answers with these while the server behind it is down.
  if (!response || [502, 504].includes(response.status)) throw disconnected();
  const { ok, status, headers } = response;
  if (ok) return response;
  // The server refuses in plain text, and a proxy with a web page.
  const text = headers.get("content-type")?.startsWith("text/plain")
    ? await response.text().catch(lost)
    : `The request was refused with status ${status}.`;
  throw new ManywireError(text, "refused", status);
}

async function* read(stream: ReadableStream<UIMessageChunk>): Chunks {
  const reader = stream.getReader();
  let hasEnded = false;
  for (;;) {
    const { done, value } = await reader.read().catch(lost);
    if (done) break;
    // SSE has no error frame, so these refusals look like the end of a run that failed.
    if (value.type === "error" && TRY_AGAIN.includes(value.errorText)) {
      throw new ManywireError(value.errorText, "refused", 503);
    }
    hasEnded = isEnding(value);
    yield value;
  }
  if (!hasEnded) throw disconnected();
}

/** `fetch` reports a body that broke off as a `TypeError`. */
function lost(error: unknown): never {
  throw error instanceof TypeError ? disconnected() : error;
}
