"""Executors with the names and arguments of AutoGen's own, so that only an import need change."""

import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

from autogen_core.code_executor import CodeResult

from .._transport import StrPath
from .._types import Block, Report
from . import _operator_options
from ._executor import CountersignCodeExecutor, CountersignCodeExecutorConfig, Reply
from ._results import JupyterCodeResult


class DockerCommandLineCodeExecutor(CountersignCodeExecutor):
    """Takes the place of AutoGen's class of this name. It also takes the arguments of `CountersignCodeExecutor`."""

    component_provider_override = "countersign.autogen.DockerCommandLineCodeExecutor"

    def __init__(self, image: str = "", container_name: str | None = None, **options: Any) -> None:
        super().__init__(image=image, container_name=container_name, **options)

    @property
    def work_dir(self) -> Path:
        """As in AutoGen, a temporary one exists only from start to stop."""
        if not (self._work_dir or self._session or self._starting.locked()):
            raise RuntimeError("Working directory not properly initialized: start the executor first.")
        return super().work_dir


class JupyterCodeExecutorConfig(CountersignCodeExecutorConfig):
    output_dir: str | None = None


class JupyterCodeExecutor(CountersignCodeExecutor):
    """Takes the place of AutoGen's Jupyter executors. Variables last from block to block.

    What blocks show is saved in `output_dir`. Without a `profile`, it takes the server's first that is a notebook.
    It also takes the arguments of `CountersignCodeExecutor`.
    """

    component_config_schema = JupyterCodeExecutorConfig
    component_provider_override = "countersign.autogen.JupyterCodeExecutor"

    def __init__(
        self,
        kernel_name: str = "python3",
        timeout: float | None = None,
        output_dir: StrPath | None = None,
        **options: Any,
    ) -> None:
        super().__init__(kernel_name=kernel_name, timeout=timeout, **options)
        self._output_dir = Path(output_dir or tempfile.mkdtemp(prefix="countersign-"))
        self._output_dir.mkdir(parents=True, exist_ok=True)

    @property
    def output_dir(self) -> Path:
        """Where figures and rich displays are saved."""
        if self._output_dir == Path("."):
            warnings.warn("Using the current directory as output_dir is deprecated", DeprecationWarning, stacklevel=2)
        return self._output_dir

    async def start(self) -> None:
        """Open a session in a notebook profile."""
        if not self._session:
            profiles = [await self._client.profile(self._profile)] if self._profile else await self._client.profiles()
            notebooks = [p.name for p in profiles if p.sandbox.get("notebook") and not p.sandbox.get("unsandboxed")]
            if not notebooks:
                lines = 'notebook = true\npackages = ["pandas", "matplotlib"]  # then run `countersign profiles build`'
                raise ValueError(f"This executor needs a notebook profile. {_operator_options.advice(lines)}")
            self._profile = notebooks[0]
        await super().start()

    async def _started_session(self) -> str:
        if not self._session:
            raise RuntimeError("Executor must be started before executing cells")
        return self._session

    def _display_folder(self) -> Path:
        return self._output_dir.absolute()

    def _output(self, block: Block, report: Report, displays: list[Path]) -> str:
        output = report.output
        if block.status == "failed":  # as in AutoGen, the traceback stands apart
            output = "\n".join(filter(None, [report.stdout, report.stderr.removesuffix("\n")]))
        # output_files takes the place of these lines.
        return re.sub(r"\n\[figure saved as \S+\]\n\Z|(?m:^\[figure saved as \S+\]\n)", "", output)

    def _result(self, reply: Reply) -> CodeResult:
        return JupyterCodeResult(reply.exit_code, "\n".join(reply.outputs), reply.displays)

    def _to_config(self) -> JupyterCodeExecutorConfig:
        return JupyterCodeExecutorConfig(**super()._to_config().model_dump(), output_dir=str(self._output_dir))
