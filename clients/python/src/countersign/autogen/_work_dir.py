"""Keeps a local folder and a session's workspace in step, as a shared folder would be."""

import logging
import os
import stat
import uuid
from collections.abc import Iterable
from pathlib import Path

from .. import _folders
from .._async import AsyncClient
from .._types import Error, File

log = logging.getLogger("countersign")

Stamp = tuple[int, int]


def stamp(path: Path) -> Stamp:
    """Return what changes when a file is written to. A folder's never does."""
    status = path.lstat()
    return (0, 0) if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_ctime_ns)


def write_inside(folder: Path, name: str, data: bytes) -> Path:
    """Write a file under a folder, and through no link."""
    path = folder / name
    if path.parent.resolve() != Path(os.path.normpath(folder.resolve() / name)).parent:
        raise Error(f"cannot write {name!r}: it is behind a link")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".countersign-{uuid.uuid4().hex}")
    partial.write_bytes(data)
    return partial.replace(path)


class WorkDir:
    """Copies files between a folder and a session.

    `named` lists the only files to copy in. With None that is all of them, if the token is an uploader's.
    """

    def __init__(self, folder: Path, mover: AsyncClient, named: list[str] | None) -> None:
        self.folder, self._mover, self._named = folder, mover, named
        self._may_copy_all: bool | None = None
        # What the session has, and what it should be given again if it is replaced.
        self._sent: dict[str, Stamp] = {}
        self._brought_back: set[str] = set()
        # The executor's own files, and those that it has warned about.
        self._ignored: set[str] = set()

    def keep_out(self, name: str) -> None:
        """Never copy a file in, since the session has no use for it."""
        self._ignored.add(name)

    def note_same(self, name: str) -> None:
        """Note that the session has a file as it is here."""
        self._sent[name] = stamp(self.folder / name)
        self._brought_back.add(name)

    async def fill(self, session: str, *, with_produced: bool = False) -> bool:
        """Give a new sandbox its files, and report whether there were any."""
        self._sent = {}
        if not with_produced:
            self._brought_back = set()
        for name in self._named or ():
            await self._mover.upload(session, self.folder / name, name)
            self._sent[name] = stamp(self.folder / name)
        produced = [
            name for name in sorted(self._brought_back - self._sent.keys()) if os.path.lexists(self.folder / name)
        ]
        if produced and {"uploader", "operator"} & set(await self._mover._roles()):
            await self._send(session, produced)
        await self.send_changes(session)
        return bool(self._sent)

    async def send_changes(self, session: str) -> None:
        """Copy in what is new or changed in the folder, or say once why that is not done."""
        if self._named is not None or not (changed := list(self._changes())):
            return
        if self._may_copy_all is None:
            self._may_copy_all = "uploader" in await self._mover._roles()
        if not self._may_copy_all:
            self._ignored.update(changed)
            log.warning(
                "Code will not find the files in %s, such as %r. They are copied in only with a token that has the "
                "role uploader: have the operator run `countersign token add NAME --role orchestrator --role uploader`"
                ", and put that token in COUNTERSIGN_TOKEN.",
                self.folder,
                changed[0],
            )
        elif self._mover._client._transport.data().resolve().is_relative_to(self.folder.resolve()):
            raise Error(f"{self.folder} holds Countersign's data directory, with its tokens: use another work_dir")
        else:
            await self._send(session, changed)

    async def _send(self, session: str, names: list[str]) -> None:
        stamps = {name: stamp(self.folder / name) for name in names}
        await self._mover._upload_many(session, self.folder, names)
        self._sent.update(stamps)

    def _changes(self) -> Iterable[str]:
        for name in _folders.walk(self.folder):
            if name in self._ignored or self._sent.get(name) == stamp(self.folder / name):
                continue
            if _folders.can_be_copied(self.folder, name):
                yield name
            else:
                self._ignored.add(name)

    def _edited(self, name: str) -> bool:
        """Report whether a file was changed here since it was last copied in or out."""
        path = self.folder / name
        return name in self._sent and os.path.lexists(path) and self._sent[name] != stamp(path)

    def remove(self, files: Iterable[File]) -> None:
        """Delete what blocks deleted, if it is here just as it was copied in or out."""
        for name in (file.name for file in files if file.name in self._sent):
            path = self.folder / name
            if self._edited(name) or path.parent.resolve() != (self.folder.resolve() / name).parent:
                log.warning("%s stays, though a block deleted it: it has changed here since it was copied", path)
            elif self._named is None or name not in self._named:  # those are given again at each restart
                try:
                    path.unlink(missing_ok=True)
                except OSError as error:
                    log.warning("%s stays, though a block deleted it: %s", path, error)
                    continue
                del self._sent[name]
                self._brought_back.discard(name)

    async def bring_back(self, session: str, files: Iterable[File], *, expected: bool) -> None:
        """Download what blocks produced. The code has run, so a failure here must not cost the model its result."""
        for file in files:
            try:
                await self._mover.download(session, file.name, self.folder, force=not self._edited(file.name))
                for name in (file.name, *(parent.as_posix() for parent in list(Path(file.name).parents)[:-1])):
                    self.note_same(name)
            except (Error, OSError) as error:
                status = error.status if isinstance(error, Error) else None
                if status in (401, 403):
                    level = logging.WARNING if expected else logging.DEBUG
                    log.log(level, "produced files stay in the sandbox, for want of the role uploader: %s", error)
                    return
                if status != 404:  # which means that a later block removed it
                    log.warning("%r was not brought back to %s: %s", file.name, self.folder, error)
