"""What a real server would not do to the client, from a scripted one."""

import http.server
import tempfile
import threading
import unittest
from pathlib import Path

from support import countersign


def answer(status, body=b"", header=""):
    return f"HTTP/1.1 {status} X\r\n{header}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Guards(unittest.TestCase):
    def setUp(self):
        self.answers, self.requests = answers, requests = [], []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                requests.append(self.headers)
                self.wfile.write(answers.pop(0))

            do_POST = do_GET

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.address = f"127.0.0.1:{server.server_port}"
        self.client = countersign.Client(self.address, token="secret", patience=5)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_addresses(self):  # making a client connects to nothing
        for address in ("localhost:1", "http://[::1]:1/", "https://example.invalid"):
            countersign.Client(address)
        for address in ("example.invalid:1", "http://127.0.0.1.example.invalid", "ftp://localhost", "https://u:p@h"):
            with self.subTest(address), self.assertRaises(countersign.Error):
                countersign.Client(address)

    def test_a_token_is_not_shown(self):
        with self.assertRaises(countersign.Error) as caught:
            countersign.Client(self.address, token="secret\nmore")
        self.assertNotIn("secret", repr(caught.exception) + repr(self.client) + repr(vars(self.client)))

    def test_a_redirect_is_not_followed(self):
        self.answers.append(answer(307, header=f"Location: http://{self.address}/elsewhere\r\n"))
        with self.assertRaisesRegex(countersign.Error, "307"):
            self.client.profiles()
        self.assertEqual(len(self.requests), 1)

    def test_a_submission_is_repeated_with_one_key(self):
        self.answers += [b"", answer(503), answer(200, b'{"blocks": [], "approve_url": ""}')]
        self.client.submit([("sh", "true")])
        keys = [request["Idempotency-Key"] for request in self.requests]
        self.assertTrue(keys[0])
        self.assertEqual(keys, [keys[0]] * 3)

    def test_a_restart_is_not_repeated(self):
        self.answers.append(b"")
        with self.assertRaises(countersign.Error):
            self.client.restart_session("s")
        self.assertEqual(len(self.requests), 1)

    def test_a_broken_download_leaves_the_older_file(self):
        (self.folder / "f").write_text("older")
        self.answers.append(answer(200, b"newer")[:-1])
        with self.assertRaisesRegex(countersign.Error, "cut short"):
            countersign.Client(self.address, token="secret", patience=0).download("s", "f", self.folder)
        self.assertEqual([f.read_text() for f in self.folder.iterdir()], ["older"])

    def test_a_download_replaces_no_file_that_differs(self):
        local = self.folder / "f"
        local.write_text("mine")
        local.chmod(0o600)
        self.answers += [answer(200, b"ours"), answer(200, b"mine"), answer(200, b"ours")]
        with self.assertRaisesRegex(countersign.Error, "differs.*force=True"):
            self.client.download("s", "f", self.folder)
        self.assertEqual([f.read_text() for f in self.folder.iterdir()], ["mine"])
        self.assertEqual(self.client.download("s", "f", self.folder).stat().st_mode & 0o777, 0o600)
        self.assertEqual(self.client.download("s", "f", self.folder, force=True).read_text(), "ours")

    def test_a_download_stays_in_its_folder(self):
        inside, outside = self.folder / "inside", self.folder / "outside"
        inside.mkdir()
        outside.mkdir()
        (inside / "link").symlink_to(outside)
        (inside / "f").symlink_to(outside / "f")
        for name in ("../outside/f", str(outside / "f"), "a/../../outside/f", "link/f", ""):
            with self.subTest(name), self.assertRaises(countersign.Error):
                self.client.download("s", name, inside)
        self.assertEqual(self.requests, [])
        self.answers.append(answer(200, b"new"))
        self.assertEqual(self.client.download("s", "f", inside, force=True).read_text(), "new")
        self.assertEqual(list(outside.iterdir()), [])
