import asyncio
import importlib.util
import os
import subprocess
import unittest
from pathlib import Path
from unittest import mock

import autogen_stand_in
import tomllib
from support import PACKAGE, Case, examples, until

if not importlib.util.find_spec("autogen_core"):
    autogen_stand_in.install()

from autogen_core import CancellationToken  # noqa: E402
from autogen_core.code_executor import CodeBlock, CodeExecutor  # noqa: E402
from countersign.autogen import (  # noqa: E402
    CountersignCodeExecutor,
    DockerCommandLineCodeExecutor,
    JupyterCodeExecutor,
)


class Executor(Case, unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        super().setUp()
        self.approved = []

    def need_autogen(self):
        if not importlib.util.find_spec("autogen_agentchat"):
            self.skip("AutoGen's AgentChat is not installed")

    def approve(self, submission):
        for block in submission.blocks:
            self.server.approve(block.id)
            self.approved.append(block.id)

    async def execute(self, executor, *scripts, token=None):
        result = await executor.execute_code_blocks([CodeBlock(s, "SH") for s in scripts], token or CancellationToken())
        return result.exit_code, result.output

    async def test_an_agent_runs_two_blocks_and_sees_a_denial(self):
        self.need_autogen()
        from autogen_agentchat.agents import CodeExecutorAgent

        decisions = iter([self.approve, lambda s: self.server.deny(s.blocks[0].id, "keep that file")])
        async with CountersignCodeExecutor(on_pending=lambda s: next(decisions)(s)) as executor:
            with self.assertWarns(UserWarning):
                agent = CodeExecutorAgent("executor", code_executor=executor)
            result = await agent.run(
                task="```sh\necho 21 | tee n\n```\n```python\nprint(int(open('n').read()) * 2)\n```"
            )
            self.assertEqual(result.messages[-1].to_text(), "21\n42\n")
            result = await agent.run(task="```sh\nrm n\n```")
            self.assertIn("Code execution was not approved. Reason: keep that file", result.messages[-1].to_text())

    def test_the_examples(self):
        self.need_autogen()
        env = {"PYTHONPATH": str(PACKAGE / "src"), "COUNTERSIGN_OPERATOR_TOKEN": self.server.token("operator")}
        for example in examples("autogen.md"):
            with self.subTest(example):
                printed = self.run_approved(example, **env)
                self.assertIn("waiting for approval at " + self.server.address, printed)
                self.assertRegex(printed, r"(?m)^42$")

    async def test_exit_codes(self):
        async with CountersignCodeExecutor(timeout=1, on_pending=self.approve) as executor:
            self.assertEqual(await self.execute(executor, "echo a", "echo b; exit 3"), (3, "a\nb\n"))
            self.assertEqual(await self.execute(executor, "echo a; sleep 99"), (124, "a\n\n Timeout"))
            code, output = await self.execute(executor, "# filename: ../a.sh\ntrue", "echo never")
            self.assertEqual(code, 1)
            self.assertIn("Filename is not in the workspace", output)
            with self.assertRaises(ValueError):
                await self.execute(executor)
        with self.assertRaises(ValueError):
            await self.execute(executor, "true")

    async def test_cancellation_reaches_the_blocks(self):
        for way in ("token", "task", "stop"):
            submissions, token = asyncio.Queue(), CancellationToken()
            async with CountersignCodeExecutor(on_pending=submissions.put_nowait) as executor:
                task = asyncio.create_task(self.execute(executor, "sleep 99", "true", token=token))
                first, second = (await submissions.get()).blocks
                if way == "task":
                    task.cancel()
                    with self.assertRaises(asyncio.CancelledError):
                        await task
                else:
                    self.server.approve(first.id)
                    until(lambda id=first.id: self.client.get(id).status == "running", "the block to start")
                    await (asyncio.to_thread(token.cancel) if way == "token" else executor.stop())
                    self.assertEqual(await task, (1, "Code execution was cancelled."))
                self.assertEqual(self.client.get(first.id).status, "cancelled")
                self.assertTrue(self.client.get(second.id).finished)

    async def test_files_and_new_sandboxes(self):
        (self.folder / "in").write_text("x")
        async with CountersignCodeExecutor(
            work_dir=self.folder, uploads=["in"], operator_token=self.server.token("operator"), on_pending=self.approve
        ) as executor:
            await self.execute(executor, "mkdir d; cat in in > d/out; touch gone", "rm gone")
            self.assertEqual((self.folder / "d/out").read_text(), "xx")
            await self.execute(executor, "touch old")
            self.assertTrue((self.folder / "old").exists())
            await self.execute(executor, "rm old")
            self.assertFalse((self.folder / "old").exists())
            await executor.restart()
            self.assertEqual(await self.execute(executor, "ls"), (0, "in\n"))
            await self.execute(executor, "touch made")
            self.client.close_session(executor.session)
            self.assertRegex((await self.execute(executor, "ls"))[1], r"^A new sandbox is ready[^.]*not run[^.]*\.$")
            self.assertEqual(await self.execute(executor, "ls"), (0, "in\nmade\n"))

    async def test_only_its_caller_restarts_a_session(self):
        def remove_container():
            listing = ["docker", "ps", "--quiet", "--filter", f"label=countersign.session={executor.session}"]
            subprocess.check_output(["docker", "rm", "--force", *subprocess.check_output(listing).split()])

        def change_profile():
            self.server.stop()
            self.server.configure('env = { NEW = "1" }')
            self.server.start()

        (self.folder / "in").write_text("given\n")
        async with CountersignCodeExecutor(
            profile="bound",
            work_dir=self.folder,
            uploads=["in"],
            operator_token=self.server.token("operator"),
            on_pending=self.approve,
        ) as executor:
            await self.execute(executor, "echo changed > in; echo made > out")
            (self.folder / "in").write_text("given\n")
            remove_container()
            self.assertEqual(await self.execute(executor, "cat in out"), (0, "changed\nmade\n"))
            self.client.close_session(executor.session)
            self.assertIn("still has its files", (await self.execute(executor, "true"))[1])
            self.assertEqual(await self.execute(executor, "cat in out"), (0, "changed\nmade\n"))
            change_profile()
            self.assertEqual(await self.execute(executor, "cat in out; echo $NEW"), (0, "changed\nmade\n1\n"))
            self.assertEqual((self.server.work / executor.session / "out").read_text(), "made\n")
            await executor.restart()
            self.assertEqual(await self.execute(executor, "cat *"), (0, "given\n"))

    async def test_files_stay_without_an_operator(self):
        async with CountersignCodeExecutor(work_dir=self.folder, on_pending=self.approve) as executor:
            with self.assertLogs("countersign", "WARNING"):
                self.assertEqual(await self.execute(executor, "touch f"), (0, ""))
        self.assertEqual(list(self.folder.iterdir()), [])

    async def test_work_dir_is_copied_in_with_an_uploaders_token(self):
        (self.folder / "data").mkdir()
        (self.folder / "data/sales.csv").write_text("1\n")
        (self.folder / "out").symlink_to("/etc/passwd")
        with self.assertLogs("countersign", "WARNING") as logs:
            async with CountersignCodeExecutor(work_dir=self.folder, on_pending=self.approve):
                self.assertIn("--role uploader", logs.output[-1])

        add = ["countersign", "token", "add", "mover", "--role", "orchestrator", "--role", "uploader"]
        token = subprocess.check_output(add, text=True, stderr=subprocess.DEVNULL).strip()
        executor = DockerCommandLineCodeExecutor(work_dir=self.folder, token=token, on_pending=self.approve)
        self.addAsyncCleanup(executor.stop)
        with self.assertLogs("countersign", "WARNING"):  # of the link
            self.assertEqual(await self.execute(executor, "echo 2 >> data/sales.csv; ls"), (0, "data\n"))
        (self.folder / "later").write_text("3\n")
        block = CodeBlock("cat data/sales.csv later", "sh")
        result = await executor.execute_code_blocks([block], CancellationToken(), origin="to add up")
        self.assertEqual((result.output, Path(result.code_file).read_text().strip()), ("1\n2\n3\n", block.code))
        last = self.server.oversee("GET", f"/v1/blocks/{self.approved[-1]}")
        self.assertEqual(last["origin"], "AutoGen; to add up")

    async def test_a_notebook(self):
        async with JupyterCodeExecutor(output_dir=self.folder, on_pending=self.approve) as executor:
            blocks = [CodeBlock(code, "python") for code in ("from IPython.display import HTML", "HTML('<b>8</b>')")]
            result = await executor.execute_code_blocks(blocks, CancellationToken())
            self.assertEqual(result.output, "\n<IPython.core.display.HTML object>")
            self.assertEqual([(p.parent, p.read_text()) for p in result.output_files], [(self.folder, "<b>8</b>")])
            self.assertIn(
                'def add(a: int, b: int) -> int:\n    """Adds."""\n    ...', executor.format_functions_for_prompt()
            )

    def test_the_operators_options_print_a_profile(self):
        with self.assertRaises(ValueError) as raised:
            DockerCommandLineCodeExecutor(
                "python:3.12", extra_volumes={"/a": {"bind": "/b", "mode": "ro"}}, init_command='echo "x"'
            )
        profile = tomllib.loads(str(raised.exception).partition("\n\n")[2])["profiles"]["autogen"]
        mounts = [{"source": "/a", "target": "/b", "writable": False}]
        self.assertEqual(profile, {"image": "python:3.12", "mounts": mounts, "init": 'echo "x"'})
        with self.assertRaises(TypeError):
            CountersignCodeExecutor(workdir="x")

    def test_a_config_holds_no_token(self):
        self.need_autogen()
        executor = CountersignCodeExecutor(profile="data", timeout=5, token="secret", operator_token="secret")
        dumped = executor.dump_component()
        self.assertNotIn("secret", dumped.model_dump_json() + repr(executor) + repr(vars(executor)))
        with mock.patch.dict(os.environ, AUTOGEN_ALLOWED_PROVIDER_NAMESPACES="countersign"):
            self.assertEqual(CodeExecutor.load_component(dumped).dump_component(), dumped)
