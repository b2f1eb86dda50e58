"""The code of every execute request: checks the session's marker, performs one operation, and prints the reply."""

import base64
import contextlib
import hashlib
import importlib
import json
import os
import subprocess
import sys
import time
import zlib
from typing import Any

PACKAGE = "countersign_wrapper"


def install(state: str, sources: dict[str, str]) -> None:
    os.mkdir(state, 0o700)  # fails if an earlier session of this name has not gone
    for folder in (PACKAGE, "blocks", "replies"):
        os.mkdir(f"{state}/{folder}")
    for name, source in sources.items():
        with open(f"{state}/{PACKAGE}/{name}", "wb") as file:
            file.write(base64.b64decode(source))
    os.mkdir(f"{state}/marker")


def perform(request: dict[str, Any]) -> bytes:
    state = request["state"]
    if request["op"] == "create":
        install(state, request.pop("sources"))
    if not os.path.exists(f"{state}/marker"):
        return b'{"failure": "lost"}'
    command = [sys.executable, "-E", "-s", "-S", "-B", "-m", f"{PACKAGE}.operations"]
    if request["op"] == "start" and request["notebook"]:
        sys.path.insert(0, state)
        try:
            notebook = importlib.import_module(f"{PACKAGE}.notebook")
        finally:
            sys.path.remove(state)
        return json.dumps(notebook.start(request, command)).encode()
    # Run in a separate process, so that changes that a cell made to the kernel cannot affect the operation.
    env = dict(os.environ, LC_ALL="C.UTF-8")
    done = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, cwd=state, env=env)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace")[-500:])
    return done.stdout


def save_reply(path: str, reply: str) -> None:
    for old in os.scandir(os.path.dirname(path)):
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - 600:
                os.remove(old)
    with open(path, "w") as file:
        file.write(reply)


def serve(text: str) -> None:
    """Prints the reply's length and digest before it, since the service cuts output without saying so."""
    request = json.loads(text)
    kept = f"{request['state']}/replies/{request['nonce']}"
    if request["op"] == "more":
        with open(kept) as file:
            reply = file.read()
    else:
        reply = base64.b64encode(zlib.compress(perform(request))).decode()
        if len(reply) > 512:
            save_reply(kept, reply)
    piece = reply[request["offset"] :][: request["piece"]]
    sys.stdout.write(f"{request['nonce']} {len(reply)} {hashlib.sha256(reply.encode()).hexdigest()} {piece}\n")
    sys.stdout.flush()
