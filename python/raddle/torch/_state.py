"""What a model's Python objects held at one moment: to tell what has changed since, and to put it back."""

import io
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor

from raddle.torch._errors import UnsupportedError
from raddle.torch._holders import ATOMS, WHOLE, Holder, find_holders

_ABSENT = object()


@dataclass(frozen=True)
class Slot:
    """An attribute, an item or a variable."""

    holder: Holder
    key: Any

    @property
    def name(self) -> str:
        return self.holder.name_of(self.key)

    @property
    def value(self) -> Any:
        return self.holder.items.get(self.key)

    def assign(self, value: object) -> None:
        if self.holder.write and not self.is_whole:
            self.holder.write(self.holder.read() | {self.key: value})

    @property
    def is_whole(self) -> bool:
        return self.key is WHOLE


def _is_same(key: Any, old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and (key is WHOLE or type(old) in ATOMS) and old == new)


def _changed_keys(holder: Holder) -> list[Any]:
    old, new = holder.items, holder.read()
    if len(old) == len(new) and all(map(operator.is_, old.values(), new.values())) and old.keys() == new.keys():
        return []
    # An import or a registration happens once in a process, and must stay.
    new = {k: x for k, x in new.items() if k in old or not any(issubclass(type(y), type | ModuleType) for y in (k, x))}
    keys = [key for key in old | new if not _is_same(key, old.get(key, _ABSENT), new.get(key, _ABSENT))]
    is_resized = issubclass(type(holder.owner), list | deque | set) and old.keys() != new.keys()
    return [WHOLE] if is_resized or (not keys and issubclass(type(holder.owner), dict) and [*old] != [*new]) else keys


class State:
    def __init__(self, models: Sequence[object]) -> None:
        self._models = models
        self._found = find_holders(models)
        self._holders = [holder for holders in self._found.values() for holder in holders]

    def now(self) -> "State":
        return State(self._models)

    def slots(self, kind: Any = object) -> list[Slot]:
        """Those that hold an object of that class."""
        return [Slot(h, key) for h in self._holders for key, x in h.items.items() if issubclass(type(x), kind)]

    def slots_holding(self, slot: Slot) -> list[Slot]:
        """The slot itself, or for a container that changes as a whole, the slots that hold the container."""
        return [other for other in self.slots() if other.value is slot.holder.owner] if slot.is_whole else [slot]

    def objects(self, kind: Any) -> list[Any]:
        owners = (holders[0].owner for holders in self._found.values() if holders)
        return [owner for owner in owners if issubclass(type(owner), kind)]

    def iterators(self) -> list[Slot]:
        """Those whose position cannot be read."""
        slots = self.slots(Iterator)
        return [slot for slot in slots if not self._found.get(id(slot.value)) and not isinstance(slot.value, io.IOBase)]

    def changes(self) -> list[Slot]:
        return [Slot(h, key) for h in self._holders if h.write for key in _changed_keys(h)]

    def restore(self) -> None:
        for holder in dict.fromkeys(slot.holder for slot in self.changes()):
            if holder.write:
                holder.write(holder.items)
        # It may hold fake copies of real weights.
        torch.clear_autocast_cache()

    def differences(self, later: "State", are_alike: Callable[[Tensor, Tensor], bool]) -> list[Slot]:
        """The changes, without those that replace an object by one that holds the same."""
        compared: set[tuple[int, int]] = set()

        def is_alike(key: Any, old: Any, new: Any) -> bool:
            if _is_same(key, old, new) or (id(old), id(new)) in compared:
                return True
            if isinstance(old, Tensor) and isinstance(new, Tensor):
                return are_alike(old, new)
            ours, theirs = self._found.get(id(old), []), later._found.get(id(new), [])
            if key is WHOLE or type(old) is not type(new) or len(ours) != len(theirs):
                return False
            if not ours:
                return (old == new) is True
            compared.add((id(old), id(new)))
            alike = all(
                [*a.items] == [*b.items] and all(is_alike(key, a.items[key], b.items[key]) for key in a.items)
                for a, b in zip(ours, theirs, strict=True)
            )
            compared.remove((id(old), id(new)))
            return alike

        def has_changed(slot: Slot) -> bool:
            old, new = (items.get(slot.key, _ABSENT) for items in (slot.holder.items, slot.holder.read()))
            return slot.key is WHOLE or not is_alike(slot.key, old, new)

        return list(filter(has_changed, self.changes()))


def refuse_changes(slots: Sequence[Slot], deed: str | None = None) -> UnsupportedError:
    *others, last = [*dict.fromkeys(slot.name for slot in slots)][:4]
    names = f"{', '.join(others)} or {last}" if others else last
    remedy = (
        "give it an empty StaticCache whose early_initialization has been called"
        if any(
            kind.__module__ == "transformers.cache_utils" for slot in slots for kind in type(slot.holder.owner).__mro__
        )
        else "keep the state in a buffer, or in a tensor of fixed shape that changes in place. "
        "If the first call only fills a table, call the model once before you export it"
    )
    deed = deed or ("changes" if slots[0].is_whole else "assigns to")
    return UnsupportedError(
        f"the model reads {names} and {deed} it, which a program's next call would not see; {remedy}"
    )


class _Iterator:
    """Stands in for an iterator, which could not be turned back."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def __iter__(self) -> "_Iterator":
        return self

    def __next__(self, *_: object) -> NoReturn:
        raise refuse_changes([self._slot], "advances")

    send = __next__


@contextmanager
def preserved(models: Sequence[object], adapt: Callable[[State], AbstractContextManager[None]]) -> Iterator[State]:
    """Lends the models out, after `adapt` has changed them. However that ends, they are afterwards as before."""
    original = State(models)
    try:
        for slot in original.iterators():
            slot.assign(_Iterator(slot))
        with adapt(original):
            yield original.now() if original.changes() else original
    finally:
        original.restore()
