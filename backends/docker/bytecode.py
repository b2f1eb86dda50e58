"""Finds the image's folders of modules that lack bytecode, or, given a target and those folders, compiles them."""

import glob
import importlib.util
import marshal
import os
import py_compile
import site
import sys

HEADER_SIZE = 16
NEVER_IMPORTED = {"__pycache__", "test", "tests", "idlelib", "site-packages", "dist-packages"}


def has_bytecode(source: str) -> bool:
    return os.path.exists(importlib.util.cache_from_source(source))


def print_folders() -> None:
    for folder in [os.path.dirname(os.__file__), *site.getsitepackages()]:
        packages = glob.glob(os.path.join(glob.escape(folder), "*", "__init__.py"))
        if packages and sum(map(has_bytecode, packages)) <= len(packages) * 3 / 4:
            print("folder", folder)


def compile_file(source: str, compiled: str) -> None:
    """Some Pythons keep a file that a full disk cut short, and then fail to import it. So it is read back first."""
    draft = f"{compiled}.{os.urandom(8).hex()}"
    py_compile.compile(source, draft, doraise=True)
    with open(draft, "rb") as file:
        marshal.loads(file.read()[HEADER_SIZE:])
    os.replace(draft, compiled)


def compile_folder(folder: str, target: str) -> None:
    for parent, children, names in os.walk(folder):
        children[:] = set(children) - NEVER_IMPORTED
        for source in (os.path.join(parent, name) for name in names if name.endswith(".py")):
            compiled = target + importlib.util.cache_from_source(source)
            if not has_bytecode(source) and not os.path.exists(compiled):
                try:
                    compile_file(source, compiled)
                except (OSError, EOFError, ValueError, py_compile.PyCompileError):
                    continue  # a block that imports it compiles it by itself


if sys.argv[1:]:
    os.nice(19)
    for folder in sys.argv[2:]:
        compile_folder(folder, sys.argv[1])
else:
    print("python", sys.executable)
    print_folders()
