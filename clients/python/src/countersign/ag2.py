"""A code environment for AG2's SandboxCodeTool. AG2 takes any object of this shape, so nothing of it is imported."""

from dataclasses import dataclass

from .tools import CodeRunner

__all__ = ["CodeEnvironment"]


@dataclass
class CodeRunResult:
    output: str
    exit_code: int


class CodeEnvironment:
    """Runs each call with one approval: `SandboxCodeTool(CodeEnvironment())`."""

    def __init__(self, runner: CodeRunner | None = None) -> None:
        self.runner = runner or CodeRunner(origin="AG2")

    @property
    def supported_languages(self) -> tuple[str, ...]:
        """Those of AG2's languages that the profile has."""
        offered = self.runner.client.profile(self.runner.profile).languages
        return tuple(name for name in ("python", "bash", "javascript", "typescript") if name in offered)

    @property
    def description(self) -> str:
        """For SandboxCodeTool's description, which is a format string."""
        rules = self.runner.describe().replace("{", "{{").replace("}", "}}")
        return f"Run code in a sandbox, once a person has approved it.\n{rules}"

    async def run(self, code: str, language: str, *, context: object = None) -> CodeRunResult:
        result = await self.runner.run_async(code, language)
        return CodeRunResult(result.report.text, result.exit_code)
