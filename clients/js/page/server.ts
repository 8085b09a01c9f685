import type { UIMessage } from "ai";
import { disconnected } from "../src/errors.ts";
import { ManywireError, ManywireTransport, webSocket, type AnswerMetadata } from "../src/index.ts";

export type Message = UIMessage<AnswerMetadata>;

const TIMEOUT = 30_000;

/** The server that the page came from, with one token. */
export class Server {
  readonly url = new URL("api/chat", location.href).href;
  readonly headers: Record<string, string>;
  readonly transport: ManywireTransport<Message>;

  constructor(token: string) {
    // A header cannot hold every character. Such a token is wrong, and the server will say so.
    const sendable = token.replace(/[^ -~]/g, "?");
    this.headers = token ? { authorization: `Bearer ${sendable}` } : {};
    this.transport = new ManywireTransport(webSocket(this.url), { headers: this.headers });
  }

  /** Calls an HTTP route below `api/chat`. */
  async call<Data>(method: string, path: string): Promise<Data> {
    const init = { method, headers: this.headers, signal: AbortSignal.timeout(TIMEOUT) };
    const response = await fetch(this.url + path, init).catch(() => undefined);
    // A proxy answers with these while the server behind it is down.
    if (!response || [502, 504].includes(response.status)) throw disconnected();
    if (!response.ok) throw new ManywireError(await response.text(), "refused", response.status);
    return response.status === 204 ? (undefined as Data) : response.json();
  }
}

export function chatPath(chatId: string, route = ""): string {
  return `/${encodeURIComponent(chatId)}${route}`;
}
