import type { UIMessage, UIMessageChunk } from "ai";
import { isEnding } from "./frames.ts";
import { toolParts } from "./pauses.ts";
import { RESET_STEP } from "./take-back.ts";

interface Claim {
  messageId: string | undefined;
  /** The calls that `onToolCall` has been given. */
  taken: string[];
}

type Store = Pick<Storage, "getItem" | "setItem" | "removeItem">;

/**
 * Remembers which answer this tab asked for, and which of its client tools it has run, so that each
 * runs once and in that tab. A claim is kept in `sessionStorage`, where it outlives a reload.
 */
export class Claims {
  readonly #store = tabStore();

  /** Notes that this tab started the run that writes `messageId`, from `continued` on. */
  claim(chatId: string, messageId: string | undefined, continued?: UIMessage): void {
    const taken = toolParts(continued).map(({ toolCallId }) => toolCallId);
    this.#write(chatId, { messageId, taken });
  }

  /** True once for each call of a claimed answer. */
  take(chatId: string, messageId: string | undefined, toolCallId: string): boolean {
    const claim = this.#read(chatId, messageId);
    if (!claim || claim.taken.includes(toolCallId)) return false;
    this.#write(chatId, { messageId, taken: [...claim.taken, toolCallId] });
    return true;
  }

  /** Drops the claim when its run is over. The tab that continues the answer makes a new one. */
  release(chatId: string, messageId: string | undefined): void {
    if (this.#read(chatId, messageId)) this.#store.removeItem(keyOf(chatId));
  }

  /** Passes a stream on, with the calls that are not this tab's to run hidden from `onToolCall`. */
  async *guard(
    chatId: string,
    chunks: AsyncIterable<UIMessageChunk>,
    { asked, continued }: { asked: boolean; continued?: UIMessage | undefined },
  ): AsyncGenerator<UIMessageChunk, void> {
    const hidden = new Map<string, UIMessageChunk & { type: "tool-input-available" }>();
    const held = new Set(toolParts(continued).map(({ toolCallId }) => toolCallId));
    let messageId: string | undefined;
    for await (const chunk of chunks) {
      if (chunk.type === "start") {
        messageId = chunk.messageId;
        // A send that became a post has no answer, and must leave the claim on a live one.
        if (asked && messageId) this.claim(chatId, messageId, continued);
      } else if (chunk === RESET_STEP) {
        // The step is replayed next, so a call may come for the second time.
        asked = false;
      } else if (isEnding(chunk)) {
        this.release(chatId, messageId);
      } else if (chunk.type === "tool-input-available" && !chunk.providerExecuted) {
        if (
          !this.take(chatId, messageId, chunk.toolCallId) &&
          (!asked || held.has(chunk.toolCallId))
        ) {
          hidden.set(chunk.toolCallId, chunk);
          yield { ...chunk, providerExecuted: true };
          continue;
        }
      } else if ("approvalId" in chunk && "toolCallId" in chunk) {
        // ai 6.0.0 never sends a decision on a marked call. Streaming the input lifts the mark
        // without a call to `onToolCall`.
        const call = hidden.get(chunk.toolCallId as string);
        if (call) {
          const { toolCallId, input } = call;
          yield { ...call, type: "tool-input-start", providerExecuted: false };
          yield { type: "tool-input-delta", toolCallId, inputTextDelta: JSON.stringify(input) };
        }
      }
      yield chunk;
    }
  }

  #read(chatId: string, messageId: string | undefined): Claim | undefined {
    const claim: Claim | null = JSON.parse(this.#store.getItem(keyOf(chatId)) ?? "null");
    return claim && claim.messageId === messageId ? claim : undefined;
  }

  #write(chatId: string, claim: Claim): void {
    this.#store.setItem(keyOf(chatId), JSON.stringify(claim));
  }
}

function keyOf(chatId: string): string {
  return `manywire:claim:${chatId}`;
}

function tabStore(): Store {
  try {
    return window.sessionStorage;
  } catch {
    // Node has no window, and a sandboxed frame may not use storage.
    const items = new Map<string, string>();
    return {
      getItem: (key) => items.get(key) ?? null,
      setItem: (key, value) => void items.set(key, value),
      removeItem: (key) => void items.delete(key),
    };
  }
}
