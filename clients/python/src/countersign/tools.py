"""Runs a model's code in a session, one call to one approval, and offers that as a plain typed function.

Microsoft Agent Framework, LangGraph, Pydantic AI and CrewAI each make a tool of such a function.
"""

import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from . import _agents
from ._async import in_thread
from ._client import Client
from ._transport import Interrupt
from ._types import Block, Error, Report, Submission

__all__ = ["CodeRunner", "Result"]


@dataclass(frozen=True)
class Result:
    """How one call ended. `report.text` is what to give the model. `block` is None if the server refused the code."""

    block: Block | None
    report: Report
    exit_code: int
    displays: dict[str, bytes]


class Tool(Protocol):
    def __call__(self, code: str, language: str = "python", reason: str = "") -> Any: ...


class CodeRunner:
    """Runs code in one session, each piece after a person has approved it.

    Args:
        session: The session's name. By default one is made up.
        profile: The sandbox profile. Empty means the server's default.
        timeout: The limit on each run, in seconds, which leaves out the wait for approval.
        origin: Tells the overseer where the code came from, such as the task. A call's own reason is added to it.
        on_pending: Called with each submission that awaits a person. The default prints where to approve it.
        client: By default, one that finds the server as `countersign.Client` does.
    """

    def __init__(
        self,
        *,
        session: str = "",
        profile: str = "",
        timeout: float | None = None,
        origin: str = "",
        on_pending: Callable[[Submission], object] | None = None,
        client: Client | None = None,
    ) -> None:
        self.session = session or f"agent-{uuid.uuid4().hex[:12]}"
        self.profile, self.timeout, self.origin = profile, timeout, origin
        self.client = client or Client()
        self._on_pending = on_pending or _agents.announce

    def run(self, code: str, language: str = "python", *, reason: str = "") -> Result:
        """Submit code and wait for its end. If the wait is interrupted, the block is cancelled."""
        return self._run(Interrupt(), code, language, reason)

    async def run_async(self, code: str, language: str = "python", *, reason: str = "") -> Result:
        """`run` for asyncio. Cancelling the call cancels the block."""
        return await in_thread(lambda stop: self._run(stop, code, language, reason), _agents.WITHDRAW_TIMEOUT)

    def describe(self) -> str:
        """Return the sandbox's rules, languages and packages, for a model's prompt."""
        return self.client.profile(self.profile).prompt

    def close(self) -> None:
        """Close the session, which deletes its files."""
        try:
            self.client.close_session(self.session)
        except Error as error:
            if error.status != 404:  # nothing was ever run
                raise

    def tool(self) -> Tool:
        """Return a function to give a framework as a tool. Its docstring has the sandbox's rules."""

        def run_code(code: str, language: str = "python", reason: str = "") -> str:
            return self.run(code, language, reason=reason).report.text

        run_code.__doc__ = self._description()
        return run_code

    def async_tool(self) -> Tool:
        """`tool` for asyncio."""

        async def run_code(code: str, language: str = "python", reason: str = "") -> str:
            return (await self.run_async(code, language, reason=reason)).report.text

        run_code.__doc__ = self._description()
        return run_code

    def _description(self) -> str:
        # Some frameworks keep only the first paragraph.
        rules = " ".join(self.describe().split())
        return (
            f"Run code in a sandbox, once a person has approved it, and return the result. {rules}\n\n"
            "Args:\n"
            "    code: The whole program.\n"
            "    language: Its language, such as python or bash.\n"
            "    reason: For the person who approves: why you want this run.\n"
        )

    def _run(
        self,
        interrupt: Interrupt,
        code: str,
        language: str,
        reason: str = "",
        key: str | None = None,
        timeout: float | None = None,
        budget: int | None = None,
    ) -> Result:
        origin = _agents.shorten("; ".join(filter(None, [self.origin, reason])))
        try:
            # Never interrupted, because only its answer says which block to withdraw.
            submission = self.client.submit(
                [(language, code)],
                session=self.session,
                profile=self.profile,
                timeout=timeout or self.timeout,
                origin=origin,
                key=key and f"{self.session}/{key}",
            )
        except Error as error:
            if error.status not in (400, 413, 429):
                raise
            words = f"The code was not run: {error}"
            return Result(None, Report(words, notes=[words]), 1, {})
        block = submission.blocks[0]
        try:
            if not block.finished:
                self._on_pending(submission)
                block = self.client._interruptible(interrupt).wait(block.id)
        except BaseException:
            with contextlib.suppress(Error):
                self.client.cancel(block.id)
            raise
        report = self.client.report(block.id, budget)
        if _agents.reopen(self.client, block):
            kept = self.client.profile(block.profile).sandbox.get("work_dir")
            words = _agents.reopened(block, "still has its files" if kept else "has no files")
            report = Report(words, notes=[words])
        displays = {}
        for shown in block.displays:
            with contextlib.suppress(Error):  # the report says if one could not be stored
                displays[shown.name] = self.client.display(block.id, shown.name)
        return Result(block, report, _agents.exit_code(block), displays)
