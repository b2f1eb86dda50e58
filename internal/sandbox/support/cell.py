"""Runs one block in the sandbox's IPython kernel, which it starts if there is none.

It is a fresh process for each block, so the guest times, caps and reports it
like any other. The kernel is reached over Unix sockets only.
"""

import importlib
import os
import queue
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.connect import write_connection_file

SCRIPTS = os.environ["PYTHONPATH"].split(":")[-1]
KERNEL = os.path.join(SCRIPTS, "kernel")
CONNECTION = os.path.join(KERNEL, "connection.json")
PID = os.path.join(KERNEL, "pid")
WORKSPACE = os.getcwd()
COLOUR = re.compile(r"\x1b\[[0-9;]*m")

sys.path.append(SCRIPTS)  # last, so that nothing there stands in for another module
displays: Any = importlib.import_module("countersign_display")
displays.notebook_workspace = WORKSPACE


def start_kernel() -> None:
    os.makedirs(KERNEL, exist_ok=True)
    write_connection_file(
        CONNECTION, transport="ipc", ip=os.path.join(KERNEL, "socket"), key=os.urandom(16).hex().encode()
    )
    env = dict(os.environ, MPLBACKEND="module://matplotlib_inline.backend_inline", COUNTERSIGN_KERNEL="1")
    # The kernel's own arguments would be taken for the program's, by argparse for one.
    options = ["--HistoryManager.enabled=False", "--IPKernelApp.exec_lines=del __import__('sys').argv[1:]"]
    kernel = subprocess.Popen(
        [sys.executable, "-m", "ipykernel_launcher", "-f", CONNECTION, *options],
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    os.symlink(str(kernel.pid), PID)


def check_kernel() -> None:
    try:
        with open(f"/proc/{os.readlink(PID)}/stat") as stat:
            if stat.read().rpartition(")")[2].split()[0] != "Z":
                return
    except OSError:
        pass
    sys.exit("The kernel died.")


def show(kind: str, content: dict[str, Any]) -> None:
    if kind == "stream":
        (sys.stderr if content["name"] == "stderr" else sys.stdout).write(content["text"])
    elif kind == "error":
        print(COLOUR.sub("", "\n".join(content["traceback"])), file=sys.stderr)
    elif kind in ("execute_result", "display_data"):
        displays.show_bundle(content["data"] | {"text/plain": COLOUR.sub("", content["data"].get("text/plain", ""))})


def connect() -> Any:
    client = BlockingKernelClient(connection_file=CONNECTION)
    client.load_connection_file()
    client.start_channels(stdin=False, hb=False, control=False)
    # Output published before the subscription takes hold would be lost, so ask until some arrives.
    while True:
        client.kernel_info()
        try:
            client.get_iopub_msg(timeout=0.05)
            return client
        except queue.Empty:
            check_kernel()


def messages(receive: Callable[..., dict[str, Any]], request: str) -> Iterator[tuple[str, dict[str, Any]]]:
    while True:
        try:
            message = receive(timeout=0.2)
        except queue.Empty:
            check_kernel()
            continue
        if message["parent_header"].get("msg_id") == request:
            yield message["msg_type"], message["content"]


def exit_code(reply: dict[str, Any]) -> int:
    if reply["status"] == "ok":
        return 0
    if reply.get("ename") == "SystemExit" and re.fullmatch(r"\d{0,3}|None", reply["evalue"]):
        return int(reply["evalue"]) % 256 if reply["evalue"].isdigit() else 0
    return 1


def main() -> int:
    client = None
    if not os.path.islink(PID):
        start_kernel()
        client = connect()
    # A process that was started ahead waits here. A kernel that has run other blocks is suspended until then.
    with open(sys.argv[1], encoding="utf-8") as file:
        code = file.read()
    client = client or connect()
    request = client.execute(code, allow_stdin=False, stop_on_error=False)
    for kind, content in messages(client.get_iopub_msg, request):
        if kind == "status" and content["execution_state"] == "idle":
            break
        show(kind, content)
    # Only the reply knows of every failure: a bad magic, for one, publishes no error.
    _, reply = next(messages(client.get_shell_msg, request))
    for extra in reply.get("payload", []):
        if extra["source"] == "page":
            show("display_data", extra)
        elif extra["source"] == "ask_exit":
            os.unlink(PID)  # the guest then ends the kernel with this block, and not the next one
    return exit_code(reply)


os._exit(main())
