"""Turns what a program shows into files in one folder, which Countersign returns with the block's result."""

from __future__ import annotations

import base64
import functools
import io
import itertools
import os
import re
import sys
from types import ModuleType
from typing import Any

# The forms that are kept, the most useful first, with the method by which an object offers each.
FORMS = {
    "image/png": ("png", "_repr_png_"),
    "image/jpeg": ("jpg", "_repr_jpeg_"),
    "image/svg+xml": ("svg", "_repr_svg_"),
    "text/html": ("html", "_repr_html_"),
}
# The forms that are printed in place of an object's name.
TEXTS = {"text/markdown": "_repr_markdown_", "text/latex": "_repr_latex_"}
OBJECT_NAME = re.compile(r"<[^\n]*>")

# In a notebook this names the workspace, which also gets a copy of each figure.
notebook_workspace = ""


def save(data: bytes, extension: str) -> None:
    folder = os.environ["SANDBOX_DISPLAYS"]
    os.makedirs(folder, exist_ok=True)
    taken = {name.partition(".")[0] for place in (folder, notebook_workspace) if place for name in os.listdir(place)}
    name = next(stem for n in itertools.count(1) if (stem := f"figure-{n}") not in taken) + "." + extension
    with open(os.path.join(folder, name), "wb", buffering=0) as file:
        try:
            whole = file.write(data) == len(data)
        except OSError:
            whole = False
        if not whole:  # the folder is full, and an empty file counts as one that was left out
            file.truncate(0)
    if notebook_workspace:
        with open(os.path.join(notebook_workspace, name), "wb") as copy:
            copy.write(data)
        print(f"[figure saved as {name}]")


def show_bundle(bundle: dict[str, Any]) -> None:
    """Shows one of Jupyter's bundles, which holds the same thing in several forms."""
    text = bundle.get("text/plain", "")
    only_a_name = not text or OBJECT_NAME.fullmatch(text)
    if only_a_name:
        text = next((bundle[form] for form in TEXTS if form in bundle), text)
    if text:
        print(text)
    # A table, for one, has HTML too, but its text says as much.
    form = next((form for form in FORMS if form in bundle and (only_a_name or form != "text/html")), None)
    if form:
        data = bundle[form]
        if isinstance(data, str):
            data = base64.b64decode(data) if form in ("image/png", "image/jpeg") else data.encode()
        save(data, FORMS[form][0])


def show_figure(figure: Any, *_: object, **__: object) -> None:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    save(image.getvalue(), "png")


def show_open_figures(pyplot: Any) -> Any:
    """Shows and closes matplotlib's figures, and returns the one that was current."""
    current = pyplot.gcf() if pyplot.get_fignums() else None
    try:
        for number in pyplot.get_fignums():
            show_figure(pyplot.figure(number))
    finally:
        pyplot.close("all")
    return current


def display(*objects: Any, **_: object) -> None:
    for shown in objects:
        if isinstance(shown, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
            show_figure(shown)
            continue
        bundle = {"text/plain": repr(shown)}
        methods = {form: method for form, (_, method) in FORMS.items()} | TEXTS | {"": "_repr_mimebundle_"}
        for form, method in methods.items():
            data = getattr(shown, method)() if hasattr(type(shown), method) else None
            if isinstance(data, tuple):  # it comes with metadata
                data = data[0]
            if data:
                bundle.update({form: data} if form else data)
        show_bundle(bundle)


def connect_pyplot(pyplot: Any, in_kernel: bool) -> None:
    own_show, own_savefig = pyplot.show, pyplot.savefig
    last_shown = None

    @functools.wraps(own_show)
    def show(*args: object, **options: object) -> None:
        nonlocal last_shown
        if in_kernel and "inline" in pyplot.get_backend():
            own_show(*args, **options)
        else:
            last_shown = show_open_figures(pyplot) or last_shown

    @functools.wraps(own_savefig)
    def savefig(*args: object, **options: object) -> Any:
        # A program that saves a figure just after showing it means that figure, and not a new, blank one.
        saves = last_shown.savefig if last_shown and not pyplot.get_fignums() else own_savefig
        return saves(*args, **options)

    pyplot.show, pyplot.savefig = show, savefig
    if not in_kernel and (figures := sys.modules.get("matplotlib.figure")):
        figures.Figure.show = show_figure


class ImageViewer:
    """What Pillow's Image.show uses."""

    def show(self, image: Any, **_: object) -> bool:
        save(image._repr_png_(), "png")
        return True


def connect(module: ModuleType, in_kernel: bool = False) -> None:
    """Has a library show things here, in place of on a screen that the sandbox lacks."""
    if module.__name__ == "matplotlib.pyplot":
        connect_pyplot(module, in_kernel)
    elif module.__name__ == "PIL.ImageShow":
        module.register(ImageViewer(), 0)
    else:
        vars(module)["display"] = display
