"""A code executor for Google's Agent Development Kit."""

import asyncio
import base64
import copy
import hashlib
import mimetypes
import sys
from typing import Any, Literal

try:
    from google.adk.code_executors import BaseCodeExecutor
    from google.adk.code_executors.code_execution_utils import CodeExecutionInput, CodeExecutionResult, File
    from pydantic import Field, InstanceOf
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install countersign with its adk extra", name=error.name) from error

from .tools import CodeRunner

__all__ = ["CountersignCodeExecutor"]


def on_event_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


class CountersignCodeExecutor(BaseCodeExecutor):
    """Runs each piece of code with one approval: `Agent(code_executor=CountersignCodeExecutor())`.

    Each of ADK's sessions gets a Countersign session of its own, whose name starts with the runner's.
    """

    runner: InstanceOf[CodeRunner] = Field(default_factory=lambda: CodeRunner(session="adk", origin="Google ADK"))
    # That option has ADK run code of its own, for which nobody should be asked.
    optimize_data_file: Literal[False] = Field(default=False, frozen=True)
    # After so many failures in a row, ADK runs no more code. It would count each denial as one.
    error_retry_attempts: int = sys.maxsize

    def execute_code(self, invocation_context: Any, code_execution_input: CodeExecutionInput) -> CodeExecutionResult:
        if on_event_loop():
            raise RuntimeError(
                "This release of ADK calls its executor on the event loop, which would stand still until a person "
                "decides. Upgrade google-adk, or use Agent(tools=[countersign.tools.CodeRunner().async_tool()])."
            )
        if code_execution_input.input_files:
            raise ValueError(
                "This executor uploads nothing: put the files in the session with `countersign files put`."
            )
        session = invocation_context.session
        conversation = hashlib.sha256(repr((session.app_name, session.user_id, session.id)).encode()).hexdigest()
        runner = copy.copy(self.runner)
        runner.session = f"{runner.session[:47]}-{conversation[:16]}"
        result = runner.run(code_execution_input.code)
        # ADK takes anything in stderr for a failure, and then drops stdout.
        if result.exit_code != 0:
            return CodeExecutionResult(stderr=result.report.text)
        files = [
            File(name, base64.b64encode(data).decode(), mimetypes.guess_type(name)[0] or "application/octet-stream")
            for name, data in result.displays.items()
        ]
        return CodeExecutionResult(stdout=result.report.text, output_files=files)
