/**
 * After a restart the server drops a half-streamed step, so a chat may hold parts that its answer
 * no longer has. A transport cannot reach the chat's message, which leaves two ways to remove them:
 *
 * 1. The `reset-step` chunk empties the last step. Only later releases of `ai` 7 know it.
 * 2. The stream ends with `RESTARTED`. `isReadyToContinue` then empties the message and has the
 *    chat send it again, and the transport answers that request with a whole replay.
 */

import { readUIMessageStream, type UIMessage, type UIMessageChunk } from "ai";
import { lastAnswer, metadataOf } from "./messages.ts";

export const RESET_STEP = { type: "reset-step" } as unknown as UIMessageChunk;

/** The server's words for a viewer who has to resume. */
export const RESTARTED_TEXT = "The server restarted. Resume to go on.";

/** Only an app that does not use `isReadyToContinue` is left with this metadata. */
export const RESTARTED: UIMessageChunk = {
  type: "message-metadata",
  messageMetadata: { outcome: "restarted", errorText: RESTARTED_TEXT },
};

export function isRestarted(message: UIMessage | undefined): boolean {
  return metadataOf(message).outcome === "restarted";
}

/** Empties the last answer, in place, if its stream ended with `RESTARTED`. Returns whether. */
export function emptyIfRestarted(messages: UIMessage[]): boolean {
  const last = lastAnswer(messages);
  if (!last || !isRestarted(last)) return false;
  messages[messages.lastIndexOf(last)] = { ...last, parts: [], metadata: { outcome: "restarted" } };
  return true;
}

/** Tries `reset-step` on the installed `ai`, which does not export its version. */
export async function canResetStep(): Promise<boolean> {
  const stream = new ReadableStream<UIMessageChunk>({
    start(controller) {
      controller.enqueue({ type: "text-start", id: "probe" });
      controller.enqueue(RESET_STEP);
      controller.close();
    },
  });
  const snapshots = readUIMessageStream({ stream }).getReader();
  await snapshots.read();
  return (await snapshots.read()).value?.parts.length === 0;
}
