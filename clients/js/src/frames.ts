/** The shapes on the wire. */

import type { UIMessage, UIMessageChunk } from "ai";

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
  agent: string;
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

/** How the server is to take a send. A request's own `body` may set either too. */
export interface SendDefaults {
  /** What a message does to an answer that is being written. The default is the server's. */
  whenBusy?: "interrupt" | "steer" | "queue" | "refuse" | undefined;
  /** Which of the server's agents answers a new chat. A chat keeps its agent. */
  agent?: string | undefined;
}

/** A frame to the server, before it has a `requestId`. */
export interface Request {
  type:
    | ("send" | "resume" | "join" | "stop" | "ping")
    | ("list" | "describe" | "rename" | "delete" | "upload" | "download")
    | ("history" | "post" | "versions" | "select" | "rate" | "feedback");
  headers?: Record<string, string> | Headers | undefined;
  [field: string]: unknown;
}

export type Reply =
  | { type: "chunk"; chunk: UIMessageChunk }
  | { type: "history"; from: number; messages: UIMessage[]; hasEarlier?: boolean }
  | { type: "presence"; joined: Member[]; left: string[]; self: string }
  | { type: "result"; data: unknown }
  | { type: "error"; errorText: string; code: string; status: number }
  | { type: "end" | "no-active" };

/** Whether nothing more comes for the request after this frame. */
export function isLast({ type }: { type: string }): boolean {
  return type === "end" || type === "no-active" || type === "result" || type === "error";
}

export function withDefaults(body: object | undefined, { whenBusy, agent }: SendDefaults): object {
  return { ...(whenBusy && { whenBusy }), ...(agent && { agent }), ...body };
}

export function isEnding({ type }: UIMessageChunk): boolean {
  return type === "finish" || type === "abort" || type === "error";
}
