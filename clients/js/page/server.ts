import type { UIMessage } from "ai";
import { ManywireTransport, webSocket, type AnswerMetadata } from "../src/index.ts";
import { overHttp } from "./http-channel.ts";
import { Routes } from "./routes.ts";
import type { Wire } from "./settings.ts";

export type Message = UIMessage<AnswerMetadata>;

/** The server that the page came from, with one token. */
export class Server {
  readonly routes: Routes;
  readonly transports: Record<Wire, ManywireTransport<Message>>;

  constructor(token: string) {
    const url = new URL("api/chat", location.href).href;
    // A header cannot hold every character. Such a token is wrong, and the server will say so.
    const sendable = token.replace(/[^ -~]/g, "?");
    const headers: Record<string, string> = token ? { authorization: `Bearer ${sendable}` } : {};
    this.routes = new Routes(url, headers);
    this.transports = {
      websocket: new ManywireTransport(webSocket(url), { headers }),
      sse: new ManywireTransport(overHttp(this.routes)),
    };
  }

  disconnect(): void {
    for (const transport of Object.values(this.transports)) transport.disconnect();
  }
}
