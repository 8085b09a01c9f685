/** An answer pauses while a client tool or an approval waits for the front end. */

import type { UIMessage } from "ai";
import { metadataOf } from "./frames.ts";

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
 * For `sendAutomaticallyWhen`: true once a paused answer has every tool result and decision that
 * it waits for. It covers both of the SDK's own conditions, on every version.
 */
export function isReadyToContinue({ messages }: { messages: UIMessage[] }): boolean {
  const last = messages.at(-1);
  return (
    metadataOf(last).outcome === "paused" &&
    // An empty step is how the server answers a continuation that added nothing.
    last?.parts.at(-1)?.type !== "step-start" &&
    !toolParts(last).some(isWaiting)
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
