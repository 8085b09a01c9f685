/** What the server keeps in a message's metadata, and how to find the answer among posts. */

import type { UIMessage } from "ai";

/** Why an answer failed. All but `other` are failures of the model's provider. */
export type ErrorCode =
  "auth" | "not-found" | "rate-limit" | "quota" | "too-long" | "refused" | "unavailable" | "other";

export interface Usage {
  inputTokens?: number;
  outputTokens?: number;
  totalTokens?: number;
  /** This and `cacheWriteInputTokens` are part of the input. */
  cachedInputTokens?: number;
  cacheWriteInputTokens?: number;
  /** Part of the output. */
  reasoningTokens?: number;
}

/** What a run adds to its answer's metadata. Times are milliseconds since 1970. */
export interface AnswerMetadata {
  /** `restarted` is the client's own: the chat's copy is out of date and has to be resumed. */
  outcome?: "running" | "completed" | "paused" | "stopped" | "failed" | "interrupted" | "restarted";
  /** Null once an answer that had ended is continued, as are `errorText` and `errorCode`. */
  finishReason?: string | null;
  errorText?: string | null;
  errorCode?: ErrorCode | null;
  /** The `toolCallId` of each call whose input its approver may change. */
  editable?: string[];
  /** What was left out, guessed or cut short. */
  notices?: { code: string; text: string }[];
  model?: string;
  usage?: Usage;
  createdAt?: number;
  firstTokenAt?: number;
}

export interface Author {
  id: string;
  name?: string | null;
}

/** All the metadata that the server sets. Use it as `UIMessage<MessageMetadata>`. */
export interface MessageMetadata extends AnswerMetadata {
  /** On a user's message, once it has come from the server. */
  author?: Author;
  /** On a message that has other versions. `index` counts from 0, oldest first. */
  version?: { index: number; count: number };
}

export function metadataOf(message: { metadata?: unknown } | undefined): MessageMetadata {
  return message?.metadata ?? {};
}

/** Whether a run wrote this message. */
export function isAnswer(message: UIMessage): boolean {
  return message.role === "assistant" && Boolean(metadataOf(message).outcome);
}

/** Returns the last message that a run wrote. Posts may follow it. */
export function lastAnswer<Message extends UIMessage>(messages: Message[]): Message | undefined {
  return messages.findLast(isAnswer);
}

/** Returns the messages with `answer` at the end, in place of any earlier copy of it. */
export function endingWith<Message extends UIMessage>(messages: Message[], answer: Message) {
  return [...messages.filter(({ id }) => id !== answer.id), answer];
}
