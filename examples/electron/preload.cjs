const { ipcRenderer } = require("electron");

// A port cannot cross the context bridge, so the page posts it to its own window.
window.addEventListener("message", ({ source, data, ports }) => {
  if (source === window && data === "manywire") ipcRenderer.postMessage("manywire", null, ports);
});
