import asyncio
import base64
import inspect
import sys
import unittest
from dataclasses import field, make_dataclass
from types import SimpleNamespace
from unittest import mock

from pydantic import BaseModel
from support import Case

from countersign.ag2 import CodeEnvironment  # isort: skip
from countersign.tools import CodeRunner  # isort: skip

SHOW_A_PAGE = "class Page:\n    def _repr_html_(self): return '<b>8</b>'\ndisplay(Page())"


def adk_stand_in():
    """The few names of ADK's that the executor uses."""
    files = ("output_files", list, field(default_factory=list))
    names = SimpleNamespace(
        BaseCodeExecutor=type("BaseCodeExecutor", (BaseModel,), {"__module__": __name__}),
        File=make_dataclass("File", ["name", "content", "mime_type"]),
        CodeExecutionInput=object,
        CodeExecutionResult=make_dataclass("Result", [("stdout", str, ""), ("stderr", str, ""), files]),
    )
    package = "google.adk.code_executors"
    return mock.patch.dict(
        sys.modules, dict.fromkeys(["google", "google.adk", package, package + ".code_execution_utils"], names)
    )


class Adapters(Case, unittest.IsolatedAsyncioTestCase):
    def runner(self, **options):
        runner = CodeRunner(on_pending=lambda submission: self.server.approve(submission.blocks[0].id), **options)
        self.addCleanup(runner.close)
        return runner

    def test_a_typed_function(self):
        runner = self.runner()
        run_code = runner.tool()
        self.assertEqual(
            str(inspect.signature(run_code)), "(code: str, language: str = 'python', reason: str = '') -> str"
        )
        self.assertIn("There is no network", run_code.__doc__)
        self.assertRegex(run_code("echo 42 > n", "sh", "雪" * 9000), r"succeeded.\nWrote: n \(3 B, created\)")
        self.assertIn("The block is empty", run_code(" "))
        runner.close()
        self.assertRegex(run_code("print(1)"), r"^A new sandbox is ready, which has no files[^.]*not run[^.]*\.$")
        self.assertTrue(run_code("print(1)").endswith("Output:\n1\n"))

    async def test_cancelling_a_call_withdraws_its_block(self):
        loop, submissions = asyncio.get_running_loop(), asyncio.Queue()
        runner = CodeRunner(on_pending=lambda submission: loop.call_soon_threadsafe(submissions.put_nowait, submission))
        self.addCleanup(runner.close)
        call = asyncio.create_task(runner.async_tool()("print(1)"))
        block = (await submissions.get()).blocks[0]
        call.cancel()
        with self.assertRaises(asyncio.CancelledError):
            await call
        self.assertEqual(self.client.wait(block.id, 60).status, "cancelled")

    async def test_ag2(self):
        environment = CodeEnvironment(self.runner())
        self.assertEqual(environment.supported_languages, ("python", "bash", "javascript"))
        self.assertIn("There is no network", environment.description.format(languages=""))
        result = await environment.run("echo no; exit 3", "bash", context=None)
        self.assertEqual((result.exit_code, result.output[-3:]), (3, "no\n"))

    def test_adk(self):
        with adk_stand_in():
            from countersign.adk import CountersignCodeExecutor
        executor = CountersignCodeExecutor(runner=self.runner())

        def execute(conversation, code):
            context = SimpleNamespace(session=SimpleNamespace(app_name="app", user_id="user", id=conversation))
            return executor.execute_code(context, SimpleNamespace(code=code, input_files=[]))

        result = execute("a", f"import sys; open('f', 'w'); print('a warning', file=sys.stderr)\n{SHOW_A_PAGE}")
        self.assertEqual((result.stderr, base64.b64decode(result.output_files[0].content)), ("", b"<b>8</b>"))
        self.assertIn("FileNotFoundError", execute("b", "open('f')").stderr)
        with self.assertRaises(ValueError):
            CountersignCodeExecutor(optimize_data_file=True)
        self.assertGreater(executor.error_retry_attempts, 1000)

        async def as_an_old_release_does():
            execute("a", "print(1)")

        with self.assertRaisesRegex(RuntimeError, "async_tool"):
            asyncio.run(as_an_old_release_does())
