import type { ReactNode } from "react";
import { hasStatus } from "../src/errors.ts";
import { IconButton } from "./buttons.tsx";
import { Icon, type IconName } from "./icons.tsx";

interface BannerProps {
  icon: IconName;
  onDismiss?: () => void;
  children: ReactNode;
}

export function Banner({ icon, onDismiss, children }: BannerProps) {
  return (
    <p className="banner" role="alert">
      <Icon name={icon} /> {children}
      {onDismiss && <IconButton icon="close" label="Dismiss" onClick={onDismiss} />}
    </p>
  );
}

/** The server's words for a deleted chat go on to tell a programmer about ids. */
export function textOf(error: Error): string {
  const { message } = error;
  return hasStatus(error, 410) ? "This chat was deleted." : message;
}

/** Buttons by their labels. */
export type Remedies = Record<string, () => void>;

interface FailureProps {
  text: string;
  advice?: string | undefined;
  remedies?: Remedies | undefined;
}

export function Failure({ text, advice, remedies = {} }: FailureProps) {
  return (
    <div className="failure" role="alert">
      <Icon name="alert" />
      <span>
        {text} {advice && <small>{advice}</small>}
      </span>
      {Object.entries(remedies).map(([label, act]) => (
        <button key={label} className="button" onClick={() => act()}>
          {label}
        </button>
      ))}
    </div>
  );
}
