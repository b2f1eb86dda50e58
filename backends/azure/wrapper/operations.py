"""Does one request from standard input, and writes its reply."""

import contextlib
import json
import os
import sys

from . import Failure, Json, workspace
from .block import Block


def start(block: Block) -> Json:
    from . import supervisor

    # The supervisor inherits the lock, and outlives this request.
    if block.begin() is None:
        return {"failure": "not_started"} if block.will_never_run() else {}
    if os.fork() != 0:
        return {}
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        supervisor.run_process(block)
    finally:
        os._exit(0)


def kill(block: Block) -> None:
    with contextlib.suppress(FileExistsError):
        os.close(os.open(block.stop_file, os.O_CREAT | os.O_EXCL, 0o600))
    if not block.wait(30):
        raise RuntimeError("the block has not stopped yet")
    with contextlib.suppress(FileNotFoundError):
        os.remove(block.stop_file)


def perform(request: Json) -> Json:
    root = request["workspace"]
    match request["op"]:
        case "create":
            os.makedirs(root, exist_ok=True)
        case "check":
            return {"version": 2}
        case "start":
            return start(Block(request))
        case "watch":
            from . import supervisor

            supervisor.watch_cell(Block(request))
        case "wait":
            # Wait only briefly, since the kernel does one request at a time and a kill may be next.
            return Block(request).wait(1)
        case "kill":
            kill(Block(request))
        case "output":
            return {"size": Block(request).stage_output()}
        case "files":
            return {"files": list(workspace.listing(root))}
        case "place":
            kept = request.get("modified", 0), request.get("executable", False)
            workspace.place(root, request["staged"], request["filename"], request["size"], *kept)
        case "stage":
            return workspace.stage(root, request["staged"], request["filename"], request["size"])
        case "scan" | "pack" | "receive" | "unpack":
            from . import checkpoint

            return checkpoint.perform(request)
        case unknown:
            raise ValueError(f"no operation {unknown}")
    return {}


if __name__ == "__main__":
    try:
        reply = perform(json.load(sys.stdin))
    except Failure as failure:
        reply = {"failure": str(failure)}
    json.dump(reply, sys.stdout)
