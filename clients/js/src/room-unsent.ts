import type { UIMessage } from "ai";
import type { Unsent } from "./outbox.ts";
import type { RoomHost } from "./room-pauses.ts";

/** Keeps a room's chat in step with the transport's unsent messages. */
export class RoomUnsent<Message extends UIMessage> {
  readonly #room: RoomHost<Message>;
  #latest: Unsent<Message>[] = [];

  constructor(room: RoomHost<Message>) {
    this.#room = room;
  }

  /** Returns the chat's unsent messages. It is the same array until they change. */
  list(): Unsent<Message>[] {
    const { transport, id } = this.#room.options;
    const unsent = transport.unsent.filter(({ chatId }) => chatId === id);
    if (unsent.length > 0 || this.#latest.length > 0) this.#latest = unsent;
    return this.#latest;
  }

  /** Gives failed messages to `onUnsent`, and puts those on their way at the end of the chat. */
  show(): void {
    const { chat, options } = this.#room;
    const failed = options.onUnsent ? this.list().filter(({ error }) => error) : [];
    const messages = failed.flatMap(({ message }) => options.transport.takeBack(message.id) ?? []);
    const kept = chat.messages.filter(({ id }) => !this.#isTakenBack(id));
    const missing = this.list()
      .filter(({ error, isEdit }) => !error && !isEdit)
      .map(({ message }) => message)
      .filter((message) => !kept.some(({ id }) => id === message.id));
    if (missing.length > 0 || kept.length < chat.messages.length) {
      chat.messages = [...kept, ...missing];
    }
    if (messages.length > 0) options.onUnsent?.(messages, failed.at(-1)!.error!);
  }

  #isTakenBack(messageId: string): boolean {
    const { outbox } = this.#room.options.transport;
    return outbox.isDropped(messageId) && !outbox.find(messageId);
  }
}
