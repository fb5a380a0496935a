// Usage, in a project's folder: node bundle.js MAIN RUNTIME OUT
// Writes OUT/bundle.js (the project and its packages), OUT/lines.js (where each of its lines came from) and
// OUT/runtime.js.

import { mkdirSync, writeFileSync } from "node:fs";
import { isBuiltin, SourceMap } from "node:module";
import { join, relative, resolve } from "node:path";
import * as esbuild from "esbuild";

const [main, runtime, out] = process.argv.slice(2);

/** @type {esbuild.BuildOptions & {write: false}} */
const common = { bundle: true, format: "esm", target: "es2024", logLevel: "silent", write: false };

/** @type {esbuild.Plugin} Points the runtime at the module that the SDK generates. */
const projectModule = {
  name: "project",
  setup: (build) => build.onResolve({ filter: /^linguine:project$/ }, () => ({ path: "./project.js", external: true })),
};

/**
 * Replaces esbuild's advice to build for Node.js, which a function cannot take.
 * @param {esbuild.Message} message
 * @returns {esbuild.PartialMessage}
 */
function explain(message) {
  const name = /^Could not resolve "(.*)"/.exec(message.text)?.[1];
  if (name === undefined || name.startsWith(".")) return message;
  if (!isBuiltin(name) && !name.startsWith("node:")) {
    return { ...message, notes: [{ text: "Add its package to package.json, with `npm install PACKAGE`." }] };
  }
  return {
    ...message,
    text: `"${name}" is a Node.js module, which functions do not have`,
    notes: [{ text: "Use a web API such as fetch, crypto.subtle or streams, or a package made for browsers." }],
  };
}

/**
 * For each line of the bundle, the file and line of its first token. The bundle isn't minified, so that is enough.
 * @param {string} code
 * @param {SourceMap} map
 * @returns {string}
 */
function lineTable(code, map) {
  /** @type {Map<string, number>} */
  const files = new Map();
  const lines = code.split("\n").map((text, line) => {
    const entry = map.findEntry(line, text.length - text.trimStart().length);
    if (!("originalSource" in entry)) return "";
    const file = relative(".", resolve(out, entry.originalSource));
    if (!files.has(file)) files.set(file, files.size);
    return `${files.get(file)}:${entry.originalLine + 1}`;
  });
  return `export const files = ${JSON.stringify([...files.keys()])};\nexport const lines = "${lines.join(" ")}";\n`;
}

try {
  const project = await esbuild.build({
    ...common,
    entryPoints: [resolve(main)],
    outfile: join(out, "bundle.js"),
    conditions: ["worker"],
    define: { "process.env.NODE_ENV": '"production"' },
    loader: { ".html": "text", ".md": "text", ".sql": "text", ".svg": "text", ".bin": "binary" },
    // The engine loads no module after the build.
    supported: { "dynamic-import": false },
    sourcemap: "external",
    sourcesContent: false,
  });
  const library = await esbuild.build({
    ...common,
    entryPoints: [resolve(runtime)],
    external: ["wasi:*"],
    plugins: [projectModule],
    tsconfigRaw: {},
  });
  const [code, map] = ["bundle.js", "bundle.js.map"].map(
    (name) => project.outputFiles.find((file) => file.path.endsWith(name))?.text ?? "",
  );
  mkdirSync(out, { recursive: true });
  writeFileSync(join(out, "bundle.js"), code);
  writeFileSync(join(out, "lines.js"), lineTable(code, new SourceMap(JSON.parse(map))));
  writeFileSync(join(out, "runtime.js"), library.outputFiles[0].text);
} catch (error) {
  const { errors } = /** @type {Partial<esbuild.BuildFailure>} */ (error);
  if (!errors) throw error;
  console.error((await esbuild.formatMessages(errors.map(explain), { kind: "error" })).join(""));
  process.exitCode = 1;
}
