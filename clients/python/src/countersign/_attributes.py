"""What a file keeps, besides its contents, when it is moved: its modification time and its executable bit."""

import os
import stat
from decimal import Decimal
from pathlib import Path


def as_query(status: os.stat_result) -> str:
    """Return the query of an upload. Its time is decimal, since a float would lose the nanoseconds."""
    executable = "true" if status.st_mode & stat.S_IXUSR else "false"
    return f"?modified={Decimal(f'{status.st_mtime_ns}e-9'):f}&executable={executable}"


def apply_headers(path: Path, headers: dict[str, str]) -> None:
    """Give a downloaded file what its answer's headers say."""
    if headers.get("countersign-executable") == "true":
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
    if seconds := headers.get("countersign-modified"):
        modified = int(Decimal(seconds + "e9"))
        os.utime(path, ns=(modified, modified))
