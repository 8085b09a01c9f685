/** One run of `manywire sidecar`, from its start to its exit. */

import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import type { Readable } from "node:stream";
import { ManywireError } from "./errors.ts";
import { whyNotStarted } from "./start-errors.ts";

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
  /**
   * Called if it exits after `ready` and before `close`. The message ends with its stderr. If this
   * calls `restart` at once, open requests go on with the new process, and otherwise they fail.
   */
  onCrash?: (error: ManywireError) => void;
  /** Gets its log as it is written. */
  onStderr?: (text: string) => void;
}

export interface Frame {
  type: string;
  requestId: string;
  protocol?: number;
}

export class SidecarProcess {
  /** Rejects with the cause if the process ends before its `ready` frame. */
  readonly ready: Promise<void>;
  /** Resolves with the error that requests get from then on. */
  readonly exited: Promise<ManywireError>;
  isReady = false;
  readonly #options: SidecarOptions;
  readonly #child: ChildProcessWithoutNullStreams;
  #stderr = "";
  #isClosing = false;
  #failure: ManywireError | undefined;

  /** Throws a `ManywireError` for the faults that Node finds at once. */
  constructor(options: SidecarOptions, onFrame: (frame: Frame) => void) {
    const { command = "manywire", args = ["sidecar"], cwd } = options;
    const env = { ...process.env, ...options.env };
    const notStarted = (error: unknown) =>
      this.#crash(`could not be started: ${whyNotStarted(error as Error, command, cwd, env)}`);
    this.#options = options;
    try {
      this.#child = spawn(command, args, { cwd, env, windowsHide: true });
    } catch (error) {
      throw notStarted(error);
    }
    // A broken pipe means that it has exited, which is reported with its cause.
    this.#child.stdin.on("error", () => {});
    this.#child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-STDERR_TAIL);
      options.onStderr?.(text);
    });
    this.exited = this.#untilExit().then(
      (how) => this.#failure ?? (this.#isClosing ? closed() : this.#crash(how)),
      notStarted,
    );
    this.ready = this.#start(onFrame);
  }

  get pid(): number {
    return this.#child.pid!;
  }

  /** Frames that are written before `ready` wait in the pipe. */
  write(frame: Frame): void {
    if (!this.#isClosing) this.#child.stdin.write(`${JSON.stringify(frame)}\n`);
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    this.#child.stdin.end();
    const timeout = this.#options.closeTimeout ?? 15_000;
    const deadline = setTimeout(() => this.#child.kill("SIGKILL"), timeout);
    await this.exited;
    clearTimeout(deadline);
  }

  #start(onFrame: (frame: Frame) => void): Promise<void> {
    const timeout = this.#options.startTimeout ?? 30_000;
    const giveUp = (how: string) => {
      this.#failure ??= this.#crash(how);
      this.#child.stdin.end();
      this.#child.kill("SIGKILL");
    };
    const deadline = setTimeout(giveUp, timeout, `was not ready within ${timeout} ms`);
    return new Promise<void>((resolve, reject) => {
      void this.exited.then(reject);
      onLines(this.#child.stdout, (line) => {
        const frame = parseFrame(line);
        if (frame?.type !== "ready") return frame && onFrame(frame);
        if (frame.protocol !== PROTOCOL) {
          return giveUp(`speaks protocol ${frame.protocol}, and this package speaks ${PROTOCOL}`);
        }
        this.isReady = true;
        resolve();
      });
    }).finally(() => clearTimeout(deadline));
  }

  /** Resolves with how it ended, and rejects if it never began. */
  #untilExit(): Promise<string> {
    return new Promise<string>((resolve, reject) => {
      this.#child.on("error", reject);
      this.#child.on("exit", (code, signal) => {
        const end = () => resolve(signal ? `was ended by ${signal}` : `exited with code ${code}`);
        // Its last words may still be in the pipes, but a child of its own can hold them open.
        this.#child.on("close", end);
        setTimeout(end, 500).unref();
      });
    }).finally(() => {
      this.#child.stdout.destroy();
      this.#child.stderr.destroy();
    });
  }

  #crash(how: string): ManywireError {
    return new ManywireError(`The sidecar ${how}.\n${this.#stderr}`.trimEnd(), "crashed", 500);
  }
}

export function closed(): ManywireError {
  return new ManywireError("The sidecar has been closed.", "closed", 500);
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
