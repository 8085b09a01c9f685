/** An answer pauses while a client tool or an approval waits for the front end. */

import type { UIMessage } from "ai";
import { lastAnswer, metadataOf } from "./messages.ts";
import { emptyIfRestarted, isRestarted } from "./take-back.ts";

/** The fields of a tool part, as wide as any version of `ai` has them. */
export interface ToolPart {
  type: string;
  toolCallId: string;
  toolName?: string;
  title?: string;
  state: string;
  input?: unknown;
  output?: unknown;
  preliminary?: boolean;
  errorText?: string;
  providerExecuted?: boolean;
  approval?: { id: string; approved?: boolean; reason?: string };
  toolMetadata?: unknown;
  callProviderMetadata?: unknown;
  resultProviderMetadata?: unknown;
}

export function isToolPart<Part extends { type: string }>(part: Part): part is Part & ToolPart {
  return "toolCallId" in part;
}

export function toolParts(message: UIMessage | undefined): ToolPart[] {
  return message?.parts.filter(isToolPart) ?? [];
}

function isWaiting({ state }: ToolPart): boolean {
  return state === "input-available" || state === "approval-requested";
}

/**
 * By paused message, the approvals whose decisions the server has. A decision looks the same before
 * and after it is sent, and `isReadyToContinue` is given nothing but the messages.
 */
const storedDecisions = new Map<string, Set<string>>();
const MOST_PAUSED_MESSAGES = 1_000;

export function noteStoredDecision(messageId: string, approvalId: string): void {
  storedDecisions.set(messageId, (storedDecisions.get(messageId) ?? new Set()).add(approvalId));
  const [oldest] = storedDecisions.keys();
  if (storedDecisions.size > MOST_PAUSED_MESSAGES) storedDecisions.delete(oldest!);
}

/** Notes that the server has every decision in this message. */
export function noteStoredDecisions(message: UIMessage): void {
  for (const approvalId of decisionsIn(message)) noteStoredDecision(message.id, approvalId);
}

function decisionsIn(message: UIMessage): string[] {
  return toolParts(message).flatMap(({ state, approval }) =>
    state === "approval-responded" && approval ? approval.id : [],
  );
}

/**
 * For `sendAutomaticallyWhen`, in place of both of the SDK's own conditions. True when a paused
 * answer has a decision that the server lacks, or everything that it waits for.
 *
 * It also empties an answer that a restart has made out of date, so that the chat gets it afresh.
 */
export function isReadyToContinue({ messages }: { messages: UIMessage[] }): boolean {
  const isReady = emptyIfRestarted(messages) || hasRepliesToSend(lastAnswer(messages));
  if (isReady) continuedAfter.add(messages.at(-1)!);
  return isReady;
}

/** The last message of each chat that `isReadyToContinue` has told to go on. An edit is a copy. */
const continuedAfter = new WeakSet<UIMessage>();

/** Whether a request with these messages is one that `isReadyToContinue` asked for. */
export function isSentToContinue(messages: UIMessage[]): boolean {
  const answer = lastAnswer(messages);
  return continuedAfter.has(messages.at(-1)!) && (isRestarted(answer) || hasRepliesToSend(answer));
}

function hasRepliesToSend(last: UIMessage | undefined): boolean {
  // An empty step is how the server answers a continuation that added nothing.
  if (!last || metadataOf(last).outcome !== "paused" || last.parts.at(-1)?.type === "step-start") {
    return false;
  }
  const stored = storedDecisions.get(last.id);
  return !waitsForClient(last) || decisionsIn(last).some((id) => !stored?.has(id));
}

/** A server's tool that asks a question stays open, in a step before that of the question. */
function waitsForClient({ parts }: UIMessage): boolean {
  const lastStep = parts.findLastIndex(({ type }) => type === "step-start");
  return parts.some(
    (part, index) =>
      isToolPart(part) && isWaiting(part) && !(part.providerExecuted && index < lastStep),
  );
}

/** The server's copy of a message, with the results and decisions that only `local` has so far. */
export function withLocalAnswers<Message extends UIMessage>(
  shared: Message,
  local: Message | undefined,
): Message {
  const answers = new Map(
    toolParts(local)
      .filter((part) => !isWaiting(part) && part.state !== "input-streaming")
      .map((part) => [part.toolCallId, part]),
  );
  const parts = shared.parts.map(
    (part) => (isToolPart(part) && isWaiting(part) && answers.get(part.toolCallId)) || part,
  );
  return parts.every((part, index) => part === shared.parts[index]) ? shared : { ...shared, parts };
}
