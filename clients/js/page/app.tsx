import { useEffect, useMemo, useState } from "react";
import { hasStatus } from "../src/errors.ts";
import { ChatPane } from "./chat-pane.tsx";
import { Server } from "./server.ts";
import { openNewChat, useAddress, useSetting, type Wire } from "./settings.ts";
import { Sidebar } from "./sidebar.tsx";
import { SignIn } from "./sign-in.tsx";
import { useChatList } from "./use-chat-list.ts";
import { useDrafts } from "./use-drafts.ts";

export function App() {
  const { chatId, token, setToken } = useAddress();
  const server = useMemo(() => new Server(token), [token]);
  const list = useChatList(server);
  const drafts = useDrafts(chatId);
  const [wire, setWire] = useSetting<Wire>("wire", "websocket");
  const [theme, setTheme] = useSetting<string>("theme", "");
  const [isMenuOpen, setMenuOpen] = useState(false);
  const title = list.chats?.find(({ id }) => id === chatId)?.title || "New chat";

  useEffect(() => () => server.disconnect(), [server]);
  useEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  useEffect(() => void (document.title = `${title} · manywire`), [title]);
  useEffect(() => setMenuOpen(false), [chatId]);
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      if (event.key === "Escape") setMenuOpen(false);
      if ((event.ctrlKey || event.metaKey) && event.shiftKey && event.code === "KeyO") {
        event.preventDefault();
        openNewChat();
      }
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  const toggleTheme = () => {
    const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    setTheme(isDark ? "light" : "dark");
  };

  if (hasStatus(list.error, 401)) return <SignIn wasRefused={token !== ""} onToken={setToken} />;
  return (
    <div className="app">
      <Sidebar
        list={list}
        chatId={chatId}
        isOpen={isMenuOpen}
        onClose={() => setMenuOpen(false)}
        onToggleTheme={toggleTheme}
      />
      <ChatPane
        key={`${token} ${chatId}`}
        {...{ server, chatId, title, wire }}
        {...drafts}
        onWire={setWire}
        onMenu={() => setMenuOpen(true)}
        onChange={list.refresh}
      />
    </div>
  );
}
