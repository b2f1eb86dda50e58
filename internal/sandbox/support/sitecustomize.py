"""Runs as Python starts in a sandbox. It puts the workspace on the path, and makes what a program shows its output.

It imports nothing that Python has not loaded already, since every program pays for it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(__file__)
# Countersign's bytecode for an image that lacks its own, if there is any. Its files have the image's paths.
BYTECODE = os.environ.get("SANDBOX_BYTECODE", "")
# The variable is removed, since the kernel's child processes are not kernels.
IN_KERNEL = bool(os.environ.pop("COUNTERSIGN_KERNEL", ""))
# A notebook's kernel has its own way to show what the other two display.
CONNECTED = ["matplotlib.pyplot"] + ([] if IN_KERNEL else ["PIL.ImageShow", "IPython.core.display_functions"])


def add_workspace(workspace: str) -> None:
    """A block's own script prefers the workspace's modules. A tool such as pip must not, or a calendar.py breaks it."""
    script = getattr(sys, "argv", [""])[0]
    own = script.endswith(".py") and os.path.abspath(script).startswith((workspace + "/", HERE + "/"))
    sys.path.insert(0 if own else len(sys.path), workspace)


# These two are importlib's, which is slow to import.
PathFinder: "Any" = next(finder for finder in sys.meta_path if getattr(finder, "__name__", "") == "PathFinder")
SourceFileLoader: "Any" = type(getattr(__spec__, "loader", None))


class BytecodeLoader(SourceFileLoader):  # type: ignore[misc]
    """Loads a module as usual, but reads its bytecode from BYTECODE. Python checks that against the source."""

    def get_data(self, path: str) -> bytes:
        is_bytecode = isinstance(path, str) and path.endswith(".pyc") and os.path.exists(BYTECODE + path)
        return bytes(super().get_data(BYTECODE + path if is_bytecode else path))


class BytecodeFinder:
    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        spec: ModuleSpec | None = PathFinder.find_spec(name, path, target)
        if BYTECODE and spec and type(spec.loader) is SourceFileLoader and os.path.exists(f"{BYTECODE}{spec.cached}"):
            spec.loader = BytecodeLoader(name, spec.origin)
        return spec


class Connector:
    """Hands each module that can show things to countersign_display, once that module has been imported."""

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        if name not in CONNECTED:
            return None
        spec = BytecodeFinder.find_spec(name, path)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_connect(module: "ModuleType") -> None:
                execute(module)
                display_module().connect(module, IN_KERNEL)

            spec.loader.exec_module = execute_and_connect  # type: ignore[method-assign]
        return spec


def display_module() -> "ModuleType":
    sys.path.append(HERE)  # in case the program has replaced its path
    try:
        return __import__("countersign_display")
    finally:
        sys.path.pop()


def display(*objects: object, **_: object) -> None:
    """Shows objects, as in a notebook."""
    display_module().display(*objects)


def run_the_next_sitecustomize() -> None:
    """This file takes the place of the image's own, which must still run."""
    own, path = sys.modules.pop(__name__), sys.path[:]
    sys.path[:] = [folder for folder in path if folder != HERE]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        sys.path[:] = path + [folder for folder in sys.path if folder not in path]


def import_ahead() -> None:
    """The guest leaves a list of modules for a process that it starts while its block waits."""
    listed = os.path.join(HERE, "imports")
    if os.path.exists(listed):
        with open(listed) as file:
            names = file.read().split()
        os.remove(listed)
        __import__("countersign_preload").preload(names)


if __name__ == "sitecustomize" and "SANDBOX_WORKSPACE" in os.environ:
    add_workspace(os.environ["SANDBOX_WORKSPACE"])
    sys.meta_path.insert(0, Connector())
    if BYTECODE:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), BytecodeFinder)
    vars(sys.modules["builtins"]).setdefault("display", display)
    run_the_next_sitecustomize()
    import_ahead()
