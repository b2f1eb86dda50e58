"""A code executor for AutoGen whose blocks run only once a person has approved them."""

import asyncio
import contextlib
import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

try:
    from autogen_core import CancellationToken, Component
    from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
    from pydantic import BaseModel
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: install countersign with its autogen extra", name=error.name) from error

from ._async import AsyncClient
from ._transport import StrPath
from ._types import Block, Error, Submission

__all__ = ["CountersignCodeExecutor", "CountersignCodeExecutorConfig"]

log = logging.getLogger("countersign")

_CANCELLED = "Code execution was cancelled."
_WITHDRAW_TIMEOUT = 30  # seconds for which a cancellation waits for the server


class CountersignCodeExecutorConfig(BaseModel):
    """What a dumped executor keeps. It has no tokens: a loaded one takes them from the environment."""

    profile: str = ""
    session: str | None = None
    timeout: float | None = None
    work_dir: str | None = None
    uploads: list[str] = []
    origin: str = "AutoGen"
    address: str | None = None
    ca: str | None = None
    data: str | None = None
    patience: float = 300


class CountersignCodeExecutor(CodeExecutor, Component[CountersignCodeExecutorConfig]):
    """Runs code blocks in one Countersign session, each after a person has approved it.

    Args:
        profile: The sandbox profile. Empty means the server's default.
        session: The session's name. By default each start makes one up.
        timeout: The limit on each block's run, in seconds, which leaves out the wait for approval.
        work_dir: Where `uploads` are, and where the files that blocks produce are put.
        uploads: Files to put in each new sandbox, named relative to `work_dir`.
        origin: Tells the overseer where the code came from.
        operator_token: Moves files, and does nothing else. It defaults to COUNTERSIGN_OPERATOR_TOKEN.
        on_pending: Called with each submission that awaits a person. The default prints where to approve it.
        address, token, ca, data, patience: As for `countersign.Client`.
    """

    component_config_schema = CountersignCodeExecutorConfig
    component_provider_override = "countersign.autogen.CountersignCodeExecutor"

    def __init__(
        self,
        *,
        profile: str = "",
        session: str | None = None,
        timeout: float | None = None,
        work_dir: StrPath | None = None,
        uploads: Sequence[StrPath] = (),
        origin: str = "AutoGen",
        operator_token: str | None = None,
        on_pending: Callable[[Submission], object] | None = None,
        address: str | None = None,
        token: str | None = None,
        ca: StrPath | None = None,
        data: StrPath | None = None,
        patience: float = 300,
    ) -> None:
        if timeout is not None and timeout < 1:
            raise ValueError("Timeout must be greater than or equal to 1.")
        if isinstance(uploads, str) or any(Path(u).is_absolute() or ".." in Path(u).parts for u in uploads):
            raise ValueError("uploads is a list of files within work_dir, named relative to it.")
        if uploads and work_dir is None:
            raise ValueError("uploads are named relative to work_dir: give that too.")
        self._config = CountersignCodeExecutorConfig(
            profile=profile,
            session=session,
            timeout=timeout,
            work_dir=None if work_dir is None else os.fspath(work_dir),
            uploads=[Path(u).as_posix() for u in uploads],
            origin=origin,
            address=address,
            ca=None if ca is None else os.fspath(ca),
            data=None if data is None else os.fspath(data),
            patience=patience,
        )
        self._client = self._mover = AsyncClient(address, token=token, ca=ca, data=data, patience=patience)
        if operator_token := operator_token or os.environ.get("COUNTERSIGN_OPERATOR_TOKEN"):
            self._mover = AsyncClient(address, token=operator_token, ca=ca, data=data, patience=patience)
        self._on_pending = on_pending or _announce
        self._work_dir = None if work_dir is None else Path(work_dir).absolute()
        if self._work_dir:
            self._work_dir.mkdir(parents=True, exist_ok=True)
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._session = ""
        self._executions: set[asyncio.Task[CodeResult]] = set()

    @property
    def session(self) -> str:
        """The name of the session, from start to stop."""
        if not self._session:
            raise ValueError("The executor is not running. Start it with start() or `async with`.")
        return self._session

    @property
    def timeout(self) -> float | None:
        """The limit on each block's run. None means the profile's."""
        return self._config.timeout

    @property
    def work_dir(self) -> Path:
        """Where produced files are put. If none was given, it is a temporary folder that stop removes."""
        if self._work_dir:
            return self._work_dir
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="countersign-")
        return Path(self._temporary.name)

    async def start(self) -> None:
        """Open the session, and upload the named files."""
        if self._session:
            return
        name = self._config.session or f"autogen-{uuid.uuid4().hex[:12]}"
        await self._client.open_session(name, self._config.profile)
        try:
            await self._upload(name)
        except Exception:
            if not self._config.session:  # a named one may hold earlier work
                with contextlib.suppress(Error):
                    await self._client.close_session(name)
            raise
        self._session = name

    async def stop(self) -> None:
        """Cancel what has not finished, and close the session."""
        name, self._session = self._session, ""
        try:
            await self._cancel_executions()
            if name:
                await self._client.close_session(name)
        finally:
            if self._temporary:
                self._temporary.cleanup()
                self._temporary = None

    async def restart(self) -> None:
        """Cancel what has not finished, and begin again with a sandbox that holds only the uploads."""
        name = self.session
        await self._cancel_executions()
        await self._client.open_session(name, self._config.profile)  # it may have closed
        await self._client.restart_session(name)
        await self._upload(name)

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CodeResult:
        """Submit the blocks together, and return their output up to the first that does not succeed."""
        session = self.session
        if not code_blocks:
            raise ValueError("No code blocks to execute.")
        if cancellation_token.is_cancelled():
            return CodeResult(exit_code=1, output=_CANCELLED)
        loop = asyncio.get_running_loop()
        task = loop.create_task(self._execute(session, code_blocks))
        self._executions.add(task)
        task.add_done_callback(self._executions.discard)

        def cancel() -> None:  # a token may be cancelled from any thread, and long after this call
            if not task.done():
                loop.call_soon_threadsafe(self._cancel, task)

        cancellation_token.add_callback(cancel)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            self._cancel(task)
            await asyncio.wait([task])
            raise
        return CodeResult(exit_code=1, output=_CANCELLED) if task.cancelled() else task.result()

    def _cancel(self, task: "asyncio.Task[CodeResult]") -> None:
        if task in self._executions:  # only once, or the second would interrupt the withdrawal
            self._executions.discard(task)
            task.cancel()

    async def _cancel_executions(self) -> None:
        if tasks := list(self._executions):
            for task in tasks:
                self._cancel(task)
            await asyncio.wait(tasks)

    async def _execute(self, session: str, code_blocks: list[CodeBlock]) -> CodeResult:
        # Shielded, because only its answer says which blocks a cancellation must withdraw.
        submitting = asyncio.create_task(
            self._client.submit(
                [(b.language, b.code) for b in code_blocks],
                session=session,
                profile=self._config.profile,
                timeout=self._config.timeout,
                origin=self._config.origin,
            )
        )
        try:
            try:
                submission = await asyncio.shield(submitting)
            except Error as error:
                if error.status not in (400, 413, 429):
                    raise
                return CodeResult(exit_code=1, output=f"The code was not run: {error}")
            if not submission.blocks[0].finished:
                self._on_pending(submission)
            return await self._collect(session, submission.blocks)
        except BaseException:
            try:
                await asyncio.wait_for(self._withdraw(submitting), _WITHDRAW_TIMEOUT)
            except (Error, asyncio.TimeoutError):
                log.warning("blocks of the session %s may still await approval: they could not be cancelled", session)
            raise

    async def _withdraw(self, submitting: "asyncio.Task[Submission]") -> None:
        blocks = (await submitting).blocks
        for block in blocks:
            await self._client.cancel(block.id)
        for block in blocks:
            await self._client.wait(block.id)

    async def _collect(self, session: str, blocks: list[Block]) -> CodeResult:
        exit_code, output = 0, ""
        produced: dict[str, None] = {}
        for block in blocks:
            block = await self._client.wait(block.id)
            exit_code, note = _outcome(block)
            output += block.output
            if note and output and not output.endswith("\n") and not note.startswith("\n"):
                output += "\n"
            output += note
            if block.status in ("succeeded", "failed", "timed_out"):
                produced.update(dict.fromkeys(f.name for f in block.files))
                if block.files_dropped:
                    log.warning("%d files of block %s are not listed or downloaded", block.files_dropped, block.id)
            if block.status != "succeeded":
                break
        if block.cause in ("session_closed", "sandbox_lost"):
            output += await self._reopen(session, block.cause == "sandbox_lost")
        elif block.status != "halted":
            await self._download(session, list(produced))
        return CodeResult(exit_code=exit_code, output=output)

    async def _reopen(self, session: str, lost: bool) -> str:
        """Replace a sandbox that has gone, and say what the new one holds.

        This never restarts the session, which would delete the files that a profile keeps in its work_dir.
        """
        state = await self._client.get_session(session)
        profile = next((p for p in await self._client.profiles() if p.name == state.profile), None)
        if lost and state.status == "open" and profile and profile.keeps_files:
            return ""  # the server gives it a new sandbox, with its files
        if lost and await self._reported_lost(session):
            await self._client.close_session(session)
        await self._client.open_session(session, self._config.profile)
        if profile and profile.sandbox.get("work_dir"):
            # The uploads are still there too, and blocks may have changed them.
            return "\nA new sandbox is ready. The workspace still has its files, but installed packages are gone."
        await self._upload(session)
        return "\nA new sandbox is ready. The files and packages of earlier blocks are gone."

    async def _reported_lost(self, session: str) -> bool:
        """A session shows its loss a moment after the block that found it. One that stays open has been replaced."""
        for pause in (0.05, 0.2, 0.5, 1, 2, 4, 0):
            if (status := (await self._client.get_session(session)).status) != "open":
                return status == "lost"
            await asyncio.sleep(pause)
        return False

    async def _upload(self, session: str) -> None:
        for name in self._config.uploads:
            await self._mover.upload(session, self.work_dir / name, name)

    async def _download(self, session: str, names: list[str]) -> None:
        """Bring files back. The code has run, so a failure here must not cost the model its result."""
        for name in names:
            try:
                await self._mover.download(session, name, self.work_dir)
            except (Error, OSError) as error:
                status = error.status if isinstance(error, Error) else None
                if status in (401, 403):
                    level = logging.WARNING if self._work_dir else logging.DEBUG
                    log.log(level, "produced files stay in the sandbox, for want of an operator_token: %s", error)
                    return
                if status != 404:  # which means that a later block removed it
                    log.warning("%r was not brought back to %s: %s", name, self.work_dir, error)

    def _to_config(self) -> CountersignCodeExecutorConfig:
        return CountersignCodeExecutorConfig(**self._config.model_dump())

    @classmethod
    def _from_config(cls, config: CountersignCodeExecutorConfig) -> "CountersignCodeExecutor":
        return cls(**config.model_dump())


def _announce(submission: Submission) -> None:
    print(f"Countersign: waiting for approval at {submission.approve_url}", file=sys.stderr, flush=True)


def _outcome(block: Block) -> tuple[int, str]:
    """Return the exit code that AutoGen's own executors would give, and what to add to the block's output."""
    if block.exit_code is not None:
        return block.exit_code, block.reason if block.cause == "out_of_memory" else block.notice
    if block.status == "timed_out":
        return 124, f"\n Timeout\n{block.notice}".rstrip()
    if block.status in ("denied", "expired"):
        return 1, f"Code execution was not approved. Reason: {block.decision_reason or block.reason}"
    if block.cause == "cancelled":
        return 1, _CANCELLED
    return 1, block.reason
