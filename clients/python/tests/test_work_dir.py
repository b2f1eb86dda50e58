"""What is copied between a work_dir and a session, with a stand-in for the server."""

import json
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import test_autogen  # noqa: F401 (it puts a stand-in in AutoGen's place, if that is not installed)
from countersign.autogen._work_dir import WorkDir
from support import countersign

CASES = json.loads((Path(__file__).parents[3] / "internal/cli/testdata/credentials.json").read_text())


class Copying(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.mover = mock.AsyncMock(_client=countersign.Client("localhost:1", token="secret"))
        self.mover._roles.return_value = ["uploader"]

    async def test_credentials_are_copied_in_only_by_name(self):
        for name, text in (CASES["left_out"] | CASES["uploaded"]).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(text.encode())
        with self.assertLogs("countersign", "WARNING") as logs:
            await WorkDir(self.folder, self.mover, None).fill("s")
        sent = {name for name in self.mover._upload_many.call_args.args[2] if (self.folder / name).is_file()}
        self.assertEqual(sent, set(CASES["uploaded"]))
        self.assertEqual(len(logs.output), len(CASES["left_out"]))
        await WorkDir(self.folder, self.mover, [".env"]).fill("s")
        self.mover.upload.assert_called_once_with("s", self.folder / ".env", ".env")

    async def test_only_what_was_copied_and_is_unchanged_is_deleted(self):
        for name in ("edited", "untouched"):
            (self.folder / name).write_text("sent")
        files = WorkDir(self.folder, self.mover, None)
        await files.fill("s")
        for name in ("edited", "never sent"):
            (self.folder / name).write_text("by a person")
        with self.assertLogs("countersign", "WARNING"):
            files.remove(countersign.File(path.name, 1) for path in list(self.folder.iterdir()))
        self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["edited", "never sent"])

    async def test_a_file_edited_meanwhile_is_not_replaced(self):
        for name in ("edited", "untouched"):
            (self.folder / name).write_text("sent")
        files = WorkDir(self.folder, self.mover, None)
        await files.fill("s")
        (self.folder / "edited").write_text("by a person")
        await files.bring_back("s", [countersign.File("edited", 1), countersign.File("untouched", 1)], expected=True)
        forced = {call.args[1]: call.kwargs["force"] for call in self.mover.download.call_args_list}
        self.assertEqual(forced, {"edited": False, "untouched": True})
