import type { UIMessage, UIMessageChunk } from "ai";
import { metadataOf } from "./messages.ts";
import { isToolPart, type ToolPart } from "./pauses.ts";

/** Turns a stored message back into chunks, from `start` and with no ending. */
export function replay(message: UIMessage): UIMessageChunk[] {
  const start = { type: "start", messageId: message.id, messageMetadata: message.metadata };
  return [start, ...message.parts.flatMap(chunksOf)] as UIMessageChunk[];
}

/** The chunk that ended a stored answer. */
export function ending(message: UIMessage): UIMessageChunk {
  const { outcome, errorText, finishReason } = metadataOf(message);
  if (errorText) return { type: "error", errorText };
  if (outcome === "stopped") return { type: "abort" };
  return { type: "finish", finishReason } as UIMessageChunk;
}

function chunksOf(part: UIMessage["parts"][number], index: number): object[] {
  if (isToolPart(part)) return [...callChunks(part)];
  if (part.type === "step-start") return [{ type: "start-step" }];
  if (part.type !== "text" && part.type !== "reasoning") return [part];
  const { type, text, providerMetadata, citations, id } = {
    id: `stored-${index}`,
    citations: undefined,
    ...part,
  };
  return [
    { type: `${type}-start`, id, providerMetadata },
    { type: `${type}-delta`, id, delta: text },
    { type: `${type}-end`, id, providerMetadata, citations },
  ];
}

function* callChunks(part: ToolPart): Generator<object> {
  const { toolCallId, providerExecuted, approval, output, preliminary, errorText } = part;
  const dynamic = part.type === "dynamic-tool" || undefined;
  const call = { toolCallId, providerExecuted, dynamic, toolMetadata: part.toolMetadata };
  yield {
    ...call,
    type: "tool-input-available",
    toolName: part.toolName ?? part.type.slice("tool-".length),
    title: part.title,
    input: part.input,
    providerMetadata: part.callProviderMetadata,
  };
  if (approval) {
    const { id: approvalId, approved, reason } = approval;
    yield { type: "tool-approval-request", toolCallId, approvalId };
    if (approved !== undefined) {
      yield { type: "tool-approval-response", approvalId, approved, reason };
    }
  }
  const result = { ...call, providerMetadata: part.resultProviderMetadata };
  switch (part.state) {
    case "output-available":
      return yield { ...result, type: "tool-output-available", output, preliminary };
    case "output-error":
      return yield { ...result, type: "tool-output-error", errorText };
    case "output-denied":
      return yield { type: "tool-output-denied", toolCallId };
  }
}
