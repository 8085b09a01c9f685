/** The AI SDK ends a call only with a result or an error, so the protocol fixes these sentences. */
const SENTENCES = {
  stopped: "The call was interrupted before it gave a result.",
  skipped: "The user went on before this call was made.",
  "on-hold": "This call has no result yet, because the run paused for the user's answer.",
};

export interface Unfinished {
  reason: keyof typeof SENTENCES;
  /** Whether the tool had begun to run, and so may have taken effect. */
  hadStarted: boolean;
}

/** Says why a call has no result, if its error is not a failure of the tool. */
export function unfinishedOf({
  errorText = "",
}: {
  errorText?: string | undefined;
}): Unfinished | undefined {
  const reasons = Object.keys(SENTENCES) as Unfinished["reason"][];
  const reason = reasons.find((one) => errorText.startsWith(SENTENCES[one]));
  return reason && { reason, hadStarted: errorText.endsWith("It may have taken effect.") };
}
