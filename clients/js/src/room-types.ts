import type { ChatInit, UIMessage, UIMessageChunk } from "ai";
import type { Member, SendDefaults } from "./frames.ts";
import type { Unsent } from "./outbox.ts";
import type { ManywireTransport } from "./transport.ts";

type Callbacks = "onToolCall" | "onData" | "onFinish" | "onError" | "sendAutomaticallyWhen";

/**
 * `onData` and `onChunk` hear every run. `onToolCall`, `onFinish` and `onError` hear only what this
 * tab asked for. `sendAutomaticallyWhen` defaults to `isReadyToContinue`.
 */
export interface RoomOptions<Message extends UIMessage>
  extends Pick<ChatInit<Message>, Callbacks>, SendDefaults {
  transport: ManywireTransport<Message>;
  /** The chat's id. */
  id: string;
  /** Shown to the others, if the server has no name for the user. */
  name?: string | undefined;
  /** How many of the latest messages to start with, and to load at a time. All by default. */
  limit?: number | undefined;
  onChunk?: (chunk: UIMessageChunk) => void;
  /** Is given the messages whose send failed, which then leave the chat. Put them in the input. */
  onUnsent?: (messages: Message[], error: Error) => void;
}

export interface RoomState<Message extends UIMessage = UIMessage> {
  /** `online` once the history is in. `offline` reconnects by itself; `refused` does not. */
  connection: "connecting" | "online" | "offline" | "refused";
  /** Why the server refused the room. */
  refusal: Error | undefined;
  /** Whether anyone's answer is being written, or this tab waits for one. */
  activity: "idle" | "submitted" | "streaming";
  /** Whether `loadEarlier` has messages to add. */
  hasEarlier: boolean;
  /** This chat's messages that are not in its history yet. */
  unsent: Unsent<Message>[];
  members: Member[];
  /** The `connection` of this tab's own member. */
  self: string | undefined;
}
