/** A refusal from the server, or a failure to reach it. */
export class ManywireError extends Error {
  override readonly name = "ManywireError";
  /** One of the server's codes, or `disconnected`, `closed`, `crashed` or `diverged`. */
  readonly code: string;
  /** The matching HTTP status. Only 503 is worth another try. */
  readonly status: number;

  constructor(message: string, code: string, status: number) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ManywireError {
  return error instanceof ManywireError && statuses.includes(error.status);
}

export function hasCode(error: unknown, ...codes: string[]): error is ManywireError {
  return error instanceof ManywireError && codes.includes(error.code);
}

export function disconnected(): ManywireError {
  return new ManywireError("The server cannot be reached.", "disconnected", 503);
}
