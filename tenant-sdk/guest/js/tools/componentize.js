// Usage, in the folder that bundle.js wrote: node componentize.js OUTPUT
// Evaluates main.js inside the JavaScript engine, and saves the result as a component of the world in wit/.

import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { componentize } from "@bytecodealliance/componentize-js";
import { _addPreopen } from "@bytecodealliance/preview2-shim/filesystem";

const WASI = new URL("node_modules/@bytecodealliance/jco/lib/wit/builtin/0.2.12/", import.meta.url);

// The engine exports its fetch event as exactly wasi:http 0.2.10, which no package ships. 0.2.12 has the same types.
for (const name of ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"]) {
  const text = readFileSync(new URL(`wasi-${name}/package.wit`, WASI), "utf8");
  writeFileSync(`wit/deps/${name}.wit`, text.replaceAll("0.2.12", "0.2.10"));
}

// The tool reads the WIT from inside WebAssembly.
_addPreopen("/", "/");

try {
  const { component } = await componentize({ sourcePath: resolve("main.js"), witPath: resolve("wit") });
  writeFileSync(process.argv[2], component);
} catch (error) {
  /** @type {{files: string[], lines: string}} */
  const { files, lines } = await import(pathToFileURL("lines.js").href);
  const places = lines.split(" ");
  const message = /** @type {Error} */ (error).message.replace(/^Failed to initialize component.*\n/, "");
  console.error(
    message.replace(/[\w./-]*\bbundle\.js:(\d+):\d+/g, (place, bundleLine) => {
      const [file, line] = places[bundleLine - 1].split(":");
      return line ? `${files[Number(file)]}:${line}` : place;
    }),
  );
  process.exitCode = 1;
}
