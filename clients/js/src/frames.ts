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
}

export interface ChatPage {
  chats: ChatSummary[];
  /** Pass it to `list` for the next page; null on the last one. */
  cursor: string | null;
}

/** What a run adds to its answer's metadata. Times are milliseconds since 1970. */
export interface AnswerMetadata {
  /** `restarted` is the client's own: the chat's copy is out of date and has to be resumed. */
  outcome?: "running" | "completed" | "paused" | "stopped" | "failed" | "interrupted" | "restarted";
  /** Null once an answer that had ended is continued, as is `errorText`. */
  finishReason?: string | null;
  errorText?: string | null;
  model?: string;
  usage?: { inputTokens?: number; outputTokens?: number; totalTokens?: number };
  createdAt?: number;
  firstTokenAt?: number;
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
  type: "send" | "resume" | "join" | "stop" | "history" | "list" | "delete" | "ping";
  headers?: Record<string, string> | Headers | undefined;
  [field: string]: unknown;
}

export type Reply =
  | { type: "chunk"; chunk: UIMessageChunk }
  | { type: "history"; from: number; messages: UIMessage[] }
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

export function metadataOf(message: { metadata?: unknown } | undefined): AnswerMetadata {
  return message?.metadata ?? {};
}
