/** What the page keeps between visits, and what it reads from the address bar. */

import { generateId } from "ai";
import { useEffect, useState } from "react";

export type Wire = "websocket" | "sse";

// Several apps may be mounted on one origin.
const keyOf = (name: string) => `manywire:${location.pathname}:${name}`;

export function useSetting<Value extends string>(name: string, fallback: Value) {
  const [value, setValue] = useState(
    () => (localStorage.getItem(keyOf(name)) ?? fallback) as Value,
  );
  const save = (next: Value) => {
    localStorage.setItem(keyOf(name), next);
    setValue(next);
  };
  return [value, save] as const;
}

/** The token in a link or in a bare token, as either may be pasted. */
export function tokenIn(text: string): string {
  const token = /#token=([^&\s]*)/.exec(text)?.[1];
  // Form decoding would turn the `+` of a base64 token into a space.
  const fields = new URLSearchParams(`token=${token?.replaceAll("+", "%2B")}`);
  return token === undefined ? text.trim() : fields.get("token")!;
}

/** A link that has only a token leaves the open chat open. */
function readAddress(open?: { chatId: string }) {
  const hasToken = location.hash.startsWith("#token=");
  if (hasToken) localStorage.setItem(keyOf("token"), tokenIn(location.hash));
  const named = new URLSearchParams(location.hash.slice(1)).get("chat");
  const chatId = named || (hasToken && open ? open.chatId : generateId());
  history.replaceState(null, "", linkTo(chatId));
  return { chatId, token: localStorage.getItem(keyOf("token")) ?? "" };
}

export function linkTo(chatId: string): string {
  return `#chat=${encodeURIComponent(chatId)}`;
}

export function openNewChat(): void {
  location.hash = linkTo(generateId());
}

/** The open chat and the token. A token in the address is stored and taken out of it. */
export function useAddress() {
  const [address, setAddress] = useState(readAddress);
  useEffect(() => {
    const refresh = () => setAddress(readAddress(address));
    const done = new AbortController();
    addEventListener("hashchange", refresh, done);
    addEventListener("storage", refresh, done);
    return () => done.abort();
  }, [address.chatId]);
  const setToken = (token: string) => {
    localStorage.setItem(keyOf("token"), token);
    setAddress(readAddress());
  };
  return { ...address, setToken };
}
