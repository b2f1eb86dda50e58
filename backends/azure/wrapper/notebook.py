"""Runs a block as a cell of the service's own kernel, which imports this module."""

import ast
import contextlib
import io
import json
import linecache
import os
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Iterator

from . import Json, workspace
from .block import Block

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
    warnings.filterwarnings("ignore", ".*non-interactive.*cannot be shown")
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


def save_figures(root: str) -> None:
    if not (pyplot := sys.modules.get("matplotlib.pyplot")):
        return
    try:
        for figure in pyplot.get_fignums():
            number = 1
            while os.path.lexists(path := f"{root}/figure-{number}.png"):
                number += 1
            pyplot.figure(figure).savefig(path, format="png", bbox_inches="tight")
            print(f"[figure saved as figure-{number}.png]")
    finally:
        pyplot.close("all")


def evaluate(code: str, path: str) -> None:
    variables = vars(sys.modules["__main__"])
    if shell := variables.get("get_ipython"):
        code = shell().transform_cell(code)  # magics and !commands
    linecache.cache[path] = (len(code), None, code.splitlines(keepends=True), path)
    tree = compile(code, path, "exec", ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, path, "exec"), variables)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), path, "eval"), variables)
        if value is not None and not code.rstrip().endswith(";"):
            print(repr(value))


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
                save_figures(block.root)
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
