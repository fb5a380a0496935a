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

// The tool swaps the engine's `random_get` import for a trap, and OpenSSL needs it for every RSA and ECDSA operation.
// So the import goes by another name during that step.
const SPLICER = "./node_modules/@bytecodealliance/componentize-js/lib/spidermonkey-embedding-splicer.js";
/** @type {{splicer: {stubWasi(module: Uint8Array, ...rest: unknown[]): Uint8Array}}} */
const { splicer } = await import(SPLICER);
const { stubWasi } = splicer;
splicer.stubWasi = (module, ...rest) =>
  renameImport(stubWasi(renameImport(module, "random_get", "random_GET"), ...rest), "random_GET", "random_get");

/**
 * @param {Uint8Array} module
 * @param {string} from
 * @param {string} to A name of the same length.
 * @returns {Uint8Array}
 */
function renameImport(module, from, to) {
  const bytes = Buffer.from(module);
  const prefix = `wasi_snapshot_preview1${String.fromCharCode(from.length)}`;
  bytes.write(prefix + to, bytes.indexOf(prefix + from));
  return bytes;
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
