import { Backoff } from "./backoff.ts";
import type { Channel } from "./channels.ts";
import { ManywireError } from "./errors.ts";
import type { Reply, Request } from "./frames.ts";
import { OpenLink } from "./open-link.ts";

type HeaderList = Record<string, string> | Headers;

export interface ConnectionOptions {
  /** Credentials for every frame. A function is asked each time, so a token can be renewed. */
  headers?: HeaderList | (() => HeaderList | Promise<HeaderList>);
  /**
   * Milliseconds for which a request tries an unreachable server. The default is a minute, and no
   * limit for a user's message.
   */
  timeout?: number;
  /** Milliseconds between pings. A link that misses one is replaced. The default is 15 s. */
  heartbeat?: number;
}

/**
 * Many requests over one link, which is opened whenever a request needs it.
 *
 * Once a link's server seems to be shutting down, new requests get a new link, which a balancer may
 * take to another node. Those under way stay where they are.
 */
export class Connection {
  readonly #channel: Channel;
  readonly #options: ConnectionOptions;
  readonly #links = new Set<OpenLink>();
  readonly #closed = new AbortController();

  constructor(channel: Channel, options: ConnectionOptions) {
    this.#channel = channel;
    this.#options = options;
  }

  /** Makes one attempt and yields its replies. Throws on an `error` frame or a lost link. */
  request(request: Request, signal?: AbortSignal): AsyncGenerator<Reply, void> {
    signal?.throwIfAborted();
    this.closed.throwIfAborted();
    const link = [...this.#links].find(({ isRetired }) => !isRetired) ?? this.#open();
    return link.request(request, signal);
  }

  /** Repeats a request until it has a `result`, and returns that frame's data. */
  async call<Data>(request: Request, signal?: AbortSignal): Promise<Data> {
    const backoff = this.backoff(signal);
    for (;;) {
      try {
        for await (const reply of this.request(request, signal)) {
          if (reply.type === "result") return reply.data as Data;
        }
        throw new ManywireError(`The server sent no result for ${request.type}.`, "internal", 500);
      } catch (error) {
        await backoff.wait(error);
      }
    }
  }

  /** Is aborted by `close`. */
  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  get timeout(): number | undefined {
    return this.#options.timeout;
  }

  backoff(signal?: AbortSignal, timeout = this.timeout ?? 60_000): Backoff {
    const { closed } = this;
    return new Backoff(timeout, signal ? AbortSignal.any([signal, closed]) : closed);
  }

  /** Ends every request, for good. No run stops. */
  close(): void {
    this.#closed.abort();
    for (const link of this.#links) link.close(this.closed.reason);
  }

  async #headers(extra: HeaderList | undefined): Promise<Record<string, string>> {
    const { headers } = this.#options;
    const shared = typeof headers === "function" ? await headers() : headers;
    return Object.fromEntries([...new Headers(shared), ...new Headers(extra)]);
  }

  #open(): OpenLink {
    const link: OpenLink = new OpenLink(this.#channel, {
      heartbeat: this.#options.heartbeat ?? 15_000,
      headers: (extra) => this.#headers(extra),
      onClose: () => this.#links.delete(link),
    });
    this.#links.add(link);
    return link;
  }
}
