/** Runs `manywire sidecar` as a child process. This is the only module that needs Node. */

import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import type { Readable } from "node:stream";
import { messagePort, type Channel, type Link, type Port } from "./channels.ts";
import { ManywireError } from "./errors.ts";
import { isLast } from "./frames.ts";

const PROTOCOL = 1;
const STDERR_TAIL = 4_000;

export interface SidecarOptions {
  /** The default is `manywire`. No shell is involved. */
  command?: string;
  /** The default is `["sidecar"]`. */
  args?: string[];
  cwd?: string;
  /** Added to this process's environment. */
  env?: Record<string, string | undefined>;
  /** Milliseconds to wait for `ready`. The default is 30 s. */
  startTimeout?: number;
  /** Milliseconds that `close` gives it to save before it is killed. The default is 15 s. */
  closeTimeout?: number;
  /** Called if it exits after `ready` and before `close`. The message ends with its stderr. */
  onCrash?: (error: ManywireError) => void;
  /** Gets its log as it is written. */
  onStderr?: (text: string) => void;
}

/** Starts a sidecar. Rejects, with the end of its stderr, if it does not get ready. */
export async function startSidecar(options: SidecarOptions = {}): Promise<Sidecar> {
  const sidecar = new Sidecar(options);
  await sidecar.ready;
  return sidecar;
}

export type { Sidecar };

/** Where the replies to one request go, and the id that its client knows it by. */
interface Route {
  requestId: string;
  deliver(text: string): void;
}

/** A running sidecar. If the host dies, its stdin closes, and it saves and exits by itself. */
class Sidecar {
  /** @internal */
  readonly ready: Promise<void>;
  readonly #options: SidecarOptions;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #exited: Promise<void>;
  readonly #routes = new Map<string, Route>();
  #links = 0;
  #stderr = "";
  #isReady = false;
  #isClosing = false;
  #failure: ManywireError | undefined;

  constructor(options: SidecarOptions) {
    const { command = "manywire", args = ["sidecar"], cwd, env } = options;
    this.#options = options;
    this.#child = spawn(command, args, { cwd, env: { ...process.env, ...env }, windowsHide: true });
    // A broken pipe means that it has exited, which is reported with its cause.
    this.#child.stdin.on("error", () => {});
    this.#child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-STDERR_TAIL);
      options.onStderr?.(text);
    });
    this.#exited = this.#howItEnds().then((how) => this.#onExit(how));
    this.ready = this.#start();
  }

  get pid(): number {
    return this.#child.pid!;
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

  /** Ends the sidecar, which saves the answers being written. Resolves once it has exited. */
  async close(): Promise<void> {
    this.#isClosing = true;
    this.#child.stdin.end();
    const timeout = this.#options.closeTimeout ?? 15_000;
    const deadline = setTimeout(() => this.#child.kill("SIGKILL"), timeout);
    await this.#exited;
    clearTimeout(deadline);
  }

  #start(): Promise<void> {
    const timeout = this.#options.startTimeout ?? 30_000;
    const giveUp = (how: string) => {
      this.#failure ??= this.#crash(how);
      this.#child.stdin.end();
      this.#child.kill("SIGKILL");
    };
    const deadline = setTimeout(giveUp, timeout, `was not ready within ${timeout} ms`);
    return new Promise<void>((resolve, reject) => {
      void this.#exited.then(() => reject(this.#failure));
      onLines(this.#child.stdout, (line) => {
        const frame = parseFrame(line);
        if (frame?.type !== "ready") return frame && this.#route(frame);
        if (frame.protocol !== PROTOCOL) {
          return giveUp(`speaks protocol ${frame.protocol}, and this package speaks ${PROTOCOL}`);
        }
        this.#isReady = true;
        resolve();
      });
    }).finally(() => clearTimeout(deadline));
  }

  #write(frame: { requestId: string; type: string }): void {
    if (this.#failure) queueMicrotask(() => this.#failRoutes());
    else if (!this.#isClosing) this.#child.stdin.write(`${JSON.stringify(frame)}\n`);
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

  #howItEnds(): Promise<string> {
    return new Promise((resolve) => {
      this.#child.on("error", (error) => resolve(`could not be started: ${error.message}`));
      this.#child.on("exit", (code, signal) => {
        const end = () => resolve(signal ? `was ended by ${signal}` : `exited with code ${code}`);
        // Its last words may still be in the pipes, but a child of its own can hold them open.
        this.#child.on("close", end);
        setTimeout(end, 500).unref();
      });
    });
  }

  #onExit(how: string): void {
    this.#child.stdout.destroy();
    this.#child.stderr.destroy();
    this.#failure ??= this.#isClosing
      ? new ManywireError("The sidecar has been closed.", "closed", 500)
      : this.#crash(how);
    this.#failRoutes();
    if (this.#isReady && !this.#isClosing) this.#options.onCrash?.(this.#failure);
  }

  #crash(how: string): ManywireError {
    return new ManywireError(`The sidecar ${how}.\n${this.#stderr}`.trimEnd(), "crashed", 500);
  }

  #failRoutes(): void {
    for (const key of [...this.#routes.keys()]) this.#route(errorFrame(key, this.#failure!));
  }
}

interface Frame {
  type: string;
  requestId: string;
  protocol?: number;
}

function errorFrame(requestId: string, { message: errorText, code, status }: ManywireError) {
  return { type: "error", requestId, errorText, code, status };
}

/** A launcher may print lines of its own before the sidecar takes over stdout. */
function parseFrame(line: string): Frame | undefined {
  try {
    return JSON.parse(line) ?? undefined;
  } catch {
    return undefined;
  }
}

/** `readline` also splits at U+2028, which JSON text may hold. */
function onLines(stream: Readable, onLine: (line: string) => void): void {
  let partial = "";
  stream.setEncoding("utf8").on("data", (text: string) => {
    const lines = text.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop()!;
    lines.forEach(onLine);
  });
}
