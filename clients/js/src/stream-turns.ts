/**
 * On HTTP/1.1 a browser has six connections to a server, for all of its tabs together. Once streams
 * hold them all, every other request waits, even a Stop or the page itself.
 *
 * So the tabs tell each other of their streams. One that has four newer ones beside it is closed,
 * and opened again after a pause. No tab leads, so a tab that dies holds nothing up.
 */

import { sleep } from "./backoff.ts";

const MOST_STREAMS = 4;
/** Milliseconds that a stream stays open at least, so that it catches up in each turn. */
const SHORTEST_TURN = 250;
const PAUSE = 1_000;
const PAUSE_WHILE_HIDDEN = 15_000;

/** One stream's share of the browser's connections to `origin`. */
export class StreamTurn {
  readonly #id = Math.random();
  readonly #tabs: BroadcastChannel | undefined;
  readonly #newer = new Set<number>();
  readonly #onOver: () => void;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #hasCaughtUp = false;

  /** `onOver` is called when the stream has to make way. */
  constructor(origin: string, onOver: () => void) {
    this.#onOver = onOver;
    if (!hasFewConnections(origin)) return;
    this.#tabs = new BroadcastChannel(`manywire:streams:${origin}`);
    this.#tabs.onmessage = ({ data: { id, isOpen } }) => {
      if (isOpen) this.#newer.add(id);
      else this.#newer.delete(id);
      this.#check();
    };
    this.#tabs.postMessage({ id: this.#id, isOpen: true });
  }

  /** Notes that the server has answered. Until then the stream is never closed. */
  begin(): void {
    this.#timer = setTimeout(() => {
      this.#hasCaughtUp = true;
      this.#check();
    }, SHORTEST_TURN);
  }

  end(): void {
    clearTimeout(this.#timer);
    this.#tabs?.postMessage({ id: this.#id, isOpen: false });
    this.#tabs?.close();
  }

  #check(): void {
    if (this.#hasCaughtUp && this.#newer.size >= MOST_STREAMS) this.#onOver();
  }
}

/** Waits before a stream's next turn. A hidden tab waits longer, or until it is shown. */
export async function untilNextTurn(signal: AbortSignal): Promise<void> {
  if (!globalThis.document?.hidden) return sleep(PAUSE * (0.5 + Math.random()), signal);
  const shown = new AbortController();
  const show = () => shown.abort();
  document.addEventListener("visibilitychange", show);
  await sleep(PAUSE_WHILE_HIDDEN, AbortSignal.any([signal, shown.signal])).catch(() => {});
  document.removeEventListener("visibilitychange", show);
}

/** Whether this is a browser that has not been seen to reach `origin` by HTTP/2 or later. */
function hasFewConnections(origin: string): boolean {
  if (!globalThis.location) return false;
  const loads = performance.getEntries() as PerformanceResourceTiming[];
  return !loads.some(
    ({ name, nextHopProtocol }) => name.startsWith(`${origin}/`) && /^h[23]/.test(nextHopProtocol),
  );
}
