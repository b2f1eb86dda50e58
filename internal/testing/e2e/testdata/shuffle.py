"""Prints a hash of all files, changes them at random, and prints the hash again. A test adds the call to main."""

import contextlib
import hashlib
import mmap
import os
import random
import shutil
import stat

ROOTS = [os.fsencode(os.getcwd()), os.fsencode(os.path.expanduser("~/.local"))]
NAMES = [b"a", b"b.txt", b"with space", b"new\nline", b"\xff\xfe", "é中".encode(), b"-rf", b"%41", b"x" * 200]


def walk(folder):
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        info = os.lstat(path)
        yield path, info
        if stat.S_ISDIR(info.st_mode):
            with unlocked(path, info):
                yield from walk(path)


@contextlib.contextmanager
def unlocked(path, info):
    locked = info.st_mode & 0o500 not in (0o500, 0o400 if stat.S_ISREG(info.st_mode) else None)
    if locked:
        os.chmod(path, 0o700)
    yield
    if locked:
        os.chmod(path, stat.S_IMODE(info.st_mode))


def state():
    digest = hashlib.sha256()
    for root in filter(os.path.exists, ROOTS):
        for path, info in walk(root):
            facts = [path[len(root) :], info.st_mode]
            if stat.S_ISLNK(info.st_mode):
                facts.append(os.readlink(path))
            else:
                facts.append(info.st_mtime_ns)
            if stat.S_ISREG(info.st_mode):
                with unlocked(path, info), open(path, "rb") as file:
                    facts.append(file.read())
            digest.update(repr(facts).encode())
    return digest.hexdigest()


def change(rng, modes):
    root = rng.choice(ROOTS)
    os.makedirs(root, exist_ok=True)
    found = list(walk(root))
    new = os.path.join(rng.choice([root] + [p for p, i in found if stat.S_ISDIR(i.st_mode)]), rng.choice(NAMES))
    old, info = rng.choice(found) if found else (new, None)
    is_file = info and stat.S_ISREG(info.st_mode)
    match rng.randrange(10):
        case 0 | 1 | 2 if not os.path.islink(new):
            with open(new, "wb") as file:
                file.write(rng.randbytes(rng.choice([0, 1, 5000, 300_000])))
        case 3:
            os.mkdir(new)
        case 4:
            os.rename(old, new)
        case 5:
            shutil.rmtree(old) if info and stat.S_ISDIR(info.st_mode) else os.remove(old)
        case 6 if info and not stat.S_ISLNK(info.st_mode):
            os.chmod(old, rng.choice(modes))
        case 7:
            os.symlink(rng.choice([b"/etc/passwd", b"../..", b"nowhere", os.path.basename(old)]), new)
        case 8 if is_file:  # the same size and time
            with open(old, "r+b") as file:
                file.write(rng.randbytes(info.st_size))
            os.utime(old, ns=(info.st_atime_ns, info.st_mtime_ns))
        case 9 if is_file and info.st_size:  # reading first hides the write from tmpfs
            with open(old, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
                memory[0] ^= 0xFF


def main(seed, modes):
    rng = random.Random(seed)
    print(state())
    for _ in range(rng.choice([1, 1, 5, 25])):
        with contextlib.suppress(OSError):
            change(rng, modes)
    print(state())
