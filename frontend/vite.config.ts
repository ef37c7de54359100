import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { defineConfig, type Plugin } from "vite";

/** WhiteNoise serves NAME.gz in place of NAME where it finds one. */
const precompress: Plugin = {
  name: "precompress",
  writeBundle({ dir = "" }, bundle) {
    for (const name of Object.keys(bundle)) {
      const path = join(dir, name);
      writeFileSync(`${path}.gz`, gzipSync(readFileSync(path), { level: 9 }));
    }
  },
};

export default defineConfig({
  base: "./",
  plugins: [precompress],
  build: {
    outDir: "../static/viewer",
    emptyOutDir: true,
    cssCodeSplit: false,
    modulePreload: false,
    reportCompressedSize: false,
    chunkSizeWarningLimit: 4000,
    license: { fileName: "licenses.md" },
    rolldownOptions: {
      input: { viewer: "src/viewer.ts", pending: "src/pending.ts", "display-check": "src/display-check.ts" },
      // The templates name these files, so the names carry no hash.
      output: {
        entryFileNames: "[name].js",
        chunkFileNames: "[name].js",
        codeSplitting: { groups: [{ name: "shared", test: /src|uuid/, minShareCount: 2 }] },
        assetFileNames: ({ names }) => (names[0].endsWith(".css") ? "viewer.css" : "[name][extname]"),
      },
    },
  },
});
