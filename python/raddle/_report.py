"""Reports where a function's work goes, and which kernels the compiler chose for it."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from raddle import _compiler, _native, _progress

#: The shapes of all arguments in order, or by argument number. None leaves a size or a shape open.
Shapes = Sequence[Sequence[int | None] | None] | Mapping[int, Sequence[int | None]]


@dataclass(frozen=True)
class Report:
    """A report prints as tables. None of its figures is a measured time."""

    text: str
    json: str = field(repr=False)
    html: str = field(repr=False)

    @cached_property
    def data(self) -> dict[str, Any]:
        """The parsed form of `json`."""
        parsed: dict[str, Any] = json.loads(self.json)
        return parsed

    def save(self, path: str | os.PathLike[str]) -> None:
        """The extension selects the format. The file is written atomically."""
        forms = {".txt": self.text, ".json": self.json, ".html": self.html}
        extension = os.path.splitext(path)[1].lower()
        if extension not in forms:
            raise ValueError(f"a report's file must end in .txt, .json or .html, but is {os.fspath(path)!r}")
        _native.write_file(os.fsencode(Path(path).absolute()), forms[extension])

    def __repr__(self) -> str:
        return self.text


def _numbered(shapes: Shapes) -> list[tuple[int, list[int]]]:
    numbered = []
    for number, shape in shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes):
        if shape is None:
            continue
        if number < 0 or not isinstance(shape, Sequence) or any(size is not None and size < 0 for size in shape):
            raise ValueError(f"shapes needs a sequence of sizes for each argument, but has {shape!r} for {number}")
        numbered.append((number, [-1 if size is None else size for size in shape]))
    return numbered


def make_report(
    source: _compiler.Source,
    target: str | None,
    shapes: Shapes,
    function: str | None = None,
    attention: str = "fused",
    tuning: str | os.PathLike[str] | None = None,
    weights: Mapping[str, npt.NDArray[np.uint8]] | None = None,
    batch_invariant: bool = False,
) -> Report:
    text, name = _compiler.read_source(source)
    tuned = None if tuning is None else _compiler.read_tuning(tuning)
    target, decompose = _compiler.choose_target(target), _compiler.decomposes(attention)
    request = _native.Request(text, name, list((weights or {}).items()), target, decompose, tuned)
    request.batch_invariant = batch_invariant
    with _progress.showing("compiling", "kernels") as progress:
        return Report(*_native.report(request, function or "", _numbered(shapes), progress))


def report(
    source: _compiler.Source,
    target: str | None = None,
    *,
    function: str | None = None,
    shapes: Shapes = (),
    attention: Literal["fused", "decomposed"] = "fused",
    tuning: str | os.PathLike[str] | None = None,
    batch_invariant: bool = False,
) -> Report:
    """Compiles as `compile` does, and reports on one function. It assumes values for sizes that `shapes` omits."""
    return make_report(source, target, shapes, function, attention, tuning, batch_invariant=batch_invariant)
