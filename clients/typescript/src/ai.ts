import { type Tool, jsonSchema, tool } from "ai";

import { CodeRunner, type Result, type RunnerOptions, type ToolInput, inputSchema } from "./runner.js";

/** Returns a tool for Vercel's AI SDK. One call is one approval, and lasts as long as the person takes. */
export async function codeTool(options?: RunnerOptions): Promise<Tool<ToolInput, Result>> {
  const runner = new CodeRunner({ origin: "AI SDK", ...options });
  return tool({
    description: await runner.describe(),
    inputSchema: jsonSchema<ToolInput>(inputSchema),
    execute: (input, { abortSignal }) => runner.run(input, { signal: abortSignal }),
    toModelOutput: ({ output: { text, figures } }) =>
      figures.length === 0
        ? { type: "text", value: text }
        : { type: "content", value: [{ type: "text", text }, ...figures.map((figure) => ({ type: "image-data" as const, ...figure }))] },
  });
}
