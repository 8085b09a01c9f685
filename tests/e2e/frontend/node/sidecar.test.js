import { isReadyToContinue, ManywireTransport, messagePort } from "manywire";
import { startSidecar } from "manywire/node";
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { DatabaseSync } from "node:sqlite";
import { describe, it } from "node:test";
import { enter, settle } from "./rooms.js";
import { Chat, outcomeOf, textOf, textsOf, until } from "./support.js";

async function start(test, { app = "agent_app:handler", store = "memory", ...options } = {}) {
  const args = ["sidecar", app, "--store", store];
  const sidecar = await startSidecar({ args, ...options });
  test.after(() => sidecar.close());
  return sidecar;
}

function over(test, channel, init) {
  const transport = new ManywireTransport(channel);
  test.after(() => transport.disconnect());
  return { transport, chat: new Chat({ transport, ...init }) };
}

function windowOf(test, sidecar) {
  const { port1, port2 } = new MessageChannel();
  sidecar.serve(port2);
  test.after(() => port1.close());
  return port1;
}

async function hold(chat) {
  const done = chat.sendMessage({ text: "hold" });
  await until(() => textOf(chat.lastMessage) === "one two ");
  return { done };
}

describe("a sidecar", { concurrency: 2 }, () => {
  it("stores a file and gives it back, never as something that could run", async (t) => {
    const { transport, chat } = over(t, (await start(t)).channel);
    const bytes = randomBytes(2_500_001);
    const html = new Blob(["<html><script></script></html>"], { type: "text/html" });
    const files = [new File([bytes], "data.bin"), html];
    const parts = await Promise.all(files.map((file) => transport.upload(chat.id, file)));
    await chat.sendMessage({ text: "a", files: parts });
    const [stored] = await transport.history(chat.id);
    const [data, page] = await Promise.all([0, 1].map((n) => transport.download(stored.parts[n])));
    assert.ok(data.name === "data.bin" && bytes.equals(await data.bytes()));
    assert.deepEqual([await page.text(), parts[1].mediaType], [await html.text(), "text/html"]);
    assert.equal(page.type, "application/octet-stream");
  });

  it("takes posts, and pages and searches them", async (t) => {
    const { transport } = over(t, messagePort(windowOf(t, await start(t))));
    for (const text of ["first", "second"]) await transport.post("c", text);
    assert.deepEqual((await transport.history("c", { limit: 1 })).map(textOf), ["second"]);
    assert.equal((await transport.list({ q: "second" })).chats[0].id, "c");
  });

  it("serves its host and several windows", async (t) => {
    const sidecar = await start(t);
    const text = `你好 🙂\u2028${"x".repeat(300_000)}`;
    const host = over(t, sidecar.channel).chat;
    await host.sendMessage({ text: `echo ${text}` });
    assert.equal(textOf(host.lastMessage), text);

    const port = windowOf(t, sidecar);
    const first = over(t, messagePort(port)).chat;
    const { done } = await hold(first);
    port.close();
    await done;
    assert.equal(first.error.code, "closed");

    const second = over(t, messagePort(windowOf(t, sidecar)), { id: first.id }).chat;
    writeFileSync(first.id, "");
    await second.resumeStream();
    assert.deepEqual(textsOf(second), ["one two three four"]);

    const clumsy = windowOf(t, sidecar);
    clumsy.postMessage({ not: "text" });
    assert.equal(JSON.parse((await once(clumsy, "message"))[0]).code, "bad-request");
  });

  it("saves the answer being written when it is closed", async (t) => {
    const sidecar = await start(t, { store: "closed.db", onCrash: assert.fail });
    const { chat } = over(t, sidecar.channel);
    await hold(chat);
    await sidecar.close();
    assert.throws(() => process.kill(sidecar.pid, 0), { code: "ESRCH" });
    const { transport } = over(t, (await start(t, { store: "closed.db" })).channel);
    assert.deepEqual((await transport.history(chat.id)).map(textOf), ["hold", "one two "]);
  });

  it("reports a crash, with the end of its stderr, to the host and to each chat", async (t) => {
    const crashes = [];
    let log = "";
    const onStderr = (text) => (log += text);
    const sidecar = await start(t, { onStderr, onCrash: (error) => crashes.push(error) });
    const { chat, transport } = over(t, messagePort(windowOf(t, sidecar)));
    await chat.sendMessage({ text: "fail" });
    await until(() => log.includes("secret cause"));
    const { done } = await hold(chat);
    process.kill(sidecar.pid, "SIGKILL");
    await done;
    assert.equal(crashes.length, 1);
    assert.match(crashes[0].message, /ended by SIGKILL[^]*secret cause/);
    assert.equal(chat.error.code, "crashed");
    await assert.rejects(transport.list(), { code: "crashed" });
  });

  const DURABLE = "support.durable_app:runtime";
  const isStalled = (chat) => textOf(chat.lastMessage) === "Paying.First try";

  it("goes on with a durable answer, unnoticed, if it is restarted at the crash", async (t) => {
    const onCrash = () => sidecar.restart();
    const sidecar = await start(t, { app: DURABLE, store: "prompt.db", onCrash });
    const init = { sendAutomaticallyWhen: isReadyToContinue, onError: assert.fail };
    const { chat } = over(t, messagePort(windowOf(t, sidecar)), init);
    void chat.sendMessage({ text: "other prompt" });
    await until(() => isStalled(chat));
    process.kill(sidecar.pid, "SIGKILL");
    await until(() => outcomeOf(chat) === "completed");
    assert.equal(textOf(chat.lastMessage), "Paying.Second try.");
    assert.equal(readFileSync("prompt.paid", "utf8"), "paid\n");
  });

  it("brings chats back if it is restarted later, but not once it is closed", async (t) => {
    const sidecar = await start(t, { app: DURABLE, store: "late.db" });
    const ann = await enter(t, undefined, {}, over(t, sidecar.channel));
    void ann.chat.sendMessage({ text: "other late" });
    const init = { sendAutomaticallyWhen: isReadyToContinue };
    const { chat } = over(t, sidecar.channel, init);
    void chat.sendMessage({ text: "other alone" });
    await until(() => isStalled(ann.chat) && isStalled(chat));
    process.kill(sidecar.pid, "SIGKILL");
    await until(() => ann.room.state.refusal?.code === "crashed");
    await Promise.all([sidecar.restart(), sidecar.restart()]);
    await settle("completed", ann);
    assert.ifError(ann.chat.error ?? ann.room.state.refusal);
    assert.equal(textOf(ann.chat.lastMessage), "Paying.Second try.");
    await chat.resumeStream();
    assert.deepEqual(textsOf(chat), ["other alone", "Paying.Second try."]);
    await sidecar.close();
    await assert.rejects(sidecar.restart(), { code: "closed" });
  });

  it("says why it did not start", async () => {
    writeFileSync("plain", "These are no chats. ".repeat(20));
    writeFileSync("moved", "#!/no/such/python\n", { mode: 0o755 });
    writeFileSync("broken.py", "import no_such_library");
    const locked = new DatabaseSync("locked.db");
    locked.exec("BEGIN EXCLUSIVE");
    const withStore = (store) => ({ args: ["sidecar", "--store", store] });
    const causes = [
      [{ command: "./absent" }, /no program \/.*absent/],
      [{ command: "absent" }, /no program absent on the PATH/],
      [{ cwd: "absent" }, /cwd, absent, does not exist/],
      [{ cwd: "plain" }, /cwd, plain, is not a folder/],
      [{ command: "./plain" }, /no permission to run .\/plain/],
      [{ command: "./moved" }, /moved needs an interpreter that is missing/],
      [{ args: ["sidecar", "absent:app"] }, /no module 'absent'/],
      [{ args: ["sidecar", "broken:app"] }, /No module named 'no_such_library'$/],
      [withStore("plain"), /plain as a SQLite store: file is not a database$/],
      [withStore("plain/chats.db"), /chats.db as a SQLite store: .*plain is not a folder/],
      [withStore("locked.db"), /locked.db as a SQLite store: database is locked$/],
    ];
    await Promise.all(
      causes.map(([options, message]) =>
        assert.rejects(startSidecar(options), { code: "crashed", message }),
      ),
    );
    locked.close();
    const idle = { command: process.execPath, args: ["-e", "setInterval(() => {}, 1000)"] };
    await assert.rejects(startSidecar({ ...idle, startTimeout: 100 }), /not ready within 100 ms/);
  });

  it("is killed if it ignores the end of its input", async () => {
    const ready = JSON.stringify({ type: "ready", requestId: "", protocol: 1 });
    const args = ["-e", `console.log('a banner\\n${ready}'); setInterval(() => {}, 1000)`];
    const sidecar = await startSidecar({ command: process.execPath, args, closeTimeout: 100 });
    await sidecar.close();
    assert.throws(() => process.kill(sidecar.pid, 0), { code: "ESRCH" });
  });
});
