import type { ToolPart } from "../src/pauses.ts";
import type { IconName } from "./icons.tsx";
import type { Owner } from "./parts.tsx";

export interface CallStatus {
  icon: IconName;
  label: string;
  tone: "good" | "bad" | "asking" | "quiet";
}

/** The protocol ends a call only with a result or an error, so the server's words tell which end. */
const STOPPED = "The call was interrupted before it gave a result.";
const SKIPPED = "The user went on before this call was made.";
const ON_HOLD = "This call has no result yet, because the run paused for the user's answer.";

export function statusOf(part: ToolPart, { metadata }: Owner): CallStatus {
  const { state, approval, preliminary, providerExecuted, errorText } = part;
  const quiet = (icon: IconName, label: string) => ({ icon, label, tone: "quiet" }) as const;
  const isPaused = metadata?.outcome === "paused";
  if (state === "approval-requested") {
    return { icon: "shield", label: "Needs approval", tone: "asking" };
  }
  if (state === "output-denied" || approval?.approved === false) return quiet("close", "Denied");
  if (errorText === ON_HOLD && metadata?.outcome !== "stopped") return quiet("clock", "Waiting");
  if (errorText === SKIPPED || errorText === ON_HOLD) return quiet("close", "Skipped");
  if (errorText?.startsWith(STOPPED)) return quiet("stop", "Stopped");
  if (state === "output-error") return { icon: "alert", label: "Failed", tone: "bad" };
  if (state === "output-available" && !preliminary) {
    return { icon: "check", label: "Done", tone: "good" };
  }
  if (state === "approval-responded") return quiet(isPaused ? "check" : "spinner", "Approved");
  if (state === "input-available" && !providerExecuted)
    return quiet("data", "Waiting for a client");
  return isPaused ? quiet("clock", "Waiting") : quiet("spinner", "Running");
}

/** Whether the user should read the call's error: it failed, or was stopped as it ran. */
export function hasNews({ errorText }: ToolPart): boolean {
  return !!errorText && ![STOPPED, SKIPPED, ON_HOLD].includes(errorText);
}
