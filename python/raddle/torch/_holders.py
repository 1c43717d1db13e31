"""Finds the Python objects that a model can reach, and how to read and write what each of them holds."""

import array
import functools
import gc
import pickle
import random
import site
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor

Items = dict[Any, Any]

#: The key of what is kept in one piece, such as an array's bytes.
WHOLE = object()
ATOMS = {type(None), bool, int, float, complex, str, bytes}

#: What these packages keep is their own affair, and taking back their changes could break them.
_FOUNDATIONS = {*sys.stdlib_module_names, "numpy", "raddle", "sympy", "torch"}
#: Modules among them whose objects only hold what they are given.
_CARRIERS = {"_thread", "argparse", "builtins", "collections", "functools", "types"}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())

# How an item is named, from the name of its owner and its key.
_ATTRIBUTE, _ITEM, _VARIABLE, _AS_OWNER = "{0}.{1}", "{0}[{1!r}]", "{1}", "{0}"


@dataclass(eq=False)
class Holder:
    """The items or the attributes of one object."""

    owner: Any
    read: Callable[[], Items]
    #: None if they cannot change.
    write: Callable[[Items], object] | None
    pattern: str
    name: str = ""
    #: As they were when the object was found.
    items: Items = field(init=False)

    def __post_init__(self) -> None:
        self.items = self.read()

    def name_of(self, key: Any) -> str:
        return self.name if key is WHOLE else self.pattern.format(self.name, key).lstrip(".")


def _refill(container: Any, items: Items) -> None:
    """Goes around the methods of a subclass, which may forbid it."""
    kind: Any = next(base for base in (OrderedDict, dict, list, deque, set) if isinstance(container, base))
    kind.clear(container)
    for key, value in items.items():
        if isinstance(container, dict):
            kind.__setitem__(container, key, value)
        else:
            (kind.add if kind is set else kind.append)(container, value)


def _by_name(
    owner: object,
    read: Callable[[], Items],
    assign: Callable[[Any, Any], object],
    delete: Callable[[Any], object],
    pattern: str = _ATTRIBUTE,
) -> Holder:
    def write(items: Items) -> None:
        present = read()
        for name in present.keys() - items.keys():
            delete(name)
        for name, value in items.items():
            if present.get(name, WHOLE) is not value:
                assign(name, value)

    return Holder(owner, read, write, pattern)


def _variables(owner: object, namespace: Items, names: Iterable[str], pattern: str) -> Holder:
    def read() -> Items:
        return {name: namespace[name] for name in names if name in namespace}

    return _by_name(owner, read, namespace.__setitem__, namespace.__delitem__, pattern)


def _members(owner: object, descriptors: Mapping[str, Any], pattern: str) -> Holder:
    def read() -> Items:
        items = {}
        for name, descriptor in descriptors.items():
            # It may be empty.
            with suppress(AttributeError, ValueError):
                items[name] = descriptor.__get__(owner)
        return items

    def assign(name: str, value: object) -> None:
        descriptors[name].__set__(owner, value)

    return _by_name(owner, read, assign, lambda name: descriptors[name].__delete__(owner), pattern)


def _whole(owner: object, get: Callable[[], object], put: Callable[[Any], object]) -> Holder:
    return Holder(owner, lambda: {WHOLE: get()}, lambda items: put(items[WHOLE]), _AS_OWNER)


def _generator(owner: object, get: Callable[[], object], put: Callable[[Any], object]) -> Holder:
    return _whole(owner, lambda: pickle.dumps(get()), lambda data: put(pickle.loads(data)))


def _fixed(owner: object, parts: Iterable[object], pattern: str = _AS_OWNER) -> Holder:
    return Holder(owner, dict(enumerate(parts)).copy, None, pattern)


def _contents(x: Any) -> Holder | None:
    """What an object of a built-in type, or of NumPy's, holds beside its attributes."""
    kind = type(x)
    if issubclass(kind, dict):
        items: Any = OrderedDict.items if issubclass(kind, OrderedDict) else dict.items
        return Holder(x, lambda: dict(items(x)), partial(_refill, x), _ITEM)
    if issubclass(kind, list | deque):
        return Holder(x, lambda: dict(enumerate(x)), partial(_refill, x), _ITEM)
    if issubclass(kind, set):
        return Holder(x, lambda: {item: item for item in x}, partial(_refill, x), _AS_OWNER)
    if issubclass(kind, tuple | frozenset):
        return _fixed(x, x, _ITEM)
    if kind in (bytearray, array.array):
        return _whole(x, lambda: x[:], partial(x.__setitem__, slice(None)))
    if issubclass(kind, np.ndarray) and x.flags.writeable:
        if x.dtype.hasobject:
            return _fixed(x, x.flat, _ITEM)
        return _whole(x, x.tobytes, lambda data: np.copyto(x, np.ndarray(x.shape, x.dtype, data)))
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _generator(x, x.getstate, x.setstate)
    if kind is np.random.RandomState:
        return _generator(x, partial(x.get_state, legacy=False), x.set_state)
    if kind is np.random.Generator:
        return _generator(x, lambda: x.bit_generator.state, partial(setattr, x.bit_generator, "state"))
    if kind in (MethodType, BuiltinMethodType):
        return _fixed(x, [x.__self__, getattr(x, "__func__", None)])
    if kind is partial:
        return _fixed(x, [x.func, x.args, x.keywords])
    if kind in (property, staticmethod, classmethod):
        return _fixed(x, gc.get_referents(x))
    return None


