import contextlib
import copy
import filecmp
import json
import os
import tarfile
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import Any, TypeVar
from urllib.parse import quote

from . import _folders
from ._attributes import apply_headers, as_query
from ._transport import Interrupt, StrPath, Transport, Unreachable
from ._types import Block, Error, File, Profile, Report, Session, Submission, Undo, decode, decode_block

T = TypeVar("T")

POLL = 30  # seconds for which the server holds one request for a block's result
TIMEOUT = 90  # seconds of silence after which a request is taken for lost


class NoFolder(Error):
    """A session has no folder of that name."""


class Client:
    """A client of one Countersign server. It keeps no connection open, and threads may share it.

    `address`, `token`, `ca` and `data` default to COUNTERSIGN_ADDRESS, COUNTERSIGN_TOKEN, COUNTERSIGN_CA and
    COUNTERSIGN_DATA, and then to the server and the orchestrator's token of the data directory.

    A server that was never reached is an error at once. One that goes away is waited for, up to `patience` seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        ca: StrPath | None = None,
        data: StrPath | None = None,
        patience: float = 300,
    ) -> None:
        self._transport = Transport(address, token, ca, data)
        self._patience = patience
        self._interrupt = Interrupt()

    def run(
        self,
        code: str,
        language: str = "python",
        *,
        session: str = "",
        profile: str = "",
        timeout: float | None = None,
        origin: str = "",
        key: str | None = None,
    ) -> Block:
        """Submit one block and wait until it has finished, however long its approval takes."""
        submission = self.submit(
            [(language, code)], session=session, profile=profile, timeout=timeout, origin=origin, key=key
        )
        return self.wait(submission.blocks[0].id)

    def submit(
        self,
        blocks: Iterable[tuple[str, str]] = (),
        *,
        markdown: str | None = None,
        session: str = "",
        profile: str = "",
        timeout: float | None = None,
        origin: str = "",
        key: str | None = None,
    ) -> Submission:
        """Submit (language, code) pairs, or the fences of a `markdown` reply, and return once each awaits a person.

        `timeout` limits each block's run, in seconds. The same `key` and content give the same blocks again.
        """
        if isinstance(blocks, str):
            raise TypeError("submit takes (language, code) pairs: give a whole reply as markdown=")
        given = {
            "blocks": [{"language": language, "code": code} for language, code in blocks],
            "markdown": markdown,
            "session": session,
            "profile": profile,
            "timeout_seconds": timeout,
            "origin": origin,
        }
        headers = {"Idempotency-Key": quote(key, safe=KEY_CHARACTERS) if key else uuid.uuid4().hex}
        answer = self._call("POST", "/v1/blocks", {k: v for k, v in given.items() if v}, headers)
        return Submission(
            [decode_block(b) for b in answer["blocks"]], answer.get("left_out") or [], answer["approve_url"]
        )

    def get(self, block_id: str) -> Block:
        """Return a block as it stands."""
        return decode_block(self._call("GET", block_path(block_id)))

    def wait(self, block_id: str, within: float | None = None) -> Block:
        """Return a block once it has finished, or as it stands after `within` seconds."""
        deadline = time.monotonic() + (float("inf") if within is None else within)

        def poll() -> Block:
            hold = round(max(0, min(POLL, deadline - time.monotonic())))
            return decode_block(self._once("GET", f"{block_path(block_id)}?wait={hold}"))

        while True:
            block = self._retry(poll, deadline=deadline)
            left = deadline - time.monotonic()
            if block.finished or left <= 0:
                return block
            if left < 1:  # the server is asked for whole seconds
                self._interrupt.event.wait(left)

    def report(self, block_id: str, budget: int | None = None) -> Report:
        """Word a block for a model, with at most `budget` bytes of its output. The default is 8 KiB."""
        query = f"?budget={min(max(budget, 100), 1 << 20)}" if budget else ""
        return decode(Report, self._call("GET", f"{block_path(block_id)}/report{query}"))

    def output(self, block_id: str, stream: str = "stdout") -> bytes:
        """Return exactly the bytes of a finished block's "stdout" or "stderr", or fail if they are not kept whole.

        A block's own `stdout` and `stderr` are text, and have only the two ends of a long stream.
        """
        received = bytearray()

        def attempt() -> None:
            path = f"{block_path(block_id)}/output?stream={segment(stream)}&from={len(received)}"
            for piece in self._transport.request("GET", path, {}, None, TIMEOUT, self._interrupt):
                received.extend(piece)

        self._retry(attempt)
        return bytes(received)

    def display(self, block_id: str, name: str) -> bytes:
        """Return a figure that a block showed, by its name in the block's `displays`."""
        return self._bytes(f"{block_path(block_id)}/displays/{segment(name)}")

    def cancel(self, block_id: str) -> Block:
        """Withdraw a block that waits, or stop one that runs. A finished block stays as it is."""
        return decode_block(self._call("POST", block_path(block_id) + "/cancel"))

    def undo(self, block_id: str, *, dry_run: bool = False) -> Undo:
        """Return a session's files to just before one of its blocks, which also takes back the blocks after it."""
        path = f"{block_path(block_id)}/undo?dry_run={str(dry_run).lower()}"
        answer = self._retry(lambda: self._once("POST", path, timeout=None), repeatable=False)
        blocks = [step["block"] for step in answer.get("undone", ()) if "block" in step]
        return Undo(blocks, [decode(File, f) for f in answer.get("files", ())], answer.get("note", ""), answer)

    def diff(self, block_id: str) -> bytes:
        """Return a unified diff of what a block changed in its session's workspace. It needs the right to download."""
        return self._bytes(block_path(block_id) + "/diff")

    def patch(self, session: str, folder: str = ".") -> bytes:
        """Return all that has changed in a session's folder since the uploads, as a patch that `git apply` takes."""
        return self._bytes(f"{session_path(session)}/diff?path={quote(folder, safe='')}")

    def profiles(self) -> list[Profile]:
        """Describe the sandboxes on offer."""
        return [decode(Profile, p) for p in self._call("GET", "/v1/profiles")["profiles"]]

    def profile(self, name: str = "") -> Profile:
        """Describe one sandbox. Its `prompt` tells a model the rules."""
        name = name or "default"
        for profile in self._call("GET", f"/v1/profiles?name={segment(name)}")["profiles"]:
            if profile["name"] == name:
                return decode(Profile, profile)
        raise Error(f"there is no profile called {name!r}: see `countersign profiles`", 404)

    def open_session(self, name: str, profile: str = "") -> Session:
        """Open a session that is new or closed."""
        return decode(Session, self._call("PUT", session_path(name), {"profile": profile}))

    def get_session(self, name: str) -> Session:
        """Return a session as it stands."""
        return decode(Session, self._call("GET", session_path(name)))

    def restart_session(self, name: str) -> Session:
        """Give a session an empty sandbox, after any running block."""
        path = session_path(name) + "/restart"
        return decode(Session, self._retry(lambda: self._once("POST", path, timeout=None), repeatable=False))

    def close_session(self, name: str) -> Session:
        """Remove a session's sandbox, after any running block."""
        return decode(Session, self._retry(lambda: self._once("DELETE", session_path(name), timeout=None)))

    def files(self, session: str) -> list[File]:
        """List the plain files in a session's workspace."""
        return [decode(File, f) for f in self._call("GET", session_path(session) + "/files")["files"] or ()]

    def upload(self, session: str, source: StrPath, name: str | None = None) -> File:
        """Stream a local file or folder into a session, as `name` or under its own, with times and executable bits.

        An uploader's token can. A folder's files that look like credentials are left out, with a warning.
        """
        if (folder := Path(source)).is_dir():
            if self._transport.data().resolve().is_relative_to(folder.resolve()):
                raise Error(f"{folder} holds Countersign's data directory, with its tokens: upload another folder")
            names = [found for found in _folders.walk(folder) if _folders.can_be_copied(folder, found)]
            name = name or folder.resolve().name
            return File(name, self._upload_many(session, folder, names, name))
        path = file_path(session, name or Path(source).name)

        def attempt() -> File:
            with open(source, "rb") as file:
                status = os.fstat(file.fileno())
                headers = {"Content-Length": str(status.st_size)}
                answer = self._transport.request("PUT", path + as_query(status), headers, file, None, self._interrupt)
                return decode(File, parse(answer))

        return self._retry(attempt, passing=())

    def download(self, session: str, name: str, folder: StrPath = ".", *, force: bool = False) -> Path:
        """Stream a session's file or folder to the same name under `folder`. The name "." is everything.

        Return its path. A local file that differs is an error, unless `force` is set.
        Neither the name nor a link leads out of `folder`, and a transfer that breaks leaves any older file whole.
        """
        name = name.removesuffix("/")
        if name == ".":
            return self._download_folder(session, name, Path(folder), force)
        path, target = file_path(session, name), Path(folder)
        for part in name.split("/")[:-1]:
            target /= part
            if target.is_symlink():
                raise Error(f"cannot download {name!r}: {target} is a link")
        target = Path(folder, name)
        Path(folder).mkdir(parents=True, exist_ok=True)
        partial = Path(folder, f".countersign-{uuid.uuid4().hex}")

        def attempt() -> None:
            answered: dict[str, str] = {}
            with partial.open("wb") as file:
                file.writelines(self._transport.request("GET", path, {}, None, TIMEOUT, self._interrupt, answered))
            apply_headers(partial, answered)

        try:
            try:
                self._retry(attempt, passing=())
            except Error as error:
                if error.status in (400, 404) and not target.is_symlink():
                    with contextlib.suppress(NoFolder):
                        return self._download_folder(session, name, target, force)
                raise
            if os.path.lexists(target) and not force:
                if target.is_symlink() or not filecmp.cmp(partial, target, shallow=False):
                    raise Error(f"{target} differs from the download: use another folder, or force=True to replace it")
                # It stays as private as it was.
                mode = target.stat().st_mode
                partial.chmod(mode | partial.stat().st_mode & (mode & 0o444) >> 2)
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        return target

    def _download_folder(self, session: str, name: str, target: Path, force: bool) -> Path:
        path = f"{session_path(session)}/archive?path={quote(name, safe='')}"
        with tempfile.TemporaryFile() as file:

            def attempt() -> None:
                file.seek(0)
                file.truncate()
                file.writelines(self._transport.request("GET", path, {}, None, TIMEOUT, self._interrupt))

            try:
                self._retry(attempt, passing=())
            except Error as error:
                raise NoFolder(str(error), error.status) if error.status in (400, 404) else error from None
            file.seek(0)
            _folders.unpack(file, target, force)
        return target

    def _roles(self) -> list[str]:
        return list(self._call("GET", "/v1/me")["roles"])

    def _upload_many(self, session: str, folder: Path, names: list[str], into: str = ".") -> int:
        """Upload the files, folders and links with those names under `folder`, as one stream. Return their size."""
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name in names:
                    archive.dereference = not (folder / name).is_symlink()  # so that no file becomes a hard link
                    archive.add(folder / name, name, recursive=False)
                size = sum(member.size for member in archive.getmembers())
            path = f"{session_path(session)}/archive?path={quote(into, safe='')}&size={size}&entries={len(names)}"
            headers = {"Content-Length": str(file.tell())}

            def attempt() -> None:
                file.seek(0)
                parse(self._transport.request("PUT", path, headers, file, None, self._interrupt))

            self._retry(attempt, passing=())
        return size

    def _interruptible(self, interrupt: Interrupt) -> "Client":
        client = copy.copy(self)
        client._interrupt = interrupt
        return client

    def _call(self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Any:
        return self._retry(lambda: self._once(method, path, body, headers))

    def _bytes(self, path: str) -> bytes:
        return self._retry(lambda: b"".join(self._transport.request("GET", path, {}, None, TIMEOUT, self._interrupt)))

    def _once(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: dict[str, str] | None = None,
        timeout: float | None = TIMEOUT,
    ) -> Any:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        return parse(self._transport.request(method, path, headers, data, timeout, self._interrupt))

    def _retry(
        self,
        attempt: Callable[[], T],
        *,
        passing: tuple[int, ...] = (502, 503, 504),
        repeatable: bool = True,
        deadline: float = float("inf"),
    ) -> T:
        """Repeat an attempt that had no answer, or one of the `passing` statuses."""
        pause = 0.05
        while True:
            try:
                return attempt()
            except Error as error:
                if isinstance(error, Unreachable):
                    again = self._transport.reached and (repeatable or not error.sent)
                else:
                    again = repeatable and error.status in passing
                now = time.monotonic()
                deadline = min(deadline, now + self._patience)
                if not again or now >= deadline or self._interrupt.event.wait(pause):
                    raise
            pause = min(pause * 2, 1)


# What a header can carry as it is. The rest of a key is percent-encoded.
KEY_CHARACTERS = "".join(chr(c) for c in range(0x21, 0x7F) if chr(c) != "%")


def parse(answer: Iterable[bytes]) -> Any:
    try:
        return json.loads(b"".join(answer))
    except ValueError:
        raise Error("the answer is not JSON: check that the address is a Countersign server's") from None


def segment(name: str) -> str:
    if name in ("", ".", ".."):
        raise Error(f"{name!r} is not a name")
    return quote(name, safe="")


def block_path(block_id: str) -> str:
    return "/v1/blocks/" + segment(block_id)


def session_path(name: str) -> str:
    return "/v1/sessions/" + segment(name)


def file_path(session: str, name: str) -> str:
    parts = name.split("/")
    for part in parts:
        # On Windows, one part could hold a drive or more folders.
        if part in ("", ".", "..") or "\0" in part or PurePath(part).name != part:
            raise Error(f"{name!r} is not a file's name within the workspace")
    return f"{session_path(session)}/files/{'/'.join(map(segment, parts))}"
