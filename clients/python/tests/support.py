"""One real server for the whole run, and an overseer to decide on its blocks."""

import atexit
import functools
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE.parents[1]
sys.path.insert(0, str(PACKAGE / "src"))

import countersign  # noqa: E402

logging.getLogger("asyncio").setLevel(logging.ERROR)  # the overseer here blocks the loop, which it would report

for variable in ("ADDRESS", "TOKEN", "OPERATOR_TOKEN", "CA", "CONFIG"):
    os.environ.pop("COUNTERSIGN_" + variable, None)


def until(condition, what):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return value


class Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="countersign-"))
        self.data = self.folder / "data"
        os.environ["COUNTERSIGN_DATA"] = str(self.data)
        atexit.register(shutil.rmtree, self.folder)
        self.data.mkdir(mode=0o700)
        self.work = self.folder / "work"
        self.configure()
        self.start()
        atexit.register(self.stop)

    def configure(self, more=""):
        """Write the configuration, whose profile "bound" keeps its workspaces on the host."""
        profile = f'image = "{os.environ["COUNTERSIGN_IMAGE"]}"\nwork_dir = "{self.work}"\n{more}'
        (self.data / "helpers.py").write_text('def add(a: int, b: int) -> int:\n    """Adds."""\n    return a + b\n')
        notebook = f'image = "{os.environ["COUNTERSIGN_IMAGE"]}"\nnotebook = true\nhelpers = "helpers.py"'
        (self.data / "countersign.toml").write_text(f"[profiles.notebook]\n{notebook}\n[profiles.bound]\n{profile}")

    def start(self):
        command = ["countersign", "serve", "--listen", "127.0.0.1:0", "--temporal-listen", "127.0.0.1:0"]
        log = self.folder / "log"
        with log.open("ab") as file:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)

        def ready():
            assert self.process.poll() is None, log.read_text()
            try:
                return countersign.Client(patience=0)._roles()
            except countersign.Error:
                return False

        until(ready, "the server")

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def crash(self):
        self.process.kill()
        self.process.wait()

    @property
    def address(self):
        return json.loads((self.data / "server.json").read_text())["address"]

    def token(self, role):
        return (self.data / "tokens" / role).read_text().strip()

    def oversee(self, method, path, body=None):
        return countersign.Client(token=self.token("overseer"))._call(method, path, body)

    def approve(self, block_id):
        digest = self.oversee("GET", f"/v1/blocks/{block_id}")["digest"]
        self.oversee("POST", f"/v1/blocks/{block_id}/approve", {"digest": digest})

    def deny(self, block_id, reason):
        self.oversee("POST", f"/v1/blocks/{block_id}/deny", {"reason": reason})

    def pending(self):
        return {block["id"] for block in self.oversee("GET", "/v1/blocks?status=pending")["blocks"] or ()}


shared_server = functools.cache(Server)


def examples(page):
    found = re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.M | re.S)
    assert found, f"{page} has no examples"
    return found


class Case(unittest.TestCase):
    def setUp(self):
        self.server = shared_server()
        self.client = countersign.Client()
        self.folder = Path(tempfile.mkdtemp(dir=self.server.folder))

    def skip(self, why):
        """Skip this test, and have "make test" report it."""
        if path := os.environ.get("COUNTERSIGN_TEST_SKIPS"):
            with open(path, "a") as file:
                print(f"{self.id()}: {why}", file=file)
        self.skipTest(why)

    def run_approved(self, program, python=sys.executable, **env):
        """Run a program outside the checkout, approve what it submits, and return what it printed."""
        (self.folder / "program.py").write_text(program)
        decided = set()
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                [python, "program.py"], cwd=self.folder, env=os.environ | env, stdout=output, stderr=output
            )
            self.addCleanup(process.wait)
            self.addCleanup(process.kill)

            def finished():
                for block_id in self.server.pending() - decided:
                    decided.add(block_id)
                    if self.client.get(block_id).status == "pending":  # a listing may lag
                        self.server.approve(block_id)
                return process.poll() is not None

            until(finished, "the program")
            output.seek(0)
            printed = output.read()
        self.assertEqual(process.returncode, 0, printed)
        return printed
