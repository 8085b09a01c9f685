import { tokenIn } from "./settings.ts";

export function SignIn({
  wasRefused,
  onToken,
}: {
  wasRefused: boolean;
  onToken(token: string): void;
}) {
  return (
    <main className="sign-in">
      <form action={(form) => onToken(tokenIn(String(form.get("token"))))}>
        <img src="icon.svg" alt="" width={44} height={44} />
        <h1>{wasRefused ? "That token was refused" : "This server needs a token"}</h1>
        <p>
          Open the link that <code>manywire serve</code> printed, or paste the link or its token
          here.
          {wasRefused && " A server started without one makes a new token each time."}
        </p>
        <input
          name="token"
          type="password"
          aria-label="Token"
          placeholder="Link or token"
          autoComplete="off"
          autoFocus
          required
        />
        <button className="button primary">Continue</button>
      </form>
    </main>
  );
}
