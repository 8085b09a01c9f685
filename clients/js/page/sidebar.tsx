import { hasStatus } from "../src/errors.ts";
import { IconButton } from "./buttons.tsx";
import { Icon } from "./icons.tsx";
import { linkTo, openNewChat } from "./settings.ts";
import type { ChatList } from "./use-chat-list.ts";

interface Props {
  list: ChatList;
  chatId: string;
  /** On a narrow screen the sidebar is a drawer. */
  isOpen: boolean;
  onClose(): void;
  onToggleTheme(): void;
}

export function Sidebar({ list, chatId, isOpen, onClose, onToggleTheme }: Props) {
  async function remove(id: string, title: string) {
    if (!confirm(`Delete “${title}” for good?`)) return;
    if ((await list.remove(id)) && id === chatId) openNewChat();
  }
  return (
    <>
      {isOpen && <div className="scrim" onClick={onClose} />}
      <aside className="sidebar" data-open={isOpen}>
        <div className="brand">
          <img src="icon.svg" alt="" width={26} height={26} />
          <strong>manywire</strong>
          <IconButton icon="theme" label="Switch between light and dark" onClick={onToggleTheme} />
          <IconButton
            icon="close"
            label="Close the chat list"
            className="narrow-only"
            onClick={onClose}
          />
        </div>
        <button className="button" onClick={openNewChat} title="Ctrl+Shift+O">
          <Icon name="plus" /> New chat
        </button>
        <nav aria-label="Chats">
          <h2>Chats</h2>
          {list.chats?.length === 0 && <p>Your chats will be listed here.</p>}
          {list.error && !hasStatus(list.error, 503) && <p role="alert">{list.error.message}</p>}
          <ul>
            {list.chats?.map(({ id, title }) => {
              const name = title || "Untitled";
              return (
                <li key={id}>
                  <a
                    href={linkTo(id)}
                    aria-current={id === chatId ? "page" : undefined}
                    onClick={onClose}
                  >
                    {name}
                  </a>
                  <IconButton
                    icon="trash"
                    label={`Delete ${name}`}
                    onClick={() => remove(id, name)}
                  />
                </li>
              );
            })}
          </ul>
          {list.showMore && (
            <button className="button quiet" onClick={list.showMore}>
              Show older chats
            </button>
          )}
        </nav>
      </aside>
    </>
  );
}
