"""Parses Python, and runs none of it. Each line of input is a JSON request, and gets one line of JSON in answer."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import json
import os
import select
import signal
import site
import sys
import warnings

IDLE_SECONDS = 1800
REQUEST_SECONDS = 5
MEMORY_BYTES = 1 << 30


def convert(value: object, field: str) -> dict[str, object]:
    if not isinstance(value, ast.AST):
        return {"f": field, "s": "" if value is None else str(value)}
    node: dict[str, object] = {"f": field, "t": type(value).__name__, "l": getattr(value, "lineno", 0)}
    if isinstance(value, ast.Constant):
        constant = value.value
        if isinstance(constant, bytes):
            constant = constant.decode(errors="replace")
        huge = isinstance(constant, int) and constant.bit_length() > 64
        node["t"], node["s"] = type(constant).__name__, "" if huge else str(constant)
        return node
    children = []
    for name in value._fields:
        child = getattr(value, name, None)
        if isinstance(child, list):
            children += [convert(item, name) for item in child]
        elif child is not None and name != "ctx":
            children.append(convert(child, name))
    node["c"] = children
    return node


def parse(source: str) -> dict[str, object]:
    answer: dict[str, object] = {}
    try:
        tree = ast.parse(source)
        answer["tree"] = convert(tree, "")
        # Some errors, such as a return outside a function, show only now. Compiling runs nothing.
        compile(tree, "block", "exec", dont_inherit=True)
    except SyntaxError as error:
        answer["error"] = {"message": error.msg, "line": error.lineno or 1}
    except ValueError as error:
        answer["error"] = {"message": str(error), "line": 1}
    return answer


@functools.lru_cache(maxsize=1)
def find_packages() -> None:
    """Give this process the search path that a block has, without a home folder. It runs only the image's own code."""
    with contextlib.redirect_stdout(sys.stderr):
        site.main()
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))


def missing(names: list[str]) -> list[str]:
    find_packages()
    return [name for name in names if name not in sys.modules and importlib.util.find_spec(name) is None]


def main() -> None:
    warnings.simplefilter("ignore")
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # As a container's first process, it would ignore a signal that has no handler.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(1))
    while select.select([sys.stdin], [], [], IDLE_SECONDS)[0]:
        line = sys.stdin.readline()
        if not line:
            return
        signal.alarm(REQUEST_SECONDS)
        try:
            request = json.loads(line)
            result = missing(request["modules"]) if "modules" in request else parse(request["source"])
            answer = json.dumps(result, separators=(",", ":"))
        except (RecursionError, MemoryError):
            answer = "{}"
        signal.alarm(0)
        print(answer, flush=True)


main()
