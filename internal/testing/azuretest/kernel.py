"""Stands in for a session's Jupyter kernel: keeps variables, and gives the last expression's value."""

import ast
import contextlib
import io
import json
import os
import sys
import traceback
import types


def serve() -> None:
    for fd in (3, 4):
        os.set_inheritable(fd, False)
    requests, replies = open(3, encoding="utf-8"), open(4, "w")
    variables = vars(sys.modules["__main__"])
    for line in requests:
        stdout, stderr, value, status = io.StringIO(), io.StringIO(), None, "Succeeded"
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            try:
                tree = ast.parse(json.loads(line))
                last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
                exec(compile(tree, "<cell>", "exec"), variables)
                if isinstance(last, ast.Expr):
                    value = eval(compile(ast.Expression(last.value), "<cell>", "eval"), variables)
            except BaseException:
                status = "Failed"
                traceback.print_exc()
        if not isinstance(value, int | str):
            value = "" if value is None else repr(value)
        reply = {"status": status, "stdout": stdout.getvalue(), "stderr": stderr.getvalue(), "value": value}
        print(json.dumps(reply), file=replies, flush=True)


own, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
serve()
