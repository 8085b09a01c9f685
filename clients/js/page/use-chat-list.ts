import { useCallback, useEffect, useRef, useState } from "react";
import type { ChatPage } from "../src/index.ts";
import { chatPath } from "./routes.ts";
import type { Server } from "./server.ts";

export type ChatList = ReturnType<typeof useChatList>;

/** The user's chats, a page at a time. `error` is why the last call failed. */
export function useChatList(server: Server) {
  const [list, setList] = useState<ChatPage>();
  const [failure, setFailure] = useState<{ server: Server; error: Error }>();
  const pages = useRef(1);
  const latest = useRef(0);

  const refresh = useCallback(async () => {
    const turn = ++latest.current;
    try {
      let all = await server.routes.call<ChatPage>("GET", "");
      for (let page = 1; page < pages.current && all.cursor; page++) {
        const next = await server.routes.call<ChatPage>(
          "GET",
          `?cursor=${encodeURIComponent(all.cursor)}`,
        );
        all = { chats: [...all.chats, ...next.chats], cursor: next.cursor };
      }
      if (turn !== latest.current) return;
      setList(all);
      setFailure(undefined);
    } catch (error) {
      if (turn === latest.current) setFailure({ server, error: error as Error });
    }
  }, [server]);

  useEffect(() => {
    void refresh();
    addEventListener("focus", refresh);
    return () => removeEventListener("focus", refresh);
  }, [refresh]);

  return {
    chats: list?.chats,
    error: failure?.server === server ? failure.error : undefined,
    refresh,
    showMore: list?.cursor ? () => void (pages.current++, refresh()) : undefined,
    /** Whether the chat is gone. */
    async remove(chatId: string): Promise<boolean> {
      try {
        await server.routes.call("DELETE", chatPath(chatId));
      } catch (error) {
        setFailure({ server, error: error as Error });
        return false;
      }
      void refresh();
      return true;
    },
  };
}
