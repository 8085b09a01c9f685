import { hasCode, hasStatus } from "./errors.ts";

/** Short, because behind a balancer the very next link may reach a node that is well. */
const FIRST_DELAY = 50;
/** Gentle enough that a server which is back within seconds is found within one more. */
const GROWTH = 1.3;
const LONGEST_DELAY = 5_000;

/** Paces the attempts of one job. */
export class Backoff {
  readonly #timeout: number;
  readonly #signal: AbortSignal;
  #delay = FIRST_DELAY;
  #failingSince: number | undefined;

  constructor(timeout: number, signal: AbortSignal) {
    this.#timeout = timeout;
    this.#signal = signal;
  }

  /** Notes that an attempt got through. */
  reset(): void {
    this.#delay = FIRST_DELAY;
    this.#failingSince = undefined;
  }

  /** Waits before the next attempt. Throws `error` if it is final or the time is up. */
  async wait(error: unknown): Promise<void> {
    this.#signal.throwIfAborted();
    // The server was reached, and the channel has already waited for its turn.
    if (hasCode(error, "crowded")) return this.reset();
    this.#failingSince ??= Date.now();
    if (!hasStatus(error, 503) || Date.now() - this.#failingSince >= this.#timeout) throw error;
    // The jitter keeps a restarted server from meeting all of its clients at once.
    await sleep(this.#delay * (0.5 + Math.random() / 2), this.#signal);
    this.#delay = Math.min(this.#delay * GROWTH, LONGEST_DELAY);
  }
}

export function sleep(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      if (signal.aborted) reject(signal.reason);
      else resolve();
    };
    const timer = setTimeout(wake, milliseconds);
    signal.addEventListener("abort", wake);
  });
}
