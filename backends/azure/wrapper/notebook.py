"""Runs a block as a cell of the service's own kernel, which imports this module."""

import ast
import asyncio
import builtins
import contextlib
import importlib
import inspect
import io
import json
import linecache
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from . import Json, workspace
from .block import Block

# These two are put in this package when the session is made.
displays: Any = importlib.import_module(".countersign_display", __package__)
sitecustomize: Any = importlib.import_module(".sitecustomize", __package__)

# Identifies this kernel process. A restarted kernel imports this module again, and so gets a new value.
KERNEL = os.urandom(8).hex()
# These outlive a cell, since a logging handler keeps the stream that it was made with.
STREAMS = [
    io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
    for fd in (1, 2)
]
interruptible = False
# An interrupt may come just before the cell begins.
interrupted = False
loop: asyncio.AbstractEventLoop | None = None


def interrupt(*_: object) -> None:
    global interrupted
    first, interrupted = not interrupted, True
    if first and interruptible:  # the supervisor repeats its signal, and a cell may be tidying up
        raise KeyboardInterrupt


def restarted(state: str) -> bool:
    with open(f"{state}/kernel", "a+") as file:
        file.seek(0)
        last = file.read()
        file.truncate(0)
        file.write(KERNEL)
    return last not in ("", KERNEL)


def prepare(block: Block) -> None:
    global interrupted
    interrupted = False
    os.environ.update(block.request["env"])
    os.chdir(block.root)
    sys.dont_write_bytecode = True
    if block.root not in sys.path:
        sys.path.append(block.root)
        if matplotlib := sys.modules.get("matplotlib"):
            matplotlib.use("Agg")
    del sys.argv[1:]  # the kernel's own arguments would be taken for the program's, by argparse for one
    connect_displays(block)
    signal.signal(signal.SIGUSR1, interrupt)


@contextlib.contextmanager
def redirected(pipes: list[int]) -> Iterator[None]:
    saved, streams = [os.dup(1), os.dup(2)], (sys.stdin, sys.stdout, sys.stderr)
    os.dup2(pipes[0], 1)
    os.dup2(pipes[1], 2)
    sys.stdin, sys.stdout, sys.stderr = io.StringIO(), STREAMS[0], STREAMS[1]
    try:
        yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = streams
        for fd, copy in enumerate(saved, 1):
            os.dup2(copy, fd)
            os.close(copy)


def connect_displays(block: Block) -> None:
    """Has the kernel show things as a script would, since the service returns none of the kernel's own displays."""
    displays.notebook_workspace = block.root
    vars(builtins)["display"] = displays.display
    for name in ("IPython.display", "IPython.core.display_functions"):
        if module := sys.modules.get(name):
            displays.connect(module)
    if not any(isinstance(finder, sitecustomize.Connector) for finder in sys.meta_path):
        sys.modules["countersign_display"] = displays
        sys.meta_path.insert(0, sitecustomize.Connector())
        for name in ("matplotlib.pyplot", "PIL.ImageShow"):
            if module := sys.modules.get(name):
                displays.connect(module)


def run_code(tree: ast.Module | ast.Expression, path: str, variables: Json) -> object:
    mode = "exec" if isinstance(tree, ast.Module) else "eval"
    compiled = compile(tree, path, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    value = eval(compiled, variables)
    if not compiled.co_flags & inspect.CO_COROUTINE:
        return value
    # The kernel's own loop is waiting for this cell, so it is set aside. The cells' loop lasts, as their variables do.
    global loop
    loop = loop or asyncio.new_event_loop()
    kernel_loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    task = loop.create_task(value)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()  # after an interrupt, so that it does not go on during a later cell
        asyncio._set_running_loop(kernel_loop)


def evaluate(code: str, path: str) -> None:
    variables = vars(sys.modules["__main__"])
    if shell := variables.get("get_ipython"):
        code = shell().transform_cell(code)  # magics and !commands
    linecache.cache[path] = (len(code), None, code.splitlines(keepends=True), path)
    tree = compile(code, path, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    assert isinstance(tree, ast.Module)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    run_code(tree, path, variables)
    if isinstance(last, ast.Expr):
        value = run_code(ast.Expression(last.value), path, variables)
        if value is not None and not code.rstrip().endswith(";"):
            displays.display(value)


def run_cell(block: Block, path: str) -> int:
    global interruptible
    try:
        try:
            interruptible = True
            if interrupted:
                raise KeyboardInterrupt
            try:
                evaluate(block.code.decode(), path)
            finally:
                if pyplot := sys.modules.get("matplotlib.pyplot"):
                    displays.show_open_figures(pyplot)
        finally:
            interruptible = False
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def start(request: Json, command: list[str]) -> Json:
    block = Block(request)
    if (lock := block.begin()) is None:
        return {}
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, lock)
        try:
            reads, writes = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
            for fd in reads + writes:
                stack.callback(os.close, fd)
            watch_request = dict(request, op="watch", code="", pipes=reads, before=workspace.snapshot(block.root))
            path = block.write_code()
            prepare(block)
            watch_request["restarted"] = restarted(request["state"])
            watcher = subprocess.Popen(
                command,
                cwd=request["state"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=(lock, *reads),
                start_new_session=True,
            )
            stack.enter_context(watcher)  # on exit, waits for the supervisor and so for the result
            assert watcher.stdin and watcher.stdout
            watcher.stdin.write(json.dumps(watch_request).encode())
            watcher.stdin.close()
            if not watcher.stdout.read(1):
                raise RuntimeError("its supervisor did not start")
        except Exception as error:
            block.store_setup_failure(error)
            return {}
        status, kernel = 1, os.getpid()
        try:
            with redirected(list(writes)):
                status = run_cell(block, path)
        finally:
            if os.getpid() != kernel:  # the cell forked
                os._exit(status)
            os.write(writes[2], bytes([status]))
    return {}
