import { useEffect, useState } from "react";
import { hasStatus } from "../src/errors.ts";
import { http, ManywireTransport, webSocket } from "../src/index.ts";
import { openChat } from "./address.ts";
import { ChatPane } from "./chat-pane.tsx";
import { Drafts } from "./drafts.ts";
import type { Message, Transport } from "./message.ts";
import { Banner } from "./notices.tsx";
import { headersFor, type Profile, type Session } from "./session.ts";
import { keyOf, useSetting, type Wire } from "./settings.ts";
import { Sidebar } from "./sidebar.tsx";
import { useChatList } from "./use-chat-list.ts";

interface Props {
  session: Session;
  token: string;
  profile: Profile;
  problem: string;
  chatId: string;
  onToggleTheme(): void;
}

/** One user's chats. */
export function Workspace({ session, token, profile, problem, chatId, onToggleTheme }: Props) {
  const [wire, onWire] = useSetting<Wire>("wire", "websocket");
  const link = useTransport(wire, token, profile.user.id);
  const list = useChatList(link?.transport, chatId);
  const [drafts] = useState(() => new Drafts(profile.user.id));
  const [isMenuOpen, setMenuOpen] = useState(false);
  const onNewChat = () => (setMenuOpen(false), openChat(drafts.newChatId()));
  const title = list.open ? list.open.title || "Untitled" : "New chat";

  useEffect(() => void (document.title = `${title} · ${profile.title}`), [title, profile.title]);
  useEffect(() => setMenuOpen(false), [chatId]);
  useEffect(() => void (hasStatus(list.error, 401) && session.check()), [list.error]);
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      if (event.key === "Escape" && isMenuOpen && !event.defaultPrevented) {
        event.preventDefault();
        setMenuOpen(false);
      } else if ((event.ctrlKey || event.metaKey) && event.shiftKey && event.code === "KeyO") {
        event.preventDefault();
        onNewChat();
      }
    };
    // The document hears a key before the window does, where Esc stops the answer.
    document.addEventListener("keydown", onKey);
    return () => document.removeEventListener("keydown", onKey);
  }, [isMenuOpen]);

  if (!link) return null;
  return (
    <div className="app">
      <Sidebar
        {...{ list, profile, chatId, wire, onWire, onNewChat, onToggleTheme }}
        isOpen={isMenuOpen}
        onClose={() => setMenuOpen(false)}
        onSignOut={token ? session.signOut : undefined}
      />
      <ChatPane
        key={`${link.key} ${chatId}`}
        {...{ chatId, title, profile, drafts }}
        transport={link.transport}
        summary={list.open}
        onMenu={() => setMenuOpen(true)}
        onChange={list.refresh}
      >
        {problem && (
          <Banner icon="alert" onDismiss={session.dismiss}>
            {problem} You are still signed in as before.
          </Banner>
        )}
      </ChatPane>
    </div>
  );
}

/** Keeps one transport at a time. Each takes over the messages that the last one left unsent. */
function useTransport(wire: Wire, token: string, userId: string) {
  const [link, setLink] = useState<{ transport: Transport; key: string }>();
  useEffect(() => {
    const channel = (wire === "sse" ? http : webSocket)(new URL("api/chat", location.href).href);
    const transport = new ManywireTransport<Message>(channel, {
      headers: { ...headersFor(token), "manywire-expected-user": encodeURIComponent(userId) },
      storage: localStorage,
      storageKey: keyOf("unsent", userId),
    });
    setLink({ transport, key: `${wire} ${token}` });
    return () => transport.disconnect();
  }, [wire, token, userId]);
  return link;
}
