"""Turns the options of AutoGen's executors that only an operator may set into the profile lines that set them."""

import json
from collections.abc import Callable
from typing import Any


def _toml(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _mounts(volumes: dict[str, dict[str, str]]) -> str:
    entries = [
        f"{{ source = {_toml(source)}, target = {_toml(v.get('bind'))}, "
        f"writable = {json.dumps(v.get('mode', 'rw') == 'rw')} }}"
        for source, v in volumes.items()
    ]
    return f"mounts = [{', '.join(entries)}]"


def _functions(functions: list[Any]) -> str:
    names = ", ".join(getattr(getattr(f, "func", f), "__name__", "the function") for f in functions)
    packages = sorted({package for f in functions for package in getattr(f, "python_packages", ())})
    lines = f'helpers = "functions.py"  # a file that defines {names}'
    return f"{lines}\npackages = {json.dumps(packages)}  # then run `countersign profiles build`" if packages else lines


_LINES: dict[str, Callable[[Any], str]] = {
    "image": lambda image: f"image = {_toml(image)}",
    "bind_dir": lambda folder: f"work_dir = {_toml(folder)}  # each session gets a folder in it",
    "extra_volumes": _mounts,
    "extra_hosts": lambda hosts: (
        f"extra_hosts = {{ {', '.join(f'{_toml(k)} = {_toml(v)}' for k, v in hosts.items())} }}"
    ),
    "device_requests": lambda _: 'gpus = "all"',
    "init_command": lambda command: f"init = {_toml(command)}",
    "functions": _functions,
    "functions_module": lambda _: 'helpers = "functions.py"  # blocks always import it as functions',
    "virtual_env_context": lambda env: f'backend = "local"\nvenv = {_toml(getattr(env, "env_dir", env))}',
    "kernel_name": lambda _: "notebook = true  # the kernel is the image's Python",
    "jupyter_server": lambda _: 'notebook = true\npackages = ["ipykernel"]  # then run `countersign profiles build`',
}
# Asking for these is asking for what Countersign does anyway.
_DEFAULTS = {"image": "python:3-slim", "functions_module": "functions", "kernel_name": "python3"}


def advice(lines: str) -> str:
    return f'Have the operator add this to countersign.toml, and pass profile="autogen":\n\n[profiles.autogen]\n{lines}'


def refuse(options: dict[str, Any]) -> None:
    """Raise an error if any of the options asks for something."""
    if unknown := options.keys() - _LINES.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if asked := {name: value for name, value in options.items() if value and value != _DEFAULTS.get(name)}:
        lines = "\n".join(_LINES[name](value) for name, value in asked.items())
        raise ValueError(f"Only the operator may choose a sandbox's {', '.join(asked)}. {advice(lines)}")
