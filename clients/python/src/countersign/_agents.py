"""What the AutoGen executor and the other adapters share."""

import sys
import time

from ._client import Client
from ._types import Block, Report, Submission

CANCELLED = "Code execution was cancelled."
WITHDRAW_TIMEOUT = 30  # seconds for which a cancellation waits for the server
MAX_ORIGIN = 2048  # bytes


def announce(submission: Submission) -> None:
    print(f"Countersign: waiting for approval at {submission.approve_url}", file=sys.stderr, flush=True)


def shorten(text: str, limit: int = MAX_ORIGIN) -> str:
    """Cut a text to so many bytes, since a model's words can be any length."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[: limit - 3].decode(errors="ignore") + "…"


def exit_code(block: Block) -> int:
    """Return the block's own exit code, or the one that a shell would give."""
    if block.exit_code is not None:
        return block.exit_code
    return 124 if block.status == "timed_out" else 1


def closing_words(block: Block, report: Report) -> str:
    """Return what to add to a block's output, in the words of AutoGen's executors where they have any."""
    if block.status in ("denied", "expired"):
        return f"Code execution was not approved. Reason: {block.decision_reason or block.reason}"
    if block.cause == "cancelled":
        return CANCELLED
    if (
        block.status == "timed_out"
    ):  # the first note's first clause says the same, and programs look for this at the end
        others = [report.notes[0].partition("; ")[2], *report.notes[1:]] if report.notes else []
        return "\n".join(filter(None, others)) + "\n Timeout"
    return "\n".join(report.notes)


def append(output: str, words: str) -> str:
    """Add words to output, on a line of their own."""
    needs_line = output and words and not output.endswith("\n") and not words.startswith("\n")
    return output + ("\n" if needs_line else "") + words


def reopen(client: Client, block: Block) -> bool:
    """Open a block's session anew if the block found that it had ended, and report whether it did.

    This never restarts the session, which would delete the files that a profile keeps in its work_dir.
    """
    if block.cause == "sandbox_lost":
        if client.profile(block.profile).keeps_files and client.get_session(block.session).status == "open":
            return False  # the server gives it a new sandbox, with its files
        # A session shows its loss a moment after the block that found it. One that stays open has been replaced.
        for pause in (0.05, 0.2, 0.5, 1, 2, 4, 0):
            if (status := client.get_session(block.session).status) != "open":
                break
            time.sleep(pause)
        if status == "lost":
            client.close_session(block.session)
    elif block.cause != "session_closed":
        return False
    client.open_session(block.session, block.profile)
    return True


def reopened(block: Block, holds: str) -> str:
    """Say in one sentence what became of a block whose session had ended."""
    fate = "was not run, since the old one had ended" if block.ran == "no" else "may have run in the old one"
    return f"A new sandbox is ready, which {holds} and none of the earlier packages or variables, and the code {fate}."
