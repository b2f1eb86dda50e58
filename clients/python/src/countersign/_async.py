import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._client import Client
from ._transport import Interrupt, StrPath

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(work: Callable[[Interrupt], T], tidy_seconds: float = 0) -> T:
    """Run work on a thread of its own: waits that last for days would fill the loop's shared pool.

    A cancellation interrupts the work, and gives it `tidy_seconds` to end.
    """
    interrupt = Interrupt()
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(interrupt))
            except BaseException as error:
                future.set_exception(error)

    thread = threading.Thread(target=run, name="countersign", daemon=True)
    thread.start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        interrupt.fire()
        if tidy_seconds:
            await asyncio.to_thread(thread.join, tidy_seconds)
        raise


def awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(lambda interrupt: method(self._client._interruptible(interrupt), *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class AsyncClient:
    """`Client` for asyncio, with the same arguments and methods. Cancelling a call ends it, and cancels no block."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        ca: StrPath | None = None,
        data: StrPath | None = None,
        patience: float = 300,
    ) -> None:
        self._client = Client(address, token=token, ca=ca, data=data, patience=patience)

    run = awaitable(Client.run)
    submit = awaitable(Client.submit)
    get = awaitable(Client.get)
    wait = awaitable(Client.wait)
    report = awaitable(Client.report)
    output = awaitable(Client.output)
    display = awaitable(Client.display)
    cancel = awaitable(Client.cancel)
    undo = awaitable(Client.undo)
    diff = awaitable(Client.diff)
    patch = awaitable(Client.patch)
    profiles = awaitable(Client.profiles)
    profile = awaitable(Client.profile)
    open_session = awaitable(Client.open_session)
    get_session = awaitable(Client.get_session)
    restart_session = awaitable(Client.restart_session)
    close_session = awaitable(Client.close_session)
    files = awaitable(Client.files)
    upload = awaitable(Client.upload)
    download = awaitable(Client.download)
    _roles = awaitable(Client._roles)
    _upload_many = awaitable(Client._upload_many)
