"""The few names of AutoGen's that the executor uses, so that it is tested where AutoGen is not installed."""

import sys
from concurrent.futures import Future
from dataclasses import make_dataclass
from types import SimpleNamespace


class CancellationToken:
    def __init__(self):
        self.future = Future()
        self.cancel = self.future.cancel
        self.is_cancelled = self.future.cancelled

    def add_callback(self, callback):
        self.future.add_done_callback(lambda _: callback())


class Component:
    def __class_getitem__(cls, config):
        return cls


class CodeExecutor:
    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *exception):
        await self.stop()


def install():
    sys.modules["autogen_core"] = SimpleNamespace(CancellationToken=CancellationToken, Component=Component)
    sys.modules["autogen_core.code_executor"] = SimpleNamespace(
        CodeBlock=make_dataclass("CodeBlock", ["code", "language"]),
        CodeResult=make_dataclass("CodeResult", ["exit_code", "output"]),
        CodeExecutor=CodeExecutor,
    )
