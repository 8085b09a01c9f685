// A stand-in for the little of Electron that the example uses.

const { EventEmitter } = require("node:events");

/** Electron's `MessagePortMain`: an emitter whose messages are events with `data`. */
function mainPort(port) {
  const main = new EventEmitter();
  main.postMessage = (data) => port.postMessage(data);
  main.start = () => port.on("message", (data) => main.emit("message", { data }));
  port.on("close", () => main.emit("close"));
  return main;
}

const app = Object.assign(new EventEmitter(), {
  whenReady: async () => {},
  getPath: () => process.cwd(),
  exit: (code = 0) => app.emit("exit", code),
});
const ipcMain = new EventEmitter();

exports.app = app;
exports.ipcMain = ipcMain;
exports.ipcRenderer = {
  postMessage: (name, _, ports) => ipcMain.emit(name, { ports: ports.map(mainPort) }),
};
exports.dialog = { showErrorBox: (title, text) => app.emit("error", new Error(text)) };
exports.BrowserWindow = class {
  constructor({ webPreferences }) {
    require(webPreferences.preload);
  }
  async loadFile() {
    app.emit("loaded");
  }
};
