// TestTypeScriptAgentsOutlastASlowPerson runs this beside an installed package and the guide's examples. Each framework has its
// default limits and a scripted model.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { createMCPClient } from "@ai-sdk/mcp";
import { Experimental_StdioMCPTransport as StdioTransport } from "@ai-sdk/mcp/mcp-stdio";
import { Agent, MCPServerStdio, Usage, run, setTracingDisabled } from "@openai/agents";
import { generateText } from "ai";
import { MockLanguageModelV3 } from "ai/test";

import { ask as askVercel } from "./example1.js";
import { ask as askOpenAI } from "./example2.js";

setTracingDisabled(true); // it would send traces to OpenAI
const server = { command: "countersign", args: ["mcp"], env: process.env };

/** Returns the next call, or else the tools' results as the model saw them. */
function script(name, results) {
  const last = JSON.stringify(results.at(-1));
  const code = `# ${name}\nfrom PIL import Image\nImage.new('RGB', (9, 9)).show()\nprint(6 * 7)`;
  if (!last) {
    return { name: "run_code", input: JSON.stringify({ language: "python", code, ...(name.includes("MCP") ? {} : { reason: "" }) }) };
  }
  return last.includes("succeeded") ? last : { name: "wait_for_result", input: JSON.stringify({ id: /Block (\w+):/.exec(last)[1] }) };
}

const vercelModel = (name) =>
  new MockLanguageModelV3({
    doGenerate: async ({ prompt }) => {
      const next = script(name, prompt.filter((message) => message.role === "tool"));
      const content = next.name ? { type: "tool-call", toolCallId: `call${prompt.length}`, toolName: next.name, input: next.input } : { type: "text", text: next };
      return { content: [content], finishReason: { unified: next.name ? "tool-calls" : "stop" }, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] };
    },
  });

const openAIModel = (name) => ({
  async getResponse({ input }) {
    const next = script(name, input.filter((item) => item.type === "function_call_result"));
    const item = next.name
      ? { type: "function_call", callId: `call${input.length}`, name: next.name, arguments: next.input }
      : { type: "message", role: "assistant", status: "completed", content: [{ type: "output_text", text: next }] };
    return { usage: new Usage(), output: [item] };
  },
});

function assertHasResult(seen) {
  assert.match(seen, /Output:\\+n42/);
  assert.match(seen, /iVBORw0KGgo/, "the figure is a PNG");
}

describe("agents", { concurrency: true }, () => {
  test("Vercel's AI SDK", async () => assertHasResult(await askVercel(vercelModel("Vercel"), "Multiply.")));

  test("OpenAI Agents JS", async () => assertHasResult(await askOpenAI(openAIModel("OpenAI"), "Multiply.")));

  test("Vercel's AI SDK over MCP, in its one step", async (t) => {
    const client = await createMCPClient({ transport: new StdioTransport(server) });
    t.after(() => client.close());
    const { toolResults } = await generateText({ model: vercelModel("Vercel, MCP"), prompt: "Multiply.", tools: await client.tools() });
    assertHasResult(JSON.stringify(toolResults));
  });

  test("OpenAI Agents JS over MCP", async (t) => {
    const tools = new MCPServerStdio(server);
    await tools.connect();
    t.after(() => tools.close());
    assertHasResult((await run(new Agent({ name: "Analyst", model: openAIModel("OpenAI, MCP"), mcpServers: [tools] }), "Multiply.")).finalOutput);
  });
});
