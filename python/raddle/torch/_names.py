"""The names of an exported function's arguments and results, which follow the model's own."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any


def _keys(spec: Any) -> list[str] | None:
    """The keys of a dict, a named tuple or a dataclass; None for a sequence."""
    context = getattr(spec.context, "_fields", spec.context)
    if not isinstance(context, list | tuple) or not context:
        return None
    keys = context[0] if isinstance(context[0], list) else context
    return [*map(str, keys)] if len(keys) == spec.num_children else None


def _paths(spec: Any, name: str) -> Iterator[str]:
    if spec.is_leaf():
        yield name
    for key, child in zip(_keys(spec) or count(), spec.children(), strict=False):
        yield from _paths(child, f"{name}.{key}" if name else str(key))


def of_arguments(function: Callable[..., Any], spec: Any) -> list[str]:
    """A name for each leaf of the pytree `(args, kwargs)`, such as "tokens" or "caches.0"."""
    positional, keywords = spec.children()
    names = []
    for name, given in inspect.signature(function).bind_partial(*positional.children()).arguments.items():
        parts = {f"{name}.{n}": part for n, part in enumerate(given)} if isinstance(given, tuple) else {name: given}
        names += [path for key, part in parts.items() for path in _paths(part, key)]
    return [*names, *_paths(keywords, "")]


def of_results(spec: Any) -> list[str]:
    """A name for each leaf of what the model returns, such as "logits", "result" or "result.1"."""
    return [*_paths(spec, "" if _keys(spec) else "result")]


class Distinct:
    """Adds underscores to a name that is taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {"", *taken}

    def __call__(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
