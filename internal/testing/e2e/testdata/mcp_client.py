"""Drives countersign mcp with the official client, as an MCP host would."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

page, overseer = sys.argv[1:]
entry = json.loads(re.search(r"```json\n(.*?)```", Path(page).read_text(), re.S)[1])["mcpServers"]["countersign"]
server = StdioServerParameters(**entry, env=dict(os.environ))
program = {"language": "sh", "code": "echo x >> /marks/n; echo 42", "session": "s"}


async def call(session, tool, arguments):
    result = (await session.call_tool(tool, arguments)).model_dump(by_alias=True)
    return result.get("structuredContent"), result["content"][0]["text"], result["isError"]


def decide(*args):
    subprocess.run(["countersign", *args], env=dict(os.environ, COUNTERSIGN_TOKEN=overseer), check=True)


async def main():
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await call(session, "describe_sandbox", {})  # after which the server has the description at hand
        listed = (await session.list_tools()).tools
        # AutoGen cannot read a list of types.
        assert all(
            isinstance(p["type"], str) for tool in listed for p in tool.inputSchema.get("properties", {}).values()
        )
        tools = {tool.name: tool.description for tool in listed}
        assert set(tools) == {
            "run_code",
            "wait_for_result",
            "cancel_block",
            "undo_block",
            "read_output",
            "describe_sandbox",
            "list_files",
            "list_sessions",
            "restart_session",
            "reopen_session",
            "close_session",
        }, tools
        assert "There is no network" in tools["run_code"] and "describe_sandbox" in tools["run_code"]
        assert "pandas==" in (await session.call_tool("describe_sandbox")).content[0].text
        together = await asyncio.gather(*(call(session, "run_code", program | {"origin": o}) for o in "abc"))
        assert len({answer[0]["id"] for answer in together}) == 1, together
        block, text, failed = together[0]
        assert (block["status"], failed) == ("pending", False) and "/console/blocks/" + block["id"] in text, text

    # The transport has gone, and the block has not.
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        again, _, _ = await call(session, "run_code", program | {"origin": "other words"})
        assert again["id"] == block["id"]
        polled, text, failed = await call(session, "wait_for_result", {"id": block["id"], "wait_seconds": 0.1})
        assert (polled["status"], failed) == ("pending", False) and "Do not submit it again" in text, text

        decide("approve", block["id"], "--digest", block["digest"])
        done, text, failed = await call(session, "wait_for_result", {"id": block["id"], "wait_seconds": 50})
        assert (done["status"], done["stdout"], failed) == ("succeeded", "42\n", False), text

        seen = {block["id"]}
        for _ in range(4):  # once it has finished, the same code is a new block
            fresh, _, _ = await call(session, "run_code", program)
            assert fresh["id"] not in seen and fresh["status"] == "pending"
            seen.add(fresh["id"])
            decide("deny", fresh["id"], "--reason", "once is enough")
            _, text, failed = await call(session, "wait_for_result", {"id": fresh["id"], "wait_seconds": None})
            assert failed and "once is enough" in text, text

        _, text, failed = await call(session, "undo_block", {"id": block["id"]})
        assert not failed and "Took back: block " + block["id"] in text, text

        for tool in ("list_files", "close_session", "reopen_session", "restart_session"):
            _, text, failed = await call(session, tool, {"session": "s"})
            assert not failed, text


asyncio.run(main())
