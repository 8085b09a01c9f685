/** Who is signed in. All of a browser's tabs share one token, which the server has accepted. */

import type { Author } from "../src/index.ts";
import { keyOf } from "./settings.ts";

/** What the server says of the user and the app. `agents` is empty if there is no choice. */
export interface Profile {
  title: string;
  prompts: string[];
  user: Author;
  agents: string[];
}

export interface SessionState {
  /** Empty if a cookie or a proxy identifies the user. */
  token: string;
  /** Null if the user has to sign in, and undefined until that is known. */
  profile: Profile | null | undefined;
  problem: string;
}

const [TOKEN, PROFILE] = [keyOf("token"), keyOf("profile")];
const TIMEOUT = 15_000;
const RETRY_DELAY = 1_000;

export function headersFor(token: string): Record<string, string> {
  // A header cannot hold every character. Such a token is wrong, and the server will say so.
  return token ? { authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` } : {};
}

/** Returns the profile, the words of a refusal, or undefined if the server gives no verdict. */
async function fetchProfile(token: string): Promise<Profile | string | undefined> {
  try {
    const signal = AbortSignal.timeout(TIMEOUT);
    const response = await fetch("api/page", { headers: headersFor(token), signal });
    if (response.status === 401) return token && "That token was refused.";
    if (response.status === 403) return "This server does not let you in.";
    return response.ok ? await response.json() : undefined;
  } catch {
    return undefined;
  }
}

export class Session {
  state: SessionState = { token: "", profile: undefined, problem: "" };
  /** A token from a link or the form, until the server has judged it. */
  #offered: string | undefined;
  #checks = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  readonly #listeners = new Set<() => void>();

  /** Follows the other tabs, and a cookie that changed meanwhile. */
  constructor() {
    addEventListener("storage", ({ key }) => [TOKEN, PROFILE, null].includes(key) && this.check());
    addEventListener("focus", this.check);
    this.check();
  }

  readonly subscribe = (listener: () => void): (() => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  /** Keeps the token if the server accepts it. Otherwise whoever is signed in stays so. */
  readonly signIn = (token: string): void => {
    this.#offered = token;
    this.check();
  };

  readonly signOut = (): void => {
    for (const key of [TOKEN, PROFILE]) localStorage.removeItem(key);
    this.#set({ token: "", profile: null, problem: "" });
    this.check();
  };

  readonly dismiss = (): void => this.#set({ problem: "" });

  /** Asks the server who the user is, until it says. A later call supersedes this one. */
  readonly check = (): void => void this.#check(++this.#checks);

  async #check(number: number, refusal = ""): Promise<void> {
    clearTimeout(this.#timer);
    const kept = localStorage.getItem(TOKEN) ?? "";
    const token = this.#offered ?? kept;
    const verdict = await fetchProfile(token);
    if (number !== this.#checks) return;
    if (verdict === undefined) {
      // With the last profile, the page can show what waits to be sent.
      const last: Profile | null = JSON.parse(localStorage.getItem(PROFILE) ?? "null");
      if (last && token === kept) this.#set({ token, profile: last });
      else this.#set({ profile: undefined, problem: "The server cannot be reached." });
      this.#timer = setTimeout(this.check, RETRY_DELAY);
      return;
    }
    this.#offered = undefined;
    if (typeof verdict !== "string") {
      // Another tab may have signed in during the request, and its token must stay.
      if (token !== kept) localStorage.setItem(TOKEN, token);
      localStorage.setItem(PROFILE, JSON.stringify(verdict));
      this.#set({ token, profile: verdict, problem: refusal });
    } else if (token !== kept) {
      await this.#check(number, verdict);
    } else {
      localStorage.removeItem(PROFILE);
      this.#set({ token, profile: null, problem: refusal || verdict });
    }
  }

  #set(change: Partial<SessionState>): void {
    this.state = { ...this.state, ...change };
    for (const listener of this.#listeners) listener();
  }
}
