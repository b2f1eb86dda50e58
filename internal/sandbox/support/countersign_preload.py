"""Imports the modules with which a waiting block begins, in the process that will run it."""

import atexit
import gc
import io
import os
import sys


def preload(names: "list[str]") -> None:
    atexit.register(finalize_as_usual)  # the first to be registered is the last to run
    gc.disable()  # imports leave little garbage to look for
    try:
        for name in names:
            # Python shows some warnings only if __main__ causes them.
            exec("__import__(name)", {"__name__": "__main__", "name": name})
    except BaseException:
        os._exit(1)  # the block gets a cold start, and so its own traceback
    # Collecting these modules' objects as Python exits would take several times as long as most blocks do.
    gc.freeze()
    gc.enable()


def finalize_as_usual() -> None:
    """Frozen objects are never collected, nor is what they refer to. That must not leave a block's file unflushed."""
    try:
        objects = gc.get_objects()  # which leaves out the frozen ones
        closable = {kind for kind in set(map(type, objects)) if any(map(has_cleanup, kind.__mro__))}
        needed = any(type(made) in closable and not is_finished(made) for made in objects)
    except Exception:  # a class of the block's can be unhashable, for one
        needed = True
    if needed:
        gc.unfreeze()


def has_cleanup(kind: type) -> bool:
    return "__del__" in vars(kind) or "close" in vars(kind)


def is_finished(made: object) -> bool:
    """Whether closing an object would do nothing that shows."""
    if type(made) in (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper):
        # With -W or -X dev, Python warns of any file that is left open.
        return bool(made.closed or not (made.writable() or sys.warnoptions))  # type: ignore[attr-defined]
    return type(made) in (io.BytesIO, io.StringIO)
