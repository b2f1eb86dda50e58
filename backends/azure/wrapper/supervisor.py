"""Watches a running block from another process: captures its output, stops it on time and stores its result."""

import contextlib
import ctypes
import fcntl
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from . import Failure, Json, workspace
from .block import Block, now

PR_SET_CHILD_SUBREAPER = 36
# How long an interrupted cell has to end before its kernel is killed.
GRACE = 5
# What a block inherits from the session's environment: enough to find the image's programs and libraries.
INHERITED = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH")


def descendants(root: int, spared: frozenset[int] = frozenset()) -> set[int]:
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as stat:
            state, parent = stat.read().rpartition(b")")[2].split()[:2]
            # A process whose first thread has ended looks dead while its others run.
            if pid not in spared and (state != b"Z" or len(os.listdir(f"/proc/{pid}/task")) > 1):
                children.setdefault(int(parent), []).append(pid)
    found = [root]
    for pid in found:
        found += children.pop(pid, [])
    return set(found[1:])


def is_own_work(pid: int) -> bool:
    """Reports whether a process is not one of those that Python's libraries leave to end just after their program."""
    with (
        contextlib.suppress(OSError),
        open(f"/proc/{pid}/cmdline", "rb") as cmdline,
        open(f"/proc/{pid}/statm") as pages,
    ):
        command = cmdline.read()
        # The command line is empty both in a process that is ending and in one that is starting a program.
        # Only the first has no memory.
        ending = pages.read().startswith("0 ")
        return not ending and b"resource_tracker" not in command and b"multiprocessing.forkserver" not in command
    return False


def kill_below(root: int, spared: frozenset[int] = frozenset()) -> None:
    deadline = time.monotonic() + GRACE
    while (pids := descendants(root, spared)) and time.monotonic() < deadline:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


class Watch:
    def __init__(self, block: Block, pipes: list[int], before: workspace.Snapshot) -> None:
        self.block, self.before = block, before
        self.pipes = {fd: index for index, fd in enumerate(pipes)}
        self.capture = block.capture()
        self.started = now()

    def pump(self, seconds: float) -> None:
        for fd in select.select(list(self.pipes), [], [], seconds)[0]:
            # One read empties the pipe, whatever size the block has given it.
            if data := os.read(fd, max(fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ), 1 << 16)):
                self.capture.write(self.pipes[fd], data)
            else:
                del self.pipes[fd]

    def until(self, ended: Callable[[], bool], seconds: float, stoppable: bool = True) -> str:
        deadline = time.monotonic() + seconds
        while not ended():
            if stoppable and os.path.lexists(self.block.stop_file):
                return "killed"
            if time.monotonic() > deadline:
                return "timed_out"
            self.pump(0.02)
        return "exited"

    def finish(self, end: str, exit_code: int, kernel_lost: bool = False, left_running: int = 0) -> None:
        self.pump(0)
        outcome: Json = {"end": end, "exit_code": exit_code if end == "exited" else 0, "kernel_lost": kernel_lost}
        outcome.update(started_at=self.started, finished_at=now(), output=self.capture.output())
        outcome.update(self.block.displays(), left_running=left_running)
        self.block.store({"outcome": outcome | workspace.changes(self.block.root, self.before)})


def run_process(block: Block) -> None:
    try:
        # Adopt orphaned processes, so that none escapes by leaving its parent or its session.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        before = workspace.snapshot(block.root)
        env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        env |= block.request["env"]
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        watch = Watch(block, [out, err], before)
        process = subprocess.Popen(
            [sys.executable, block.write_code()],
            cwd=block.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=out_end,
            stderr=err_end,
            start_new_session=True,
        )
    except (Failure, OSError, ValueError) as error:
        block.store_setup_failure(error)
        return
    os.close(out_end)
    os.close(err_end)
    end = watch.until(lambda: process.poll() is not None, block.request["timeout"])
    left_running = sum(map(is_own_work, descendants(os.getpid()))) if end == "exited" else 0
    kill_below(os.getpid())
    code = process.wait()
    with contextlib.suppress(OSError):
        os.remove(block.temporary_script)
    watch.finish(end, code if code >= 0 else 128 - code, left_running=left_running)


def watch_cell(block: Block) -> None:
    """Watches a cell. The kernel, this process's parent, starts the cell once this process writes a byte to stdout."""
    request, kernel = block.request, os.getppid()
    *pipes, status = request["pipes"]
    watch = Watch(block, pipes, request["before"])
    spared = frozenset(descendants(kernel))
    os.write(1, b"!")

    def ended() -> bool:
        return bool(select.select([status], [], [], 0)[0]) or os.getppid() != kernel

    end = watch.until(ended, request["timeout"])
    if end != "exited":
        with contextlib.suppress(ProcessLookupError):
            os.kill(kernel, signal.SIGUSR1)
            kill_below(kernel, spared)
            # Python misses a signal that comes just as a blocking call begins, until the next wakes it.
            for _ in range(GRACE * 4):
                if watch.until(ended, 1 / 4, stoppable=False) == "exited":
                    break
                os.kill(kernel, signal.SIGUSR1)
            else:
                kill_below(kernel, spared)
                os.kill(kernel, signal.SIGKILL)
    code = os.read(status, 1) if select.select([status], [], [], 0)[0] else b""
    if not code:
        watch.pump(0)
        watch.capture.write(1, b"The kernel died.\n")
        with contextlib.suppress(OSError):
            os.remove(f"{request['state']}/kernel")  # reported now, and so not again by the next cell
    watch.finish(end, code[0] if code else 1, request["restarted"] or not code)
