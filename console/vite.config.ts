import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

export default defineConfig({
  base: "./", // Relative, so that a reverse proxy can serve the console under a prefix.
  plugins: [react()],
  resolve: { tsconfigPaths: true },
  build: {
    outDir: "../server/matinee_server/http/static",
    emptyOutDir: true,
    assetsInlineLimit: 0, // The Content-Security-Policy allows no `data:` fonts.
    license: { fileName: "licenses.txt" },
    chunkSizeWarningLimit: 700,
  },
  server: { proxy: { "/matinee.v1.": { target: "http://127.0.0.1:8080" } } },
});
