"""The results of AutoGen's executors, which are defined in a package that Countersign does not need."""

from dataclasses import dataclass
from pathlib import Path

from autogen_core.code_executor import CodeResult


class _Comparable(CodeResult):
    def __eq__(self, other: object) -> bool:
        """Equals any of AutoGen's results whose fields have the same values here."""
        return isinstance(other, CodeResult) and vars(other).items() <= vars(self).items()


@dataclass(eq=False)
class CommandLineCodeResult(_Comparable):
    """`code_file` is the path of a copy of the first block's code."""

    code_file: str | None = None


@dataclass(eq=False)
class JupyterCodeResult(_Comparable):
    """`output_files` are the figures and rich displays that the blocks showed."""

    output_files: list[Path]
