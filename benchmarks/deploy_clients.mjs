// The clients of the deploy benchmark: half are rooms, and half the transport under a stock chat.
// Prints "live" once every answer is streaming, and a JSON report once all have ended.

import { Chat } from "@ai-sdk/react";
import { isReadyToContinue, ManywireTransport, Room, webSocket } from "manywire";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

const [url, token, count, spread] = process.argv.slice(2);
const LOOK_INTERVAL = 20;

class Client {
  /** Each time that the answer went on in another process, as this client's chat showed it. */
  moves = [];
  errors = [];
  /** The newest token or tool result that the chat has shown. */
  latest;

  constructor(number) {
    const headers = { authorization: `Bearer ${token}` };
    this.transport = new ManywireTransport(webSocket(`${url}/api/chat`), { headers });
    const onError = (error) => this.errors.push(error.message);
    const init = { transport: this.transport, id: `chat-${number}`, onError };
    if (number % 2) {
      this.chat = new Chat({ ...init, sendAutomaticallyWhen: isReadyToContinue });
    } else {
      this.room = new Room(init, (init) => new Chat(init));
      this.room.join();
      this.chat = this.room.chat;
    }
  }

  look() {
    const part = this.chat.messages[1]?.parts.findLast(({ text, output }) => text || output);
    if (!part) return;
    const text = part.text ?? part.output;
    const [pid, written] = text.trimEnd().split(" ").at(-1).split("@").map(Number);
    const before = this.latest;
    if (before && written <= before.written) return;
    this.latest = { pid, written, shown: Date.now() / 1000 };
    if (before && before.pid !== pid) {
      this.moves.push({ pid: before.pid, last: before.shown, next: this.latest.shown });
    }
  }

  async report() {
    const stored = await this.transport.history(this.chat.id);
    const held = JSON.parse(JSON.stringify(this.chat.messages));
    // Only a room is told the author of the message that it sent.
    if (!this.room) delete stored[0].metadata;
    const { moves, errors } = this;
    const outcome = stored[1]?.metadata.outcome;
    return { id: this.chat.id, outcome, isEqual: isDeepStrictEqual(held, stored), moves, errors };
  }
}

const clients = Array.from({ length: Number(count) }, (_, number) => new Client(number));
setInterval(() => clients.forEach((client) => client.look()), LOOK_INTERVAL);
const answers = clients.map(async ({ chat }, number) => {
  await sleep((1000 * spread * number) / count);
  await chat.sendMessage({ text: "Go" });
});
while (!clients.every(({ latest, errors }) => latest || errors.length)) await sleep(LOOK_INTERVAL);
console.log("live");

await Promise.all(answers);
while (clients.some(({ room }) => room && room.state.activity !== "idle")) await sleep(100);
const report = await Promise.all(clients.map((client) => client.report()));
process.stdout.write(JSON.stringify(report), () => process.exit());
