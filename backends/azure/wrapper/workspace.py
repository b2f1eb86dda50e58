"""Lists and moves the workspace's files, following no link out of it."""

import collections
import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from . import Failure, Json

# Files in transit through the service's file API have this prefix, and are never listed.
STAGING = "countersign-staging-"
MAX_FILES = 500
MAX_FOLDERS = 20
# A sparse file can be any size, and a cell's result must be ready before the service's time is up.
MAX_HASHED = 1 << 30

Snapshot = dict[str, list[int]]


@contextlib.contextmanager
def parent(root: str, name: str, make: bool = False) -> Iterator[tuple[int, str]]:
    """Opens the folder that holds name. Links are resolved first, so one that is met on the way down is refused."""
    root = os.path.realpath(root)
    path = os.path.realpath(os.path.join(root, name))
    if not path.startswith(root + "/"):
        raise Failure("refused")
    *folders, last = path[len(root) + 1 :].split("/")
    fd = os.open(root, os.O_DIRECTORY)
    try:
        for folder in folders:
            if make:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=fd)
            fd, outer = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(outer)
        yield fd, last
    except OSError as error:
        kinds = {errno.ENOENT: "no_file", errno.ENOSPC: "no_space", errno.EDQUOT: "no_space"}
        raise Failure(kinds.get(error.errno or 0, "refused")) from error
    finally:
        os.close(fd)


@contextlib.contextmanager
def reading(root: str, name: str) -> Iterator[BinaryIO]:
    with parent(root, name) as (folder, last):
        with open(os.open(last, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Failure("refused")
            yield file


def attributes(status: os.stat_result) -> Json:
    """Returns what a file keeps when it is moved. A time must fit in 64 bits."""
    modified = status.st_mtime_ns if abs(status.st_mtime_ns) < 1 << 63 else 0
    return {"modified": modified, "executable": bool(status.st_mode & stat.S_IXUSR)}


def place(root: str, staged: str, name: str, size: int, modified: int = 0, executable: bool = False) -> None:
    source = os.path.join(root, staged)
    if os.lstat(source).st_size != size:
        raise RuntimeError("the upload is incomplete")
    if executable:
        os.chmod(source, 0o755)
    if modified:
        os.utime(source, ns=(modified, modified))
    with parent(root, name, make=True) as (folder, last):
        os.rename(source, last, dst_dir_fd=folder)


def stage(root: str, staged: str, name: str, limit: int) -> Json:
    with reading(root, name) as source, open(os.path.join(root, staged), "xb") as copy:
        left = os.fstat(source.fileno()).st_size
        if left > limit:
            raise Failure("too_large")
        while data := source.read(min(left, 1 << 20)):
            left -= copy.write(data)
        return {"size": copy.tell(), **attributes(os.fstat(source.fileno()))}


def snapshot(root: str) -> Snapshot:
    found = {}
    for folder, _, names in os.walk(root):
        for last in names:
            path = os.path.join(folder, last)
            name = path[len(root) + 1 :]
            with contextlib.suppress(OSError):
                if stat.S_ISREG((s := os.lstat(path)).st_mode) and not name.startswith(STAGING):
                    found[name] = [s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns]
    return dict(sorted(found.items()))


def listing(root: str) -> Iterator[Json]:
    for name, (size, *_) in snapshot(root).items():
        with contextlib.suppress(OSError):
            yield {"name": name, "size": size, **attributes(os.lstat(os.path.join(root, name)))}


def sum_up(unlisted: list[Json], changed: list[Json]) -> list[Json]:
    """Gives one line to each top folder that has files beyond the list's limit."""
    names = dict.fromkeys(entry["name"].partition("/")[0] for entry in reversed(unlisted) if "/" in entry["name"])
    folders = []
    for name in list(names)[:MAX_FOLDERS]:
        sizes = [entry["size"] for entry in changed if entry["name"].startswith(name + "/")]
        folders.append({"name": name, "files": len(sizes), "size": sum(sizes)})
    return folders


def changes(root: str, before: Snapshot) -> Json:
    after = snapshot(root)
    changed: list[Json] = [
        {"name": name, "size": s[0], "change": "changed" if name in before else "created"}
        for name, s in after.items()
        if before.get(name) != s
    ]
    # If some cannot be listed, the deepest go.
    gone = sorted(before.keys() - after.keys(), key=lambda name: (name.count("/"), name))
    deleted = [{"name": name, "size": before[name][0]} for name in sorted(gone[:MAX_FILES])]
    # The fullest folders come last, so that bulky ones do not crowd out the rest.
    counts = collections.Counter(entry["name"].partition("/")[0] for entry in changed)
    changed.sort(key=lambda entry: counts[entry["name"].partition("/")[0]])
    folders = sum_up(changed[MAX_FILES:], changed)
    summed = {folder["name"] for folder in folders}
    listed = [entry for entry in changed if entry["name"].partition("/")[0] not in summed][:MAX_FILES]
    listed.sort(key=lambda entry: entry["name"])
    budget = MAX_HASHED
    for entry in listed:
        if (left := entry["size"]) > budget:
            continue
        budget -= left
        with contextlib.suppress(Failure, OSError), reading(root, entry["name"]) as file:
            digest = hashlib.sha256()
            while data := file.read(min(left, 1 << 20)):
                digest.update(data)
                left -= len(data)
            entry["sha256"] = digest.hexdigest()
            entry.update(attributes(os.fstat(file.fileno())))
    return {
        "files": listed,
        "folders": folders,
        "files_dropped": len(changed) - len(listed),
        "deleted": deleted,
        "deleted_dropped": len(gone) - len(deleted),
    }
