import type { AbstractChat, UIMessage } from "ai";
import { withDefaults } from "./frames.ts";
import { endingWith, lastAnswer, metadataOf } from "./messages.ts";
import { isReadyToContinue, toolParts } from "./pauses.ts";
import type { RoomOptions } from "./room-types.ts";

export interface RoomHost<Message extends UIMessage> {
  readonly chat: AbstractChat<Message>;
  readonly options: RoomOptions<Message>;
}

/**
 * Does what a paused answer needs from this tab when the chat will not do it by itself: the tab was
 * away or only watching when the answer paused, or has a later message queued behind it.
 */
export class RoomPauses<Message extends UIMessage> {
  readonly #room: RoomHost<Message>;
  /** The server's copy of the message whose replies `#sendBesideChat` last sent. */
  #repliedTo: Message | undefined;
  readonly #isStored: (message: Message) => boolean;

  constructor(room: RoomHost<Message>, isStored: (message: Message) => boolean) {
    this.#room = room;
    this.#isStored = isStored;
  }

  /**
   * Moves the last answer past the posts that follow it, to where a room shows one that is being
   * written. Some releases of `ai` can reply to and extend only a chat's last message.
   */
  moveAnswerLast(): void {
    const { chat } = this.#room;
    const answer = lastAnswer(chat.messages);
    if (answer && answer !== chat.lastMessage && this.#isStored(chat.lastMessage!)) {
      chat.messages = endingWith(chat.messages, answer);
    }
  }

  shouldContinue(messages: Message[]): boolean {
    return (this.#room.options.sendAutomaticallyWhen ?? isReadyToContinue)({ messages }) as boolean;
  }

  /** `shared` is the server's last answer. `isQueued` says that this tab has sent a later one. */
  async settle(shared: Message, isQueued: boolean): Promise<void> {
    const { chat } = this.#room;
    const throughShared = () =>
      chat.messages.slice(0, chat.messages.findLastIndex(({ id }) => id === shared.id) + 1);
    const isFree = () =>
      chat.status === "ready" &&
      lastAnswer(chat.messages)?.id === shared.id &&
      this.#isStored(chat.lastMessage!);
    const local = throughShared().at(-1);
    if (!local || !(isQueued || isFree())) return;
    await this.#runClientTools(local);
    const hasReplies = local !== shared && metadataOf(local).outcome === "paused";
    if (!hasReplies || !(await this.shouldContinue(throughShared()))) return;
    if (isQueued) return this.#sendBesideChat(throughShared(), shared);
    if (!isFree()) return;
    this.moveAnswerLast();
    // Left to choose, `ai` 6 and 7 may name an earlier message whose approval was decided.
    await chat.sendMessage(undefined, { messageId: local.id } as object);
  }

  async #runClientTools(message: Message): Promise<void> {
    const { transport, id, onToolCall } = this.#room.options;
    const calls = toolParts(message).filter(
      ({ state, toolCallId }) =>
        state === "input-available" && transport.claims.take(id, message.id, toolCallId),
    );
    transport.claims.release(id, message.id);
    for (const { type, toolName, toolCallId, input } of calls) {
      const name = toolName ?? type.slice("tool-".length);
      const toolCall = { toolCallId, toolName: name, input, dynamic: type === "dynamic-tool" };
      await onToolCall?.({ toolCall } as never);
    }
  }

  /** The chat is busy with the queued message, so the rest of the answer comes through the room. */
  async #sendBesideChat(messages: Message[], shared: Message): Promise<void> {
    if (this.#repliedTo === shared) return;
    this.#repliedTo = shared;
    const { transport, id: chatId, onError } = this.#room.options;
    try {
      const stream = await transport.sendMessages({
        chatId,
        messages,
        trigger: "submit-message",
        messageId: shared.id,
        abortSignal: undefined,
        body: await withDefaults(undefined, this.#room.options),
      });
      const reader = stream.getReader();
      await reader.read();
      await reader.cancel();
    } catch (error) {
      this.#repliedTo = undefined;
      onError?.(error as Error);
    }
  }
}
