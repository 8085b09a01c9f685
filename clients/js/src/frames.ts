/** The shapes on the wire. */

import type { UIMessage, UIMessageChunk } from "ai";
import type { OnProgress } from "./channels.ts";
import type { ManywireError } from "./errors.ts";

/** One connection that has joined a chat. */
export interface Member {
  connection: string;
  user: string;
  name?: string | null;
}

export interface ChatSummary {
  id: string;
  title: string;
  createdAt: number;
  updatedAt: number;
  /** Null until the chat's first run. */
  agent: string | null;
  /** What the app has set on the server. */
  metadata: Record<string, unknown>;
  /** Whether an answer is being written. */
  live: boolean;
}

export interface ChatPage {
  chats: ChatSummary[];
  /** Pass it to `list` for the next page; null on the last one. */
  cursor: string | null;
}

export interface ChatQuery {
  /** Words to find in the titles and the text. */
  q?: string | undefined;
  /** Keeps the chats whose metadata has all of these values. */
  metadata?: Record<string, unknown> | undefined;
  limit?: number | undefined;
  cursor?: string | undefined;
}

/** The last `limit` messages before the one whose id is `before`. All of them by default. */
export interface HistoryPage {
  limit?: number | undefined;
  before?: string | undefined;
}

export type Rating = "up" | "down";

export interface Feedback {
  messageId: string;
  rating: Rating | null;
  comment: string | null;
}

/** What goes with every send. A request's own `body` wins, and may set the other two as well. */
export interface SendDefaults {
  /**
   * Reaches the handler as `ctx.body` with every message, edit, regeneration, decision, tool result
   * and Continue, and `before_send` with a post too. A function is asked each time.
   */
  body?: object | (() => object | Promise<object>) | undefined;
  /** What a message does to an answer that is being written. The default is the server's. */
  whenBusy?: "interrupt" | "steer" | "queue" | "refuse" | undefined;
  /** Which of the server's agents answers a new chat. A chat keeps its agent. */
  agent?: string | undefined;
}

/** A frame to the server, before it has a `requestId`. */
export interface Request {
  type:
    | ("send" | "resume" | "join" | "stop" | "ping")
    | ("agents" | "list" | "describe" | "rename" | "delete" | "upload" | "download")
    | ("history" | "post" | "versions" | "select" | "rate" | "feedback");
  headers?: Record<string, string> | Headers | undefined;
  /** For the link. It is not part of the frame. */
  onProgress?: OnProgress | undefined;
  [field: string]: unknown;
}

export interface SendRequest<Message extends UIMessage> extends Request {
  id: string;
  messages: Message[];
  messageId: string | undefined;
  body: object;
}

export type Reply =
  | { type: "chunk"; chunk: UIMessageChunk }
  | { type: "history"; from: number; messages: UIMessage[]; hasEarlier?: boolean }
  | { type: "presence"; joined: Member[]; left: string[]; self: string }
  | { type: "result"; data: unknown }
  | { type: "error"; errorText: string; code: string; status: number }
  | { type: "accepted" | "end" | "no-active" };

export function errorReply({ message: errorText, code, status }: ManywireError): Reply {
  return { type: "error", errorText, code, status };
}

/** Whether nothing more comes for the request after this frame. */
export function isLast({ type }: { type: string }): boolean {
  return type === "end" || type === "no-active" || type === "result" || type === "error";
}

export async function withDefaults(own: object | undefined, defaults: SendDefaults) {
  const { whenBusy, agent, body } = defaults;
  const shared: object | undefined = typeof body === "function" ? await body() : body;
  return { ...(whenBusy && { whenBusy }), ...(agent && { agent }), ...shared, ...own };
}

export function isEnding({ type }: UIMessageChunk): boolean {
  return type === "finish" || type === "abort" || type === "error";
}
