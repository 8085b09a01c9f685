import { unfinishedOf } from "../src/index.ts";
import type { ToolPart } from "../src/pauses.ts";
import type { IconName } from "./icons.tsx";
import type { Owner } from "./parts.tsx";

export interface CallStatus {
  icon: IconName;
  label: string;
  tone: "good" | "bad" | "asking" | "quiet";
}

export function statusOf(part: ToolPart, { metadata }: Owner): CallStatus {
  const { state, approval, preliminary, providerExecuted } = part;
  const reason = unfinishedOf(part)?.reason;
  const quiet = (icon: IconName, label: string) => ({ icon, label, tone: "quiet" }) as const;
  const isPaused = metadata?.outcome === "paused";
  if (state === "approval-requested") {
    return { icon: "shield", label: "Needs approval", tone: "asking" };
  }
  if (state === "output-denied" || approval?.approved === false) return quiet("close", "Denied");
  if (reason === "on-hold" && metadata?.outcome !== "stopped") return quiet("clock", "Waiting");
  if (reason) return reason === "stopped" ? quiet("stop", "Stopped") : quiet("close", "Skipped");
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
export function hasNews(part: ToolPart): boolean {
  return unfinishedOf(part)?.hadStarted ?? !!part.errorText;
}
