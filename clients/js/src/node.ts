/** Runs `manywire sidecar` as a child process. This is the only entry point that needs Node. */

import { messagePort, type Channel, type Link, type Port } from "./channels.ts";
import { ManywireError } from "./errors.ts";
import { errorReply, isLast } from "./frames.ts";
import { closed, SidecarProcess, type Frame, type SidecarOptions } from "./sidecar-process.ts";

/** Starts a sidecar. Rejects with the cause if it does not get ready. */
export async function startSidecar(options: SidecarOptions = {}): Promise<Sidecar> {
  const sidecar = new Sidecar(options);
  await sidecar.ready;
  return sidecar;
}

export type { Sidecar, SidecarOptions };

/** Where the replies to one request go, and the id that its client knows it by. */
interface Route {
  requestId: string;
  deliver(text: string): void;
}

/** A running sidecar. If the host dies, its stdin closes, and it saves and exits by itself. */
class Sidecar {
  readonly #options: SidecarOptions;
  readonly #routes = new Map<string, Route>();
  #process: SidecarProcess;
  #links = 0;
  #isClosing = false;
  /** Set while there is no process. */
  #failure: ManywireError | undefined;

  constructor(options: SidecarOptions) {
    this.#options = options;
    this.#process = this.#spawn();
  }

  /** @internal */
  get ready(): Promise<void> {
    return this.#process.ready;
  }

  get pid(): number {
    return this.#process.pid;
  }

  /** For a `ManywireTransport` in this process. Any number may share the sidecar. */
  readonly channel: Channel = ({ message: deliver }) => {
    const prefix = `${this.#links++}:`;
    return {
      send: (text) => {
        const frame = JSON.parse(text);
        const { type, requestId } = frame;
        const key = prefix + requestId;
        if (type === "detach" || type === "abort") this.#routes.delete(key);
        else this.#routes.set(key, { requestId, deliver });
        this.#write({ ...frame, requestId: key });
      },
      close: () => {
        for (const key of this.#routes.keys()) {
          if (!key.startsWith(prefix)) continue;
          this.#routes.delete(key);
          this.#write({ type: "detach", requestId: key });
        }
      },
    };
  };

  /** Relays for the window or worker at the other end of `port`, until the port closes. */
  serve(port: Port): void {
    const inner = this.channel({ message: (text) => outer.send(text), close() {} });
    const outer: Link = messagePort(port)({
      message(text) {
        try {
          inner.send(text);
        } catch {
          // A window's mistake must not bring the host down.
          const error = new ManywireError("A frame must be JSON text.", "bad-request", 400);
          outer.send(JSON.stringify(errorFrame("", error)));
        }
      },
      close() {
        inner.close();
        outer.close();
      },
    });
  }

  /**
   * Starts a new process after a crash, under the same channels and ports. Durable answers go on.
   * Rejects as `startSidecar` does, and may then be called again. A running sidecar is left alone.
   */
  async restart(): Promise<void> {
    if (this.#isClosing) throw closed();
    if (this.#failure) {
      this.#process = this.#spawn();
      this.#failure = undefined;
    }
    await this.ready;
  }

  /** Ends the sidecar, which saves the answers being written. Resolves once it has exited. */
  async close(): Promise<void> {
    this.#isClosing = true;
    await this.#process.close();
    this.#failure = closed();
  }

  #spawn(): SidecarProcess {
    const started = new SidecarProcess(this.#options, (frame) => this.#route(frame));
    void started.exited.then((failure) => {
      const open = [...this.#routes.keys()];
      this.#failure = failure;
      try {
        if (started.isReady && !this.#isClosing) this.#options.onCrash?.(failure);
      } finally {
        const error =
          this.#failure ?? new ManywireError("The sidecar has been restarted.", "restarted", 503);
        for (const key of open) this.#route(errorFrame(key, error));
      }
    });
    return started;
  }

  #write(frame: Frame): void {
    const failure = this.#failure;
    if (failure) queueMicrotask(() => this.#route(errorFrame(frame.requestId, failure)));
    else this.#process.write(frame);
  }

  #route(frame: Frame): void {
    // A frame too large to read is answered with no id, so every client has to hear of it.
    if (frame.requestId === "") {
      const clients = new Set([...this.#routes.values()].map(({ deliver }) => deliver));
      return clients.forEach((deliver) => deliver(JSON.stringify(frame)));
    }
    const route = this.#routes.get(frame.requestId);
    if (isLast(frame)) this.#routes.delete(frame.requestId);
    route?.deliver(JSON.stringify({ ...frame, requestId: route.requestId }));
  }
}

function errorFrame(requestId: string, error: ManywireError): Frame {
  return { ...errorReply(error), requestId };
}
