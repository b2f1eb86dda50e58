"""Runs the OpenAI Agents SDK, with its default settings and a scripted model, over MCP and with the shell adapter."""

import asyncio
import json
import os
import re
import sys

from agents import Agent, Model, ModelResponse, Runner, ShellTool, Usage, set_tracing_disabled
from agents.mcp import MCPServerStdio
from countersign import Client
from countersign.openai_agents import ShellExecutor
from countersign.tools import CodeRunner
from openai.types.responses import (
    ResponseFunctionShellToolCall,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

# Seconds until the approval. Over MCP, the SDK's ten turns of five seconds allow little more.
OVER_MCP, WITH_ADAPTER = 30, 180
overseer = Client(token=sys.argv[1])
set_tracing_disabled(True)  # it would send traces to OpenAI


def approve_after(seconds, block_id):
    def approve():
        overseer._call("POST", f"/v1/blocks/{block_id}/approve", {"digest": overseer.get(block_id).digest})

    loop.call_soon_threadsafe(loop.call_later, seconds, loop.run_in_executor, None, approve)


def say(text):
    content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
    return ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=content)


class Scripted(Model):
    def __init__(self, answer):
        self.answer = answer

    async def get_response(self, system_instructions, input, *args, **options):
        outputs = [json.dumps(item["output"]) for item in input if item.get("type", "").endswith("_output")]
        return ModelResponse(output=[self.answer(outputs)], usage=Usage(), response_id=None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


def over_mcp(outputs):
    def call(name, **arguments):
        call_id = f"call{len(outputs)}"
        return ResponseFunctionToolCall(
            type="function_call", call_id=call_id, name=name, arguments=json.dumps(arguments)
        )

    if not outputs:
        return call("run_code", language="sh", code="echo x >> /marks/mcp; echo $((6 * 7))")
    if "succeeded" in outputs[-1]:
        return say(outputs[-1])
    assert "Do not submit it again" in outputs[-1], outputs[-1]
    block_id = re.search(r"Block (\w+):", outputs[0])[1]
    if len(outputs) == 1:
        approve_after(OVER_MCP, block_id)
    return call("wait_for_result", id=block_id)


SHELL_CALL = ResponseFunctionShellToolCall(
    id="s",
    type="shell_call",
    call_id="call_1",
    status="completed",
    action={"commands": ["echo x >> /marks/shell", "echo $((6 * 7))"], "timeout_ms": 10**9, "max_output_length": 4096},
)


async def main():
    global loop
    loop = asyncio.get_running_loop()
    runner = CodeRunner(on_pending=lambda submission: approve_after(WITH_ADAPTER, submission.blocks[0].id))
    model = Scripted(lambda outputs: say(outputs[-1]) if outputs else SHELL_CALL)
    with_shell = Agent(name="shell", model=model, tools=[ShellTool(executor=ShellExecutor(runner))])
    await asyncio.to_thread(runner.describe)
    async with MCPServerStdio({"command": "countersign", "args": ["mcp"], "env": dict(os.environ)}) as server:
        with_mcp = Agent(name="mcp", model=Scripted(over_mcp), mcp_servers=[server])
        results = await asyncio.gather(Runner.run(with_mcp, "Multiply."), Runner.run(with_shell, "Multiply."))
    results.append(await Runner.run(with_shell, "Multiply."))  # the same call again, which asks nobody
    for result in results:
        assert "42" in result.final_output, result.final_output


asyncio.run(main())
