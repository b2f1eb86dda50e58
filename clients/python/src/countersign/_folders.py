"""Moves a folder as one tar archive, with its empty folders and the links that stay inside it."""

import filecmp
import logging
import os
import posixpath
import shutil
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import IO

from ._credentials import looks_like_credential
from ._types import Error

log = logging.getLogger("countersign")


def stays_inside(name: str, target: str) -> bool:
    """Report whether a link cannot lead out of its folder, even through another link."""
    inside = not posixpath.normpath(posixpath.join(posixpath.dirname(name), target)).startswith(("/", ".."))
    return inside and posixpath.normpath(target).count("..") == target.count("..")


def walk(folder: Path) -> Iterable[str]:
    """Name everything under a folder, without following links."""

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail):
        yield from (Path(parent, last).relative_to(folder).as_posix() for last in sorted(folders + files))


def can_be_copied(folder: Path, name: str) -> bool:
    """Report whether something is uploaded with its folder, and warn if not."""
    path = folder / name
    if looks_like_credential(path):
        log.warning("%s is not copied in: it looks like a credential; to copy it, name it among the uploads", path)
    elif stays_inside(name, os.readlink(path)) if path.is_symlink() else path.is_file() or path.is_dir():
        return True
    else:
        log.warning("%s is not copied in: it is a special file, or a link that could lead out", path)
    return False


def unpack(source: IO[bytes], folder: Path, force: bool) -> None:
    """Put an archive's contents under a folder. If anything there is in the way, change nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=source) as archive, tempfile.TemporaryDirectory("", ".countersign-", folder) as staging:
        members = []
        staged: dict[str, Path] = {}
        for member in archive:
            name, target = member.name, folder / member.name
            if any(part in ("", "..") or PurePath(part).name != part for part in name.split("/")):
                raise Error(f"{name!r} is not a name inside the folder")
            if any((folder / parent).is_symlink() for parent in [*PurePath(name).parents][:-1]):
                raise Error(f"cannot download {name!r}: it is behind a link")
            if member.issym() and not stays_inside(name, member.linkname):
                log.warning("%r is left out: it is a link that could lead out", name)
                continue
            members.append(member)
            if not member.isdir():
                staged[name] = stage(archive, member, Path(staging, str(len(members))))
            if not os.path.lexists(target) or member.isdir() and target.is_dir() and not target.is_symlink():
                continue
            if member.isdir() or target.is_dir() and not target.is_symlink():
                raise Error(f"{target} is in the way of the download: use another folder")
            if same(staged[name], target):
                del staged[name]  # so it stays as private as it was
            elif not force:
                raise Error(f"{target} differs from the download: use another folder, or force=True to replace it")
        # Links come last, so that nothing is written through one.
        for member in sorted(members, key=tarfile.TarInfo.issym):
            (folder / member.name if member.isdir() else (folder / member.name).parent).mkdir(exist_ok=True)
            if member.name in staged:
                staged[member.name].replace(folder / member.name)


def stage(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> Path:
    if member.issym():
        path.symlink_to(member.linkname)
        return path
    contents = archive.extractfile(member)
    if contents is None:
        raise Error(f"{member.name!r} is not a plain file")
    path.touch(0o777 if member.mode & 0o100 else 0o666)
    with path.open("wb") as file:
        shutil.copyfileobj(contents, file)
    os.utime(path, (member.mtime, member.mtime))
    return path


def same(a: Path, b: Path) -> bool:
    if a.is_symlink() or b.is_symlink():
        return a.is_symlink() and b.is_symlink() and os.readlink(a) == os.readlink(b)
    return filecmp.cmp(a, b, shallow=False)
