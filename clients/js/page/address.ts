/** The address bar names the open chat. A link may bring a token too. */

import { generateId } from "ai";
import { useEffect, useState } from "react";

/** Reads a link such as `#token=T&chat=ID`, whose fields may come in either order. */
export function readLink(link: string): { token: string | null; chat: string | null } {
  // Form decoding would turn the `+` of a base64 token into a space.
  const fields = new URLSearchParams(/#(.*)/.exec(link.trim())?.[1]!.replaceAll("+", "%2B"));
  return { token: fields.get("token"), chat: fields.get("chat") };
}

export function linkTo(chatId: string): string {
  return `#chat=${encodeURIComponent(chatId)}`;
}

export function openChat(chatId: string): void {
  location.hash = linkTo(chatId);
}

export function openNewChat(): void {
  openChat(generateId());
}

/** Returns the open chat's id. A token is taken out of the address and given to `onToken`. */
export function useAddress(onToken: (token: string) => void): string {
  const [chatId, setChatId] = useState(() => readLink(location.hash).chat || generateId());
  useEffect(() => {
    const read = () => {
      const { token, chat } = readLink(location.hash);
      history.replaceState(null, "", linkTo(chat || chatId));
      setChatId(chat || chatId);
      if (token !== null) onToken(token);
    };
    read();
    addEventListener("hashchange", read);
    return () => removeEventListener("hashchange", read);
  }, [chatId, onToken]);
  return chatId;
}
