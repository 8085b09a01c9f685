import { app, BrowserWindow, dialog, ipcMain } from "electron";
import { startSidecar } from "manywire/node";
import { join } from "node:path";

function fail(error) {
  dialog.showErrorBox("The agent stopped", error.message);
  app.exit(1);
}

async function start() {
  let lastCrash = 0;
  const sidecar = await startSidecar({
    // Put "MODULE:NAME" after "sidecar" to run your own handler in place of the demo.
    args: ["sidecar", "--store", join(app.getPath("userData"), "chats.db")],
    onCrash(error) {
      // Windows keep their ports, and answers go on. A second crash within a minute ends the app.
      if (Date.now() - lastCrash < 60_000) return fail(error);
      lastCrash = Date.now();
      sidecar.restart().catch(fail);
    },
  });
  ipcMain.on("manywire", ({ ports }) => sidecar.serve(ports[0]));
  app.once("will-quit", (event) => {
    event.preventDefault();
    sidecar.close().then(() => app.exit());
  });

  const preload = join(import.meta.dirname, "preload.cjs");
  await new BrowserWindow({ webPreferences: { preload } }).loadFile("index.html");
}

app.whenReady().then(start).catch(fail);
