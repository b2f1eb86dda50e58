"""A session's record of one block: its code, its result, and its claim, which says whether it may run."""

import base64
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import time
from datetime import UTC, datetime

from . import Failure, Json, workspace
from .capture import Capture

MAX_DISPLAYS = 20
MAX_DISPLAY_BYTES = 3 << 20


def now() -> str:
    return datetime.now(UTC).isoformat()


class Block:
    def __init__(self, request: Json) -> None:
        self.request = request
        self.root: str = request["workspace"]
        self.folder = f"{request['state']}/blocks/{request['block']}"
        # In the workspace, so that an upload can make it while a cell occupies the kernel.
        self.stop_file = f"{self.root}/{workspace.STAGING}stop-{request['block']}"
        self.code = base64.b64decode(request.get("code", ""))
        self.support = f"{request['state']}/support"
        # The latest block's two streams.
        self.output = f"{request['state']}/output"
        # Where an unnamed block's file is while it runs, if that is in the workspace.
        self.temporary_script = f"{self.root}/countersign_block_{hashlib.sha256(self.code).hexdigest()[:12]}.py"
        os.makedirs(self.folder, exist_ok=True)

    def claim(self, purpose: str) -> bool:
        """Records permanently whether the block is to "run" or "never" run. Only the first caller succeeds."""
        try:
            os.symlink(purpose, f"{self.folder}/claim")
        except FileExistsError:
            return False
        return True

    def lock(self) -> int | None:
        """Takes the lock that is held for as long as a result may still come."""
        fd = os.open(f"{self.folder}/lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return None
        return fd

    def begin(self) -> int | None:
        """Claims the block in order to run it, and returns its lock."""
        lock = self.lock()
        if lock is not None and not self.claim("run"):
            os.close(lock)
            return None
        return lock

    def capture(self) -> Capture:
        shutil.rmtree(self.output, ignore_errors=True)
        os.makedirs(self.output, exist_ok=True)
        return Capture(self.output, self.request.get("max_output", 0))

    def stage_output(self) -> int:
        """Copies a piece of one stream to where the host can fetch it, and returns its size."""
        with open(os.path.join(self.root, self.request["staged"]), "xb") as copy:
            with (
                contextlib.suppress(Failure, OSError),
                workspace.reading(self.output, str(self.request["stream"])) as file,
            ):
                file.seek(self.request["skip"])
                copy.write(file.read(self.request["max_output"]))
            return copy.tell()

    def write_support(self) -> None:
        shutil.rmtree(self.support, ignore_errors=True)
        os.mkdir(self.support)
        for name in ("sitecustomize.py", "countersign_display.py"):
            shutil.copy(os.path.join(os.path.dirname(__file__), name), self.support)
        for name, contents in self.request.get("support", {}).items():
            with open(f"{self.support}/{name}", "w") as file:
                file.write(contents)

    def displays(self) -> Json:
        """Returns what the block showed, within the host's limits."""
        folder, shown, room = f"{self.support}/displays", [], MAX_DISPLAY_BYTES
        names = os.listdir(folder) if os.path.isdir(folder) else []
        for name in sorted(names, key=lambda name: (len(name.partition(".")[0]), name))[:MAX_DISPLAYS]:
            with contextlib.suppress(Failure, OSError), workspace.reading(folder, name) as file:
                if len(data := file.read(room + 1)) <= room:
                    shown.append({"name": name, "data": base64.b64encode(data).decode()})
                    room -= len(data)
        return {"displays": shown, "displays_dropped": len(names) - len(shown)}

    def write_code(self) -> str:
        self.write_support()
        name: str = self.request.get("filename", "")
        if not name:
            path = self.temporary_script if self.request.get("in_workspace") else f"{self.support}/block.py"
            if self.request["notebook"]:  # a later cell's traceback may name this one's file
                path = f"{self.folder}/block.py"
            with open(path, "wb") as file:
                file.write(self.code)
            return path
        staged = f"{workspace.STAGING}code-{self.request['block']}"
        try:
            with open(f"{self.root}/{staged}", "xb") as file:
                file.write(self.code)
            workspace.place(self.root, staged, name, len(self.code))
        finally:
            with contextlib.suppress(OSError):
                os.remove(f"{self.root}/{staged}")
        return f"{self.root}/{name}"

    def store(self, reply: Json) -> None:
        with open(f"{self.folder}/result.new", "w") as file:
            json.dump(reply, file)
        os.rename(f"{self.folder}/result.new", f"{self.folder}/result")

    def store_setup_failure(self, error: Exception) -> None:
        """Stores a setup failure as exit code 126, like a shell. An earlier block may have caused it."""
        capture = Capture()
        capture.write(1, f"The block could not be set up: {error}\n".encode(errors="replace"))
        times = {"started_at": now(), "finished_at": now()}
        self.store({"outcome": {"end": "exited", "exit_code": 126, "output": capture.output(), **times}})

    def will_never_run(self) -> bool:
        """Reports whether the block will never run, first claiming it as "never" if it is unclaimed."""
        self.claim("never")
        return os.readlink(f"{self.folder}/claim") == "never"

    def wait(self, seconds: float) -> Json:
        """Returns the stored reply, or an empty one while the block runs."""
        if self.will_never_run():
            return {"failure": "not_started"}
        deadline = time.monotonic() + seconds
        while (lock := self.lock()) is None:
            if time.monotonic() > deadline:
                return {}
            time.sleep(0.01)
        os.close(lock)
        try:
            with open(f"{self.folder}/result") as file:
                return dict(json.load(file))
        except (OSError, ValueError) as error:
            raise Failure("result_lost") from error
