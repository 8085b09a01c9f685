import { useEffect, useRef, useState } from "react";
import { hasStatus } from "../src/errors.ts";
import type { ChatSummary } from "../src/index.ts";
import { linkTo, openNewChat } from "./address.ts";
import { IconButton } from "./buttons.tsx";
import { Icon } from "./icons.tsx";
import { onEscape } from "./keys.ts";
import { nameOf } from "./message.ts";
import type { Profile } from "./session.ts";
import type { Wire } from "./settings.ts";
import type { ChatList } from "./use-chat-list.ts";

interface Props {
  list: ChatList;
  profile: Profile;
  chatId: string;
  wire: Wire;
  /** On a narrow screen the sidebar is a drawer. */
  isOpen: boolean;
  onClose(): void;
  onNewChat(): void;
  onWire(wire: Wire): void;
  onToggleTheme(): void;
  onSignOut: (() => void) | undefined;
}

const WIRES = { websocket: "WebSocket", sse: "SSE" };

export function Sidebar(props: Props) {
  const { list, profile, chatId, wire, isOpen } = props;
  const { onClose, onNewChat, onWire, onToggleTheme, onSignOut } = props;
  const closer = useRef<HTMLButtonElement>(null);
  useEffect(() => {
    if (!isOpen) return;
    const opener = document.activeElement as HTMLElement | null;
    closer.current!.focus();
    return () => opener?.focus();
  }, [isOpen]);
  return (
    <>
      {isOpen && <div className="scrim" onClick={onClose} />}
      <aside className="sidebar" data-open={isOpen}>
        <div className="brand">
          <img src="icon.svg" alt="" width={26} height={26} />
          <strong title={profile.title}>{profile.title}</strong>
          <IconButton icon="theme" label="Switch between light and dark" onClick={onToggleTheme} />
          <IconButton
            ref={closer}
            icon="close"
            label="Close the chat list"
            className="narrow-only"
            onClick={onClose}
          />
        </div>
        <button className="button" onClick={onNewChat} title="Ctrl+Shift+O">
          <Icon name="plus" /> New chat
        </button>
        <input
          type="search"
          className="field"
          aria-label="Search chats"
          placeholder="Search"
          value={list.query}
          onChange={({ target }) => list.search(target.value)}
          onKeyDown={isOpen && !list.query ? undefined : onEscape(() => list.search(""))}
        />
        <nav aria-label="Chats">
          {list.chats?.length === 0 && (
            <p>{list.query ? "No chat has those words." : "Your chats will be listed here."}</p>
          )}
          {list.error && !hasStatus(list.error, 503) && <p role="alert">{list.error.message}</p>}
          <ul>
            {list.chats?.map((chat) => (
              <Entry
                key={chat.id}
                {...{ chat, list }}
                isOpen={chat.id === chatId}
                onPick={onClose}
              />
            ))}
          </ul>
          {list.showMore && (
            <button className="button quiet" onClick={list.showMore}>
              Show older chats
            </button>
          )}
        </nav>
        <footer>
          <div className="switch" role="group" aria-label="Transport">
            {Object.entries(WIRES).map(([value, label]) => (
              <button
                key={value}
                aria-pressed={wire === value}
                onClick={() => onWire(value as Wire)}
              >
                {label}
              </button>
            ))}
          </div>
          <div className="account">
            <span>{nameOf(profile.user)}</span>
            {onSignOut && <IconButton icon="exit" label="Sign out" onClick={onSignOut} />}
          </div>
        </footer>
      </aside>
    </>
  );
}

interface EntryProps {
  chat: ChatSummary;
  list: ChatList;
  isOpen: boolean;
  onPick(): void;
}

function Entry({ chat: { id, title }, list, isOpen, onPick }: EntryProps) {
  const name = title || "Untitled";
  const [isRenaming, setRenaming] = useState(false);
  async function rename(form: FormData) {
    if (await list.rename(id, String(form.get("title")))) setRenaming(false);
  }
  async function remove() {
    if (confirm(`Delete “${name}” for good?`) && (await list.remove(id)) && isOpen) openNewChat();
  }
  if (isRenaming) {
    return (
      <li>
        <form action={rename} onKeyDown={onEscape(() => setRenaming(false))}>
          <input
            name="title"
            className="field"
            aria-label="Title"
            defaultValue={title}
            onFocus={({ target }) => target.select()}
            autoFocus
            required
          />
          <IconButton type="submit" icon="check" label="Save the title" />
          <IconButton icon="close" label="Keep the title" onClick={() => setRenaming(false)} />
        </form>
      </li>
    );
  }
  return (
    <li>
      <a href={linkTo(id)} aria-current={isOpen ? "page" : undefined} onClick={onPick}>
        {name}
      </a>
      <IconButton icon="edit" label={`Rename ${name}`} onClick={() => setRenaming(true)} />
      <IconButton icon="trash" label={`Delete ${name}`} onClick={remove} />
    </li>
  );
}
