"use client";

import { Chat, useChat, type UseChatHelpers } from "@ai-sdk/react";
import type { UIMessage } from "ai";
import { useEffect, useMemo, useSyncExternalStore } from "react";
import type { RoomActions } from "./room-actions.ts";
import type { RoomOptions, RoomState } from "./room-types.ts";
import { Room, UPDATE_INTERVAL } from "./room.ts";

export type UseRoomHelpers<Message extends UIMessage> = Omit<
  UseChatHelpers<Message>,
  "resumeStream" | "setMessages"
> &
  Pick<RoomState<Message>, "unsent" | "connection" | "members" | "self" | "hasEarlier"> &
  RoomActions<Message> &
  Pick<Room<Message, Chat<Message>>, "continue" | "loadEarlier">;

/**
 * `useChat` for a chat that others may be in. It loads the history and shows every run live.
 *
 * `status` is `streaming` for anyone's run, and `stop` ends that run on the server. Unmounting or
 * changing `id` ends nothing. Make `transport` once, outside the component.
 */
export function useRoom<Message extends UIMessage = UIMessage>(
  options: RoomOptions<Message>,
): UseRoomHelpers<Message> {
  const { transport, id, name } = options;
  const room = useMemo(() => new Room(options, (init) => new Chat(init)), [transport, id]);
  useEffect(() => void (room.options = options));
  useEffect(() => room.join(), [room, name]);

  const read = () => room.state;
  const { activity, refusal, ...presence } = useSyncExternalStore(room.subscribe, read, read);
  const chat = useChat({ chat: room.chat, experimental_throttle: UPDATE_INTERVAL });
  const error = refusal ?? chat.error;
  const status = activity !== "idle" ? activity : error ? "error" : chat.status;
  const controls = { stop: room.stop, continue: room.continue, loadEarlier: room.loadEarlier };
  return { ...chat, ...presence, ...room.actions, ...controls, status, error };
}
