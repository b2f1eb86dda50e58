"""Lists, reads and puts back all of a session's kept files: the workspace, and the user's own packages."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import tarfile
import urllib.parse
from collections.abc import Iterator

from . import Failure, Json, workspace

# Of the home folder, only this is the session's own. The rest belongs to the service.
KEPT_IN_HOME = ".local"
MAX_SIZE = 16 << 30


def folders(root: str) -> dict[str, str]:
    return {"workspace": root, f"home/{KEPT_IN_HOME}": os.path.expanduser(f"~/{KEPT_IN_HOME}")}


def locate(root: str, name: str) -> tuple[str, str]:
    """Splits a name into its kept folder's path, and the rest."""
    for prefix, folder in folders(root).items():
        if (name + "/").startswith(prefix + "/"):
            return folder, name[len(prefix) + 1 :]
    raise Failure("refused")


def quote(name: str) -> str:
    return urllib.parse.quote(os.fsencode(name))


def walk(path: str, name: str) -> Iterator[tuple[str, str, os.stat_result]]:
    for entry in os.scandir(path):
        if not entry.name.startswith(workspace.STAGING):
            yield entry.path, f"{name}/{entry.name}", entry.stat(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path, f"{name}/{entry.name}")


def file_hash(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.hexdigest()


def scan(root: str, state: str) -> list[Json]:
    """Lists everything. A file is hashed only if it has changed since the last scan."""
    known: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError), open(f"{state}/hashes") as file:
        known = json.load(file)
    found = [item for name, path in folders(root).items() if os.path.isdir(path) for item in walk(path, name)]
    if sum(info.st_size for _, _, info in found) > MAX_SIZE:
        raise Failure("no_space")
    entries, hashes = [], {}
    for path, name, info in found:
        entry: Json = {"name": quote(name), "mode": info.st_mode & 0o777, "modified": info.st_mtime_ns}
        if stat.S_ISREG(info.st_mode):
            key = f"{info.st_ino} {info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
            hashes[key] = known.get(key) or file_hash(path)
            entries.append({**entry, "kind": "file", "size": info.st_size, "sha256": hashes[key]})
        elif stat.S_ISDIR(info.st_mode):
            entries.append({**entry, "kind": "folder"})
        elif stat.S_ISLNK(info.st_mode):
            entries.append({"name": entry["name"], "kind": "link", "target": quote(os.readlink(path))})
    with open(f"{state}/hashes", "w") as file:
        json.dump(hashes, file)
    return entries


def pack(root: str, staged: str, names: list[str], skip: int, limit: int) -> int:
    """Stages one piece of the files' contents, taken one after another, and returns its size."""
    with open(os.path.join(root, staged), "xb") as piece:
        for name in names:
            with workspace.reading(*locate(root, os.fsdecode(urllib.parse.unquote_to_bytes(name)))) as source:
                source.seek(skip)
                skip = max(skip - os.fstat(source.fileno()).st_size, 0)
                while data := source.read(min(limit - piece.tell(), 1 << 20)):
                    piece.write(data)
        return piece.tell()


def receive(root: str, staged: str, archive: str) -> None:
    """Adds a staged piece to an archive."""
    with open(os.path.join(root, staged), "rb") as piece, open(archive, "ab") as whole:
        shutil.copyfileobj(piece, whole)
    os.remove(os.path.join(root, staged))


def place(folder: str, name: str, member: tarfile.TarInfo, archive: tarfile.TarFile, exact: bool) -> None:
    outer, last = os.path.split(name)
    path = os.path.normpath(os.path.join(os.path.realpath(folder), outer))
    if member.issym() and os.path.realpath(path) != path:
        raise Failure("refused")  # under another link, it could lead further than it seems to
    with workspace.parent(folder, os.path.join(outer, workspace.STAGING + "partial"), make=True) as (fd, partial):
        if member.isdir():
            with contextlib.suppress(FileExistsError):
                os.mkdir(last, dir_fd=fd)
            return
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial, dir_fd=fd)
        if contents := None if member.issym() else archive.extractfile(member):
            mode = 0o755 if member.mode & 0o100 else 0o644
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=fd), "wb") as file:
                shutil.copyfileobj(contents, file)
        else:
            os.symlink(member.linkname, partial, dir_fd=fd)
        os.rename(partial, last, src_dir_fd=fd, dst_dir_fd=fd)
    if member.isfile():
        set_mode_and_time(os.path.join(folder, name), member, exact)


def set_mode_and_time(path: str, member: tarfile.TarInfo, exact: bool) -> None:
    # The header's own text, since a float cannot hold nanoseconds.
    seconds, _, fraction = member.pax_headers.get("mtime", str(int(member.mtime))).partition(".")
    modified = int(seconds + fraction.ljust(9, "0"))
    if exact or modified:
        os.utime(path, ns=(modified, modified))
    if exact:
        os.chmod(path, member.mode)


def unpack(root: str, path: str, exact: bool) -> None:
    made = []
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                folder, name = locate(root, member.name)
                os.makedirs(folder, exist_ok=True)
                place(folder, name, member, archive, exact)
                if member.isdir():
                    made.append((os.path.join(folder, name), member))
    finally:
        os.remove(path)
    for name, member in reversed(made):
        set_mode_and_time(name, member, exact)


def perform(request: Json) -> Json:
    root, state = request["workspace"], request["state"]
    match request["op"]:
        case "scan":
            return {"entries": scan(root, state)}
        case "pack":
            return {"size": pack(root, request["staged"], request["names"], request["skip"], request["size"])}
        case "receive":
            receive(root, request["staged"], f"{state}/{request['filename']}")
        case "unpack":
            unpack(root, f"{state}/{request['filename']}", request["exact"])
    return {}
