// Parses a trace with the engine of Chrome's DevTools, and prints each thread's tree as JSON.
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";

const [tools, file] = process.argv.slice(2);
const engine = path.join(tools, "node_modules/@paulirish/trace_engine/analyze-trace.mjs");
const { analyzeEvents } = await import(pathToFileURL(engine));
const { parsedTrace } = await analyzeEvents(JSON.parse(fs.readFileSync(file, "utf8")).traceEvents);

const describe = (node) => [node.entry.name, node.entry.dur, node.children.map(describe)];
const threads = [];
for (const [pid, { threads: ofProcess }] of parsedTrace.data.Renderer.processes) {
  for (const { name, tree } of ofProcess.values()) {
    threads.push({ pid, name, roots: [...(tree?.roots ?? [])].map(describe) });
  }
}
console.log(JSON.stringify(threads));
