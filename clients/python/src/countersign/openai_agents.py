"""An executor for the OpenAI Agents SDK's ShellTool."""

try:
    from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install countersign with its openai-agents extra", name=error.name) from error

from . import _agents
from ._async import in_thread
from ._transport import Interrupt
from .tools import CodeRunner, Result

__all__ = ["ShellExecutor"]

NOTES_ROOM = 600  # bytes of a call's max_output_length that are left for notes


class ShellExecutor:
    """Runs the commands of each call as one script, with one approval: `ShellTool(executor=ShellExecutor())`.

    A call's ID is its idempotency key, so a run that is resumed in the same session gets the first result again.
    """

    def __init__(self, runner: CodeRunner | None = None) -> None:
        self.runner = runner or CodeRunner(origin="OpenAI Agents SDK")

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        script = "\n".join(action.commands)
        # The SDK cuts the end off what is too long, where errors and notes are, so both streams are made to fit.
        budget = action.max_output_length and max(action.max_output_length - NOTES_ROOM, 2) // 2

        def run(interrupt: Interrupt) -> Result:
            profile = self.runner.client.profile(self.runner.profile)
            # A model knows nothing of the profile's limit.
            timeout = action.timeout_ms and min(max(action.timeout_ms / 1000, 1), profile.max_timeout_seconds)
            language = "bash" if "bash" in profile.languages else "sh"
            return self.runner._run(interrupt, script, language, "", request.data.call_id, timeout, budget)

        result = await in_thread(run, _agents.WITHDRAW_TIMEOUT)
        outcome = ShellCallOutcome(type="exit", exit_code=result.exit_code)
        if result.block and result.block.status == "timed_out":
            outcome = ShellCallOutcome(type="timeout")
        shown = [f"It showed {name}, which the user can see." for name in result.displays]
        stderr = _agents.append(result.report.stderr, "\n".join(result.report.notes + shown))
        output = ShellCommandOutput(stdout=result.report.stdout, stderr=stderr, outcome=outcome, command=script)
        return ShellResult(output=[output], max_output_length=action.max_output_length)
