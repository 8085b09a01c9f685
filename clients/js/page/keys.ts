import type { KeyboardEvent } from "react";

/** Returns a key handler that uses Esc up, so that it does not also stop the answer. */
export function onEscape(act: () => void) {
  return (event: KeyboardEvent) => {
    if (event.key !== "Escape" || event.nativeEvent.isComposing) return;
    event.preventDefault();
    act();
  };
}

/** Whether a key types a character outside any field. Space presses buttons, and scrolls. */
export function isStrayTyping({ key, ctrlKey, metaKey, target }: globalThis.KeyboardEvent) {
  const isInField = (target as Element).matches("input, textarea, select");
  return /^\S$/u.test(key) && !ctrlKey && !metaKey && !isInField;
}

/** Whether the keyboard is on the screen, where it covers the chat and has no Shift+Enter. */
export function isTouchScreen(): boolean {
  return matchMedia("(pointer: coarse)").matches;
}
