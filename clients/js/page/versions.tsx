import { IconButton } from "./buttons.tsx";
import type { Message } from "./message.ts";
import type { Actions } from "./use-actions.ts";

export interface TurnProps {
  message: Message;
  actions: Actions;
  isBusy: boolean;
  /** Whether another version may take its place, which hides it and all that follows. */
  canReplace: boolean;
}

export function Versions({ message, actions, isBusy, canReplace }: TurnProps) {
  if (!message.metadata?.version) return null;
  const { index, count } = message.metadata.version;
  const to = (version: number) => ({
    disabled: isBusy || !canReplace || version < 0 || version >= count,
    onClick: () => actions.select(message.id, version),
  });
  return (
    <div className="versions" role="group" aria-label="Versions">
      <IconButton icon="back" label="Previous version" {...to(index - 1)} />
      {index + 1} / {count}
      <IconButton icon="chevron" label="Next version" {...to(index + 1)} />
    </div>
  );
}
