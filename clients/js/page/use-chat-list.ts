import { useCallback, useEffect, useRef, useState } from "react";
import type { ChatPage, ChatSummary } from "../src/index.ts";
import type { Transport } from "./message.ts";

export type ChatList = ReturnType<typeof useChatList>;

/** Milliseconds. Changes that come together, such as the keys of a search, cause one request. */
const DELAY = 120;

/** The user's chats, a page at a time, and the open one. `error` is why the last call failed. */
export function useChatList(transport: Transport | undefined, chatId: string) {
  const [asked, setAsked] = useState({ q: "", pages: 1 });
  const [list, setList] = useState<ChatPage & { q: string }>();
  const [described, setDescribed] = useState<ChatSummary>();
  const [error, setError] = useState<Error>();
  const refresh = useCallback(() => setAsked((same) => ({ ...same })), []);
  const latest = useRef(0);

  async function load(transport: Transport, turn: number) {
    const q = asked.q.trim();
    const chats: ChatSummary[] = [];
    let cursor: string | null = null;
    for (let page = 0; page === 0 || (page < asked.pages && cursor); page++) {
      const next: ChatPage = await transport.list({
        q: q || undefined,
        cursor: cursor ?? undefined,
      });
      chats.push(...next.chats);
      cursor = next.cursor;
    }
    // The open chat may be old, another user's, or not begun. The room reports what refuses it.
    const open =
      chats.find(({ id }) => id === chatId) ??
      (await transport.describe(chatId).catch(() => undefined));
    if (turn !== latest.current) return;
    setList({ chats, cursor, q });
    setDescribed(open);
    setError(undefined);
  }

  useEffect(() => {
    if (!transport) return;
    const turn = ++latest.current;
    const fail = (error: Error) => turn === latest.current && setError(error);
    const timer = setTimeout(() => load(transport, turn).catch(fail), DELAY);
    addEventListener("focus", refresh);
    return () => {
      clearTimeout(timer);
      removeEventListener("focus", refresh);
    };
  }, [transport, chatId, asked]);

  /** Returns whether the request succeeded. */
  async function change(request: Promise<unknown>): Promise<boolean> {
    try {
      await request;
    } catch (error) {
      setError(error as Error);
      return false;
    }
    refresh();
    return true;
  }

  const listed = list?.chats.find(({ id }) => id === chatId);
  const open = listed ?? (described?.id === chatId ? described : undefined);
  return {
    chats: list && open && !listed && !list.q ? [open, ...list.chats] : list?.chats,
    open,
    error,
    query: asked.q,
    refresh,
    search: (q: string) => setAsked({ q, pages: 1 }),
    showMore: list?.cursor ? () => setAsked({ ...asked, pages: asked.pages + 1 }) : undefined,
    rename: (id: string, title: string) => change(transport!.rename(id, title)),
    remove: (id: string) => change(transport!.delete(id)),
  };
}
