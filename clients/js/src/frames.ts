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
  outcome?: "running" | "completed" | "paused" | "stopped" | "failed" | "interrupted";
  finishReason?: string;
  errorText?: string;
  model?: string;
  usage?: { inputTokens?: number; outputTokens?: number; totalTokens?: number };
  createdAt?: number;
  firstTokenAt?: number;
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

export function isEnding({ type }: UIMessageChunk): boolean {
  return type === "finish" || type === "abort" || type === "error";
}

export function metadataOf(message: { metadata?: unknown } | undefined): AnswerMetadata {
  return message?.metadata ?? {};
}
