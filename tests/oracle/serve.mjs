import { createInterface } from "node:readline";

/** Carries out a Python test's requests: one JSON request a line, one answer a line. */
export function serve(operations) {
  const requests = createInterface({ input: process.stdin, crlfDelay: Infinity });
  requests.on("close", () => process.exit());
  requests.on("line", async (line) => {
    const request = JSON.parse(line);
    try {
      console.log(JSON.stringify({ result: await operations[request.operation](request) }));
    } catch (error) {
      console.log(JSON.stringify({ failure: String(error?.stack ?? error) }));
    }
  });
}
