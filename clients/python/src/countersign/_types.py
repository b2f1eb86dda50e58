"""What the server answers with. Fields that a newer server adds are ignored."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

T = TypeVar("T", "Block", "File", "Profile", "Report", "Session")


class Error(Exception):
    """A refusal, or a failure to reach the server. `status` is the HTTP status, or None if there was no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class File:
    """A file in a workspace, named relative to it. A plain listing has no hashes."""

    name: str
    size: int
    sha256: str = ""
    executable: bool = False
    change: str = ""  # "created" or "changed", in a block's `files`


@dataclass(frozen=True)
class Block:
    """One piece of code, with one decision and at most one run. `json` holds every field that the server sent."""

    id: str
    status: str
    session: str = ""
    profile: str = ""
    language: str = ""
    filename: str = ""
    code: str = field(default="", repr=False)
    digest: str = ""
    ran: str = ""
    cause: str = ""
    reason: str = ""
    decided_by: str = ""
    decision_reason: str = ""
    exit_code: int | None = None
    stdout: str = field(default="", repr=False)
    stderr: str = field(default="", repr=False)
    output: str = field(default="", repr=False)
    files: list[File] = field(default_factory=list)
    files_dropped: int = 0
    json: dict[str, Any] = field(default_factory=dict, repr=False)
    notice: str = ""
    displays: list[File] = field(default_factory=list)
    deleted: list[File] = field(default_factory=list)
    deleted_dropped: int = 0

    @property
    def finished(self) -> bool:
        """Whether the status is final."""
        return self.status not in ("preparing", "pending", "approved", "running")


@dataclass(frozen=True)
class Report:
    """A block in words for a model. `text` is the whole account, and the other fields are its parts."""

    text: str
    output: str = ""
    stdout: str = ""
    stderr: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Submission:
    """The blocks of one submission, the fences of a reply that were not taken, and where a person decides."""

    blocks: list[Block]
    left_out: list[str]
    approve_url: str


@dataclass(frozen=True)
class Session:
    """A named sandbox whose files persist from block to block."""

    name: str
    status: str
    owner: str = ""
    profile: str = ""
    reason: str = ""
    restarts: int = 0


@dataclass(frozen=True)
class Profile:
    """What a model can use in a sandbox. `problem` is empty unless the profile cannot be used now."""

    name: str
    description: str = ""
    languages: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    workspace: str = ""
    timeout_seconds: float = 0
    max_timeout_seconds: float = 0
    helpers: str = ""
    sandbox: dict[str, Any] = field(default_factory=dict)
    problem: str = ""
    keeps_files: bool = False
    prompt: str = ""


@dataclass(frozen=True)
class Undo:
    """What an undo took back: the IDs of the `blocks`, and up to 100 `files`. `json` holds the whole answer."""

    blocks: list[str]
    files: list[File]
    note: str
    json: dict[str, Any] = field(repr=False)


def decode(kind: type[T], data: dict[str, Any]) -> T:
    return kind(**{f.name: data[f.name] for f in fields(kind) if data.get(f.name) is not None})


def decode_block(data: dict[str, Any]) -> Block:
    lists = {name: [decode(File, f) for f in data.get(name) or ()] for name in ("files", "displays", "deleted")}
    return decode(Block, {**data, **lists, "json": data})
