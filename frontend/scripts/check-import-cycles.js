/** Exits with status 1 if the modules in src/ have an import cycle. Type-only and dynamic imports count too. */

import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const RELATIVE_IMPORT = /\b(?:from|import)\s*\(?\s*["'](\.[^"']*)["']/g;

const modulePaths = readdirSync("src", { recursive: true })
  .filter((name) => name.endsWith(".ts"))
  .map((name) => join("src", name));
const visitedPaths = new Set();

function getImportedPaths(path) {
  return [...readFileSync(path, "utf8").matchAll(RELATIVE_IMPORT)]
    .map(([, specifier]) => join(dirname(path), specifier).replace(/\.[jt]s$/, ""))
    .flatMap((stem) => [`${stem}.ts`, join(stem, "index.ts")])
    .filter((candidate) => modulePaths.includes(candidate));
}

/** Searches depth-first from `path`, which was reached through `ancestors`, and prints each cycle. */
function reportCycles(path, ancestors) {
  if (ancestors.includes(path)) {
    console.error(`Import cycle: ${[...ancestors.slice(ancestors.indexOf(path)), path].join(" -> ")}`);
    process.exitCode = 1;
  } else if (!visitedPaths.has(path)) {
    visitedPaths.add(path);
    for (const importedPath of getImportedPaths(path)) reportCycles(importedPath, [...ancestors, path]);
  }
}

for (const path of modulePaths) reportCycles(path, []);
