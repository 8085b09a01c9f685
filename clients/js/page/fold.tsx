import { useState, type ReactNode } from "react";
import { Icon, type IconName } from "./icons.tsx";

interface FoldProps {
  className: string;
  summary: ReactNode;
  /** How it stands until the reader opens or closes it. */
  isOpen?: boolean;
  children: ReactNode;
}

/** Draws its content only while it is open. */
export function Fold({ className, summary, isOpen = false, children }: FoldProps) {
  const [choice, setChoice] = useState<boolean>();
  const open = choice ?? isOpen;
  return (
    <div className={`fold ${className}`}>
      <button aria-expanded={open} onClick={() => setChoice(!open)}>
        {summary}
        <Icon name="chevron" />
      </button>
      {open && <div className="fold-body">{children}</div>}
    </div>
  );
}

export function Heading({ icon, name, gist }: { icon: IconName; name: string; gist: string }) {
  return (
    <>
      <Icon name={icon} />
      <b>{name}</b>
      <span className="gist">{gist}</span>
    </>
  );
}

/** A value on one line. */
export function gistOf(value: unknown): string {
  if (typeof value !== "object" || value === null) return String(value ?? "").slice(0, 160);
  const items = Object.entries(value).slice(0, 8);
  const label = (key: string) => (Array.isArray(value) ? "" : `${key}: `);
  return items
    .map(([key, item]) => label(key) + gistOf(item))
    .join(", ")
    .slice(0, 160);
}
