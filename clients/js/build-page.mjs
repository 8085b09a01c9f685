// Builds the chat page into the Python package, or into the folder given as an argument.

import { build } from "esbuild";
import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";

const root = import.meta.dirname;
const outdir = resolve(process.argv[2] ?? join(root, "../../composition/page"));

const { metafile, outputFiles } = await build({
  absWorkingDir: root,
  entryPoints: {
    app: "page/main.tsx",
    style: "page/styles/index.css",
    index: "page/index.html",
    icon: "page/icon.svg",
  },
  loader: { ".html": "copy", ".svg": "copy", ".woff2": "file" },
  assetNames: "[name]",
  chunkNames: "[name]",
  outdir,
  bundle: true,
  splitting: true,
  charset: "utf8",
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox124", "safari17.5"],
  legalComments: "none",
  metafile: true,
  write: false,
});

/** The licence of each package that has code or a font in the build. */
async function licences() {
  const folders = Object.values(metafile.outputs)
    .flatMap(({ inputs }) => Object.entries(inputs))
    .filter(([, { bytesInOutput }]) => bytesInOutput > 0)
    .flatMap(([path]) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []);
  const read = (...path) => readFile(join(root, ...path), "utf8");
  const notices = [...new Set(folders)].sort().map(async (folder) => {
    const { name, version, license, repository } = JSON.parse(await read(folder, "package.json"));
    const file = (await readdir(join(root, folder))).find((name) => /^licen[cs]e/i.test(name));
    const text = file ? await read(folder, file) : `By the authors of ${repository.url}`;
    return `== ${name} ${version} (${license}) ==\n\n${text.trim()}\n`;
  });
  // The Apache licence asks for its full text, which the packages under it only refer to.
  const apache = (await read("node_modules/typescript/LICENSE")).replace(/ *\r?\n/g, "\n");
  const heading = "The page holds code and fonts from these packages.\n";
  return [heading, ...(await Promise.all(notices)), "== Apache-2.0 ==\n", apache].join("\n");
}

await mkdir(outdir, { recursive: true });
for (const { path, contents } of outputFiles) await writeFile(path, contents);
await writeFile(join(outdir, "licenses.txt"), await licences());
