import { type Tool, tool } from "@openai/agents";

import { CodeRunner, type RunnerOptions, type ToolInput, inputSchema } from "./runner.js";

/** Returns a tool for OpenAI Agents JS. One call is one approval, and lasts as long as the person takes. */
export async function codeTool(options?: RunnerOptions): Promise<Tool> {
  const runner = new CodeRunner({ origin: "OpenAI Agents SDK", ...options });
  return tool({
    name: "run_code",
    description: await runner.describe(),
    parameters: inputSchema,
    execute: async (input, _context, details) => {
      const { text, figures } = await runner.run(input as ToolInput, { signal: details?.signal });
      return figures.length === 0 ? text : [{ type: "text", text }, ...figures.map((image) => ({ type: "image", image }))];
    },
  });
}
