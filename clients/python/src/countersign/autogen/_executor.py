import ast
import asyncio
import contextlib
import hashlib
import logging
import os
import string
import tempfile
import uuid
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from autogen_core import CancellationToken, Component
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from pydantic import BaseModel

from .. import _agents
from .._async import AsyncClient, in_thread
from .._transport import StrPath
from .._types import Block, Error, File, Report, Submission
from . import _operator_options
from ._results import CommandLineCodeResult
from ._work_dir import WorkDir, write_inside

log = logging.getLogger("countersign")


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
    delete_tmp_files: bool = False


@dataclass
class Reply:
    """What became of the blocks of one reply."""

    exit_code: int
    # One for each block, up to the first that did not succeed.
    outputs: list[str]
    blocks: list[Block] = field(default_factory=list)
    displays: list[Path] = field(default_factory=list)


class CountersignCodeExecutor(CodeExecutor, Component[CountersignCodeExecutorConfig]):
    """Runs code blocks in one Countersign session, each after a person has approved it. It starts on first use.

    Args:
        profile: The sandbox profile. Empty means the server's default.
        session: The session's name. By default each start makes one up.
        timeout: The limit on each block's run, in seconds, which leaves out the wait for approval.
        work_dir: The folder whose files are copied in, given an uploader's token, and where produced files are put.
        uploads: The only files to copy in, named relative to `work_dir`.
        origin: Tells the overseer where the code came from. It can be changed later, as an attribute.
        operator_token: Moves files, and does nothing else. It defaults to COUNTERSIGN_OPERATOR_TOKEN.
        on_pending: Called with each submission that awaits a person. The default prints where to approve it.
        address, token, ca, data, patience: As for `countersign.Client`.
        delete_tmp_files: Leaves no copy of the code at a result's `code_file`.
        options: Any of AutoGen's that shape the sandbox raises an error, with the profile lines that replace it.
    """

    component_config_schema = CountersignCodeExecutorConfig
    component_provider_override = "countersign.autogen.CountersignCodeExecutor"

    FUNCTION_PROMPT_TEMPLATE: ClassVar[str] = (
        "Your code can import these functions from the module `$module_name`, as in `from $module_name import foo`:"
        "\n\n$functions"
    )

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
        delete_tmp_files: bool = False,
        **options: Any,
    ) -> None:
        if timeout is not None and timeout < 1:
            raise ValueError("Timeout must be greater than or equal to 1.")
        if isinstance(uploads, str) or any(Path(u).is_absolute() or ".." in Path(u).parts for u in uploads):
            raise ValueError("uploads is a list of files within work_dir, named relative to it.")
        if uploads and work_dir is None:
            raise ValueError("uploads are named relative to work_dir: give that too.")
        session = options.pop("container_name", None) or session
        options.pop("stop_container", None)  # a sandbox that is never stopped expires
        if not options.pop("auto_remove", True):
            warnings.warn("auto_remove=False has no effect: stop() always removes the sandbox.", stacklevel=2)
        delete_tmp_files = options.pop("cleanup_temp_files", delete_tmp_files)
        if work_dir and Path(options.get("bind_dir") or "") == Path(work_dir):
            options.pop("bind_dir", None)
        _operator_options.refuse(options)
        if work_dir is not None and Path(work_dir).resolve() == Path.cwd():
            warnings.warn("Using the current directory as work_dir is deprecated.", DeprecationWarning, stacklevel=2)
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
            delete_tmp_files=delete_tmp_files,
        )
        self.origin = origin
        self._explanation = ""
        self._client = self._mover = AsyncClient(address, token=token, ca=ca, data=data, patience=patience)
        if operator_token := operator_token or os.environ.get("COUNTERSIGN_OPERATOR_TOKEN"):
            self._mover = AsyncClient(address, token=operator_token, ca=ca, data=data, patience=patience)
        self._on_pending = on_pending or _agents.announce
        self._work_dir = None if work_dir is None else Path(work_dir).absolute()
        if self._work_dir:
            self._work_dir.mkdir(parents=True, exist_ok=True)
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._files: WorkDir
        self._profile = profile
        self._session = ""
        self._stopped = False
        self._starting = asyncio.Lock()
        self._executions: set[asyncio.Task[Reply]] = set()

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
        """The folder that mirrors the workspace. If none was given, it is a temporary one that stop removes."""
        return self._work_dir or self._temporary_folder("work")

    @property
    def bind_dir(self) -> Path:
        """The same as `work_dir`."""
        return self.work_dir

    def _temporary_folder(self, name: str) -> Path:
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="countersign-")
        folder = Path(self._temporary.name, name)
        folder.mkdir(exist_ok=True)
        return folder

    def format_functions_for_prompt(self, prompt_template: str = FUNCTION_PROMPT_TEMPLATE) -> str:
        """Describe the profile's helpers, by filling in a template's `$module_name` and `$functions`."""
        stubs = []
        for node in ast.parse(self._client._client.profile(self._profile).helpers).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
                docstring = node.body[:1] if ast.get_docstring(node) else []
                node.body, node.decorator_list = [*docstring, ast.Expr(ast.Constant(...))], []
                stubs.append(ast.unparse(node))
        return string.Template(prompt_template).substitute(module_name="functions", functions="\n\n".join(stubs))

    def approval_func(self, request: Any) -> Any:
        """For CodeExecutorAgent's `approval_func`. It shows the overseer the task and the model's explanation.

        It lets every request go on to Countersign, where a person decides.
        """
        from autogen_agentchat.agents import ApprovalResponse

        said = [m for m in request.context if isinstance(m.content, str) and type(m).__name__ != "SystemMessage"]
        # The overseer sees the code itself, so only the words around it are wanted.
        words = [" ".join(" ".join(m.content.split("```")[::2]).split()) for m in said]
        parts = zip(("task", "explanation"), words[:1] + words[1:][-1:], strict=False)
        self._explanation = "; ".join(f"{label}: {_agents.shorten(text, 900)}" for label, text in parts if text)
        return ApprovalResponse(approved=True, reason="A person decides in Countersign.")

    async def start(self) -> None:
        """Open the session, and copy the files in."""
        async with self._starting:
            if self._session:
                return
            name = self._config.session or f"autogen-{uuid.uuid4().hex[:12]}"
            self._profile = (await self._client.open_session(name, self._profile)).profile
            self._files = WorkDir(self.work_dir, self._mover, self._config.uploads or None)
            try:
                await self._files.fill(name)
            except Exception:
                if not self._config.session:  # a named one may hold earlier work
                    with contextlib.suppress(Error):
                        await self._client.close_session(name)
                raise
            self._session, self._stopped = name, False

    async def stop(self) -> None:
        """Cancel what has not finished, and close the session."""
        name, self._session, self._stopped = self._session, "", True
        try:
            await self._cancel_executions()
            if name:
                await self._client.close_session(name)
        finally:
            if self._temporary:
                self._temporary.cleanup()
                self._temporary = None

    async def restart(self) -> None:
        """Cancel what has not finished, and begin again with a sandbox that holds only the files that are copied in."""
        name = await self._started_session()
        await self._cancel_executions()
        await self._client.open_session(name, self._profile)  # it may have closed
        await self._client.restart_session(name)
        await self._files.fill(name)

    async def _started_session(self) -> str:
        if not self._session and not self._stopped:
            await self.start()
        return self.session

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken, *, origin: str = ""
    ) -> CodeResult:
        """Submit the blocks together, and return their output up to the first that does not succeed.

        `origin` tells the overseer about these blocks, such as the task and the model's explanation.
        """
        if not code_blocks:
            raise ValueError("No code blocks to execute.")
        session = await self._started_session()
        origin = _agents.shorten("; ".join(filter(None, [self.origin, origin or self._explanation])))
        self._explanation, cancelled = "", Reply(1, [_agents.CANCELLED])
        if cancellation_token.is_cancelled():
            return self._result(cancelled)
        loop = asyncio.get_running_loop()
        task = loop.create_task(self._execute(session, code_blocks, origin))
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
        return self._result(cancelled if task.cancelled() else task.result())

    def _cancel(self, task: "asyncio.Task[Reply]") -> None:
        if task in self._executions:  # only once, or the second would interrupt the withdrawal
            self._executions.discard(task)
            task.cancel()

    async def _cancel_executions(self) -> None:
        if tasks := list(self._executions):
            for task in tasks:
                self._cancel(task)
            await asyncio.wait(tasks)

    async def _execute(self, session: str, code_blocks: list[CodeBlock], origin: str) -> Reply:
        try:
            await self._files.send_changes(session)
        except Error as error:
            if error.status != 409:  # the session has ended, which the blocks find out before anyone is asked
                raise
        # Shielded, because only its answer says which blocks a cancellation must withdraw.
        submitting = asyncio.create_task(
            self._client.submit(
                [(b.language, b.code) for b in code_blocks],
                session=session,
                profile=self._profile,
                timeout=self._config.timeout,
                origin=origin,
            )
        )
        try:
            try:
                submission = await asyncio.shield(submitting)
            except Error as error:
                if error.status not in (400, 413, 429):
                    raise
                return Reply(1, [f"The code was not run: {error}"])
            if not submission.blocks[0].finished:
                self._on_pending(submission)
            return await self._collect(session, submission.blocks)
        except BaseException:
            try:
                await asyncio.wait_for(self._withdraw(submitting), _agents.WITHDRAW_TIMEOUT)
            except (Error, asyncio.TimeoutError):
                log.warning("blocks of the session %s may still await approval: they could not be cancelled", session)
            raise

    async def _withdraw(self, submitting: "asyncio.Task[Submission]") -> None:
        blocks = (await submitting).blocks
        for block in blocks:
            await self._client.cancel(block.id)
        for block in blocks:
            await self._client.wait(block.id)

    async def _collect(self, session: str, blocks: list[Block]) -> Reply:
        reply = Reply(0, [])
        produced: dict[str, File] = {}
        deleted: list[File] = []
        for block in blocks:
            block = await self._client.wait(block.id)
            report = await self._client.report(block.id)
            reply.exit_code = _agents.exit_code(block)
            reply.blocks.append(block)
            displays = await self._save_displays(block)
            reply.displays += displays
            reply.outputs.append(
                _agents.append(self._output(block, report, displays), _agents.closing_words(block, report))
            )
            if block.status in ("succeeded", "failed", "timed_out"):
                produced.update({f.name: f for f in block.files})
                deleted += block.deleted
                if block.files_dropped:
                    log.warning("%d files of block %s are not listed or downloaded", block.files_dropped, block.id)
            if block.status != "succeeded":
                break
        if await in_thread(lambda interrupt: _agents.reopen(self._client._client._interruptible(interrupt), block)):
            reply.outputs[-1] = _agents.reopened(block, await self._refill(session))
        elif block.status != "halted":
            self._files.remove(deleted)
            await self._files.bring_back(session, produced.values(), expected=self._work_dir is not None)
        return reply

    async def _refill(self, session: str) -> str:
        """Give a session that was opened anew its files, and say what it has."""
        if (await self._client.profile(self._profile)).sandbox.get("work_dir"):
            return "still has its files"  # the uploads too, which blocks may have changed
        filled = await self._files.fill(session, with_produced=True)
        return "has the files that were copied in or out before" if filled else "has no files"

    async def _save_displays(self, block: Block) -> list[Path]:
        paths = []
        for shown in block.displays:
            name = f"{block.id}-{shown.name}"  # each block counts its figures from 1
            try:
                paths.append(
                    write_inside(self._display_folder(), name, await self._client.display(block.id, shown.name))
                )
                self._files.keep_out(name)
            except (Error, OSError) as error:
                log.warning("%s of block %s was not brought back: %s", shown.name, block.id, error)
        return paths

    def _display_folder(self) -> Path:
        return self.work_dir

    def _output(self, block: Block, report: Report, displays: list[Path]) -> str:
        shown = "".join(f"[shown, and saved for the user as {path.name}]\n" for path in displays)
        return _agents.append(report.output, shown)

    def _result(self, reply: Reply) -> CodeResult:
        first = reply.blocks[0] if reply.blocks and reply.blocks[0].ran == "yes" else None
        return CommandLineCodeResult(reply.exit_code, "".join(reply.outputs), first and str(self._code_file(first)))

    def _code_file(self, block: Block) -> Path:
        """Return where a copy of a block's code is. Only a named one is in work_dir, as in the workspace."""
        folder = self.work_dir if block.filename else self._temporary_folder("code")
        name = block.filename or f"tmp_code_{hashlib.sha256(block.code.encode()).hexdigest()}.{block.language}"
        if not self._config.delete_tmp_files and not os.path.lexists(folder / name):
            with contextlib.suppress(Error, OSError):  # the code has run, and its result matters more
                write_inside(folder, name, block.code.encode())
                if block.filename:
                    self._files.note_same(name)
        return folder / name

    def _to_config(self) -> CountersignCodeExecutorConfig:
        return CountersignCodeExecutorConfig(**self._config.model_dump() | {"origin": self.origin})

    @classmethod
    def _from_config(cls, config: CountersignCodeExecutorConfig) -> "CountersignCodeExecutor":
        return cls(**config.model_dump())
