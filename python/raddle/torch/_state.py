"""What a model's Python objects held at one moment: to tell what has changed since, and to put it back."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from torch import Tensor

from raddle.torch._errors import UnsupportedError
from raddle.torch._holders import ATOMS, WHOLE, Holder, Items, find_holders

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


def _changed_keys(holder: Holder, new: Items) -> list[Any]:
    old = holder.items
    if len(old) == len(new) and all(map(operator.is_, old.values(), new.values())) and [*old] == [*new]:
        return []
    if len(old) != len(new) and hasattr(type(holder.owner), "__len__") and holder.pattern != "{0}.{1}":
        return [WHOLE]
    keys = [key for key in old | new if not _is_same(key, old.get(key, _ABSENT), new.get(key, _ABSENT))]
    return keys or [WHOLE] * ([*old] != [*new])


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

    def changes(self) -> list[Slot]:
        return [Slot(h, key) for h in self._holders if h.write for key in _changed_keys(h, h.read())]

    def restore(self) -> None:
        for holder in dict.fromkeys(slot.holder for slot in self.changes()):
            if holder.write:
                holder.write(holder.items)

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


def refuse_change(names: Iterable[str], deed: str = "changes") -> UnsupportedError:
    *first, last = [*dict.fromkeys(names)][:4]
    return UnsupportedError(
        f"the model reads {', '.join(first)}{' or ' * bool(first)}{last} and {deed} it, which the next call of a "
        "program would not see; keep the state in a buffer, or in a tensor of fixed shape that changes in place. "
        "If it is a cache that the first call fills, call the model once before you export it"
    )


class _Iterator:
    """Stands in for an iterator, which could not be turned back."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __iter__(self) -> "_Iterator":
        return self

    def __next__(self, *_: object) -> NoReturn:
        raise refuse_change([self._name], "advances")

    send = __next__


@contextmanager
def preserved(models: Sequence[object], adapt: Callable[[State], None]) -> Iterator[State]:
    """Lends the models out, after `adapt` has changed them. However that ends, they are afterwards as before."""
    original = State(models)
    try:
        for slot in original.slots(Iterator):
            if not original._found.get(id(slot.value)):
                slot.assign(_Iterator(slot.name))
        adapt(original)
        yield original.now() if original.changes() else original
    finally:
        original.restore()