def _memo(function: Any) -> Iterator[Holder]:
    """Of `functools.cache`, which can forget all of its results but not a single one."""
    yield _whole(function, lambda: function.cache_info().currsize, lambda _: function.cache_clear())
    parts = [part for part in gc.get_referents(function) if part is not vars(function)]
    results = (result for part in parts for result in (part.values() if type(part) is dict else [part]))
    yield _fixed(function, results)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_foundation(module: object) -> bool:
    return str(module).partition(".")[0] in _FOUNDATIONS


def _is_foreign(kind: type) -> bool:
    return not all(_is_foundation(base.__module__) for base in kind.__mro__)


class _Search:
    def __init__(self, roots: list[tuple[str, object]]) -> None:
        self.found: dict[int, list[Holder]] = {}
        #: The modules that define the model and its layers.
        self._homes = {getattr(root, "__module__", None) for _, root in roots}
        self._tables: set[int] = set()
        waiting = deque(roots)
        while waiting:
            name, x = waiting.popleft()
            if id(x) in self.found or x is sys.modules:
                continue
            holders = self.found[id(x)] = list(self._holders_of(x))
            for holder in holders:
                holder.name = holder.name or name
                if id(x) in self._tables:
                    holder.name, holder.pattern = name.rpartition(".")[0], _ATTRIBUTE
                items = holder.items.items()
                waiting += [(holder.name_of(key), y) for key, y in items if type(y) not in ATOMS and key is not WHOLE]

    def _is_the_models(self, module: str) -> bool:
        """Whether to look into a module's variables and classes. Other packages keep registries and imports there."""
        file = vars(sys.modules[module]).get("__file__") if sys.modules.get(module) else None
        return not _is_foundation(module) and (module in self._homes or not str(file).startswith(_INSTALLED))

    def _holders_of(self, x: Any) -> Iterator[Holder]:
        kind = type(x)
        if issubclass(kind, ModuleType | FakeTensor):
            return
        if issubclass(kind, type):
            if self._is_the_models(x.__module__):
                holder = _by_name(x, vars(x).copy, partial(type.__setattr__, x), partial(type.__delattr__, x))
                holder.name = x.__name__
                yield from (holder, _fixed(x, x.__bases__))
            return
        if contents := _contents(x):
            yield contents
        if kind is FunctionType:
            yield from self._scopes_of(x)
        elif kind is functools._lru_cache_wrapper:
            if _is_foundation(x.__module__):
                return
            yield from _memo(x)
        elif issubclass(kind, torch.nn.Module):
            self._homes.add(kind.__module__)
            self._tables.update(id(vars(x).get(table)) for table in ("_modules", "_parameters", "_buffers"))
        if issubclass(kind, torch.nn.Module | torch.Tensor) or kind.__module__ in _CARRIERS or _is_foreign(kind):
            yield from _attributes_of(x)

    def _scopes_of(self, function: FunctionType) -> Iterator[Holder]:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            yield _members(cell, {name: vars(CellType)["cell_contents"]}, _VARIABLE)
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield Holder(function, (dict(defaults) | (function.__kwdefaults__ or {})).copy, None, _VARIABLE)
        if not self._is_the_models(function.__globals__.get("__name__", "")):
            return
        names = dict.fromkeys(_names_in(code))
        yield _variables(function, function.__globals__, names, _VARIABLE)
        modules = [scope.get(name) for scope in (function.__globals__, sys.modules) for name in names]
        seen = set()
        for module in modules:
            if type(module) is ModuleType and module not in seen and self._is_the_models(module.__name__):
                seen.add(module)
                holder = _variables(module, vars(module), names, module.__name__ + ".{1}")
                modules += holder.items.values()
                yield holder


def _attributes_of(x: Any) -> Iterator[Holder]:
    kind = type(x)
    with suppress(AttributeError):
        attributes = x.__dict__ if kind.__module__ == "_thread" else object.__getattribute__(x, "__dict__")
        yield _by_name(x, attributes.copy, attributes.__setitem__, attributes.__delitem__)
    slots = {
        name: member
        for base in kind.__mro__
        if vars(base).get("__slots__")
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }
    if slots:
        yield _members(x, slots, _ATTRIBUTE)
    if _is_foreign(kind):
        yield _fixed(x, [kind])


def find_holders(models: Iterable[object]) -> dict[int, list[Holder]]:
    """By the `id` of each object that the models reach."""
    shared = [("Python's random state", vars(random)["_inst"]), ("NumPy's random state", np.random.mtrand._rand)]
    return _Search([*(("", model) for model in models), *shared]).found
