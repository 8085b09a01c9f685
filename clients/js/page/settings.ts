/** What the page keeps between visits. */

import { useState } from "react";

export type Wire = "websocket" | "sse";

/** Returns a key for the browser's storage. Several apps may be mounted on one origin. */
export function keyOf(...names: string[]): string {
  return ["manywire", location.pathname, ...names.map(encodeURIComponent)].join(":");
}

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
