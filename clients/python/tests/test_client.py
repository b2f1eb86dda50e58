import asyncio
import hashlib
import os
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from support import Case, countersign, until


class Sync(Case):
    def test_a_reply_runs_after_approval(self):
        reply = "```sh\necho Ж雪 > f\n```\n```\nuntagged\n```\n```python\nprint(open('f').read(), end=''); exit(3)\n```"
        submission = self.client.submit(markdown=reply, origin="a test")
        self.assertEqual([b.status for b in submission.blocks], ["pending", "pending"])
        self.assertEqual(len(submission.left_out), 1)
        self.assertTrue(submission.approve_url.startswith(self.server.address + "/console"))
        self.assertFalse(self.client.wait(submission.blocks[0].id, within=0.1).finished)
        for block in submission.blocks:
            self.server.approve(block.id)
        first, second = (self.client.wait(b.id) for b in submission.blocks)
        self.assertEqual((first.status, first.exit_code, first.files[0].name), ("succeeded", 0, "f"))
        self.assertEqual((second.status, second.exit_code, second.output), ("failed", 3, "Ж雪\n"))
        self.assertEqual(second.json["origin"], "a test")

    def test_a_denial_is_a_result(self):
        (block,) = self.client.submit([("sh", "true")]).blocks
        self.server.deny(block.id, "not today")
        block = self.client.wait(block.id)
        self.assertEqual((block.status, block.decision_reason, block.exit_code), ("denied", "not today", None))

    def test_a_key_gives_the_same_block(self):
        first, again = (self.client.submit([("sh", "true")], key="ключ 1").blocks[0] for _ in range(2))
        self.assertEqual(first.id, again.id)
        with self.assertRaises(countersign.Error) as caught:
            self.client.submit([("sh", "false")], key="ключ 1")
        self.assertEqual(caught.exception.status, 409)
        self.client.cancel(first.id)
        self.assertEqual(self.client.wait(first.id).status, "cancelled")
        self.assertEqual(self.client.cancel(first.id).status, "cancelled")

    def test_refusals(self):
        for status, call in [
            (400, lambda: self.client.submit([])),
            (401, lambda: countersign.Client(token="wrong").profiles()),
            (404, lambda: self.client.get("missing")),
            (413, lambda: self.client.submit(markdown="x" * (40 << 20))),
        ]:
            with self.subTest(status), self.assertRaises(countersign.Error) as caught:
                call()
            self.assertEqual(caught.exception.status, status, caught.exception)

    def test_sessions_and_files(self):
        operator = countersign.Client(self.server.address, token=self.server.token("operator"))
        contents, source, name = os.urandom(8 << 20), self.folder / "source", "in/a b#?%Ж.bin"
        source.write_bytes(contents)
        source.chmod(0o755)
        os.utime(source, ns=(0, 1_600_000_000_123_456_789))
        self.assertEqual(self.client.open_session("files").status, "open")
        self.addCleanup(self.client.close_session, "files")
        with self.assertRaises(countersign.Error) as caught:
            self.client.upload("files", source)
        self.assertEqual(caught.exception.status, 403)
        self.assertEqual(operator.upload("files", source, name).sha256, hashlib.sha256(contents).hexdigest())
        self.assertEqual(self.client.files("files"), [countersign.File(name, len(contents))])
        self.assertEqual(operator.download("files", name, self.folder / "out").read_bytes(), contents)
        back = (self.folder / "out" / name).stat()
        self.assertEqual((back.st_mtime_ns, back.st_mode & 0o100), (source.stat().st_mtime_ns, 0o100))
        self.assertEqual(self.client.restart_session("files").restarts, 1)
        self.assertEqual(self.client.files("files"), [])

    def test_folders(self):
        source, operator = self.folder / "project", countersign.Client(token=self.server.token("operator"))
        (source / "src/empty").mkdir(parents=True)
        (source / "src/run.sh").write_text("echo 1")
        (source / "src/run.sh").chmod(0o755)
        (source / ".env").write_text("KEY=1")
        (source / "latest").symlink_to("src/run.sh")
        self.client.open_session("folders")
        self.addCleanup(self.client.close_session, "folders")
        with self.assertLogs("countersign", "WARNING"):
            self.assertEqual(operator.upload("folders", source), countersign.File("project", 6))
        for name, copy in {".": self.folder / "all", "project/": self.folder / "one"}.items():
            operator.download("folders", name, copy)
            copy /= "project"
            self.assertEqual(sorted(path.name for path in copy.rglob("*")), ["empty", "latest", "run.sh", "src"])
            self.assertTrue((copy / "latest").is_symlink() and (copy / "src/run.sh").stat().st_mode & 0o100)
        (copy / "src/run.sh").write_text("mine")
        with self.assertRaisesRegex(countersign.Error, "differs"):
            operator.download("folders", "project", copy.parent)
        self.assertEqual((copy / "latest").read_text(), "mine")
        operator.download("folders", "project", copy.parent, force=True)
        self.assertEqual((copy / "latest").read_text(), "echo 1")

    def test_diff_and_undo(self):
        operator = countersign.Client(self.server.address, token=self.server.token("operator"))
        self.addCleanup(self.client.close_session, "undone")
        blocks = []
        for code in ("echo one > f", "echo two > f"):
            blocks.append(self.client.submit([("sh", code)], session="undone").blocks[0])
            self.server.approve(blocks[-1].id)
            self.client.wait(blocks[-1].id)
        self.assertIn(b"-one\n+two\n", operator.diff(blocks[1].id))
        undone = self.client.undo(blocks[1].id)
        self.assertEqual((undone.blocks, undone.files[0].change), ([blocks[1].id], "changed"))
        self.assertIn(b"+one\n", operator.patch("undone"))

    def test_a_wait_rides_out_a_crash(self):
        (block,) = self.client.submit([("sh", "echo back")]).blocks
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(self.client.wait, block.id, 90)
            self.server.crash()
            try:
                with self.assertRaisesRegex(countersign.Error, "no server is running"):
                    countersign.Client().profiles()  # and not a request to the port that it once had
            finally:
                self.server.start()
            self.server.approve(block.id)
            self.assertEqual(waiting.result().output, "back\n")


class Async(Case, unittest.IsolatedAsyncioTestCase):
    async def test_a_cancelled_wait_ends_and_leaves_the_block(self):
        client = countersign.AsyncClient()
        (block,) = (await client.submit([("python", "print(1)")])).blocks
        with self.assertRaises(asyncio.TimeoutError):
            await asyncio.wait_for(client.wait(block.id), 0.2)
        until(lambda: all(t.name != "countersign" for t in threading.enumerate()), "the call's thread to end")
        self.assertEqual((await client.get(block.id)).status, "pending")
        self.server.approve(block.id)
        self.assertEqual((await client.wait(block.id)).output, "1\n")

    async def test_errors_are_raised(self):
        with self.assertRaises(countersign.Error):
            await countersign.AsyncClient().get("missing")

    def test_it_has_the_methods_of_the_client(self):
        def public(kind):
            return {name for name in vars(kind) if not name.startswith("_")}

        self.assertEqual(public(countersign.AsyncClient), public(countersign.Client))
