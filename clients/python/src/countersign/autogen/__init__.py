"""Code executors for AutoGen whose blocks run only once a person has approved them."""

try:
    import autogen_core  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install countersign with its autogen extra", name=error.name) from error

from ._executor import CountersignCodeExecutor, CountersignCodeExecutorConfig
from ._replacements import DockerCommandLineCodeExecutor, JupyterCodeExecutor
from ._results import CommandLineCodeResult, JupyterCodeResult

__all__ = [
    "CommandLineCodeResult",
    "CountersignCodeExecutor",
    "CountersignCodeExecutorConfig",
    "DockerCommandLineCodeExecutor",
    "JupyterCodeExecutor",
    "JupyterCodeResult",
]
