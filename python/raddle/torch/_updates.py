"""Updates an input in place at each step that changes it.

AOTAutograd makes each update a new tensor, and copies the last one into the input. Within one part the compiler undoes
that. Across parts, and around a custom op, it would copy the whole of a KV cache for each row that is written.
"""

import math
import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch.fx import Graph, Node

from raddle.torch._compat import auto_functionalized_v2
from raddle.torch._nodes import asks_for_size, example, is_write, source_of, storages_in
from raddle.torch._partition import Part, Partition
from raddle.torch._sizes import same

aten = torch.ops.aten


def _base_of(node: Node) -> Node | None:
    """If `node` is what a custom op has made of one of its operands, that operand."""
    if node.target is not operator.getitem or source_of(node).target is not auto_functionalized_v2:
        return None
    call: Any = source_of(node)
    position: Any = node.args[1]
    from_end = len(example(call)) - position
    return call.kwargs["_all_bases"][-from_end] if from_end <= len(call.kwargs["_all_bases"]) else None


def _versions(write: Node) -> list[Node]:
    """The values that lead from the input to the one that is written, and that could lie in its memory."""
    buffer, versions = source_of(write), []
    fake, node = example(buffer), write.args[1]
    while isinstance(node, Node) and node is not buffer:
        own = example(node)
        is_alike = isinstance(own, torch.Tensor) and (own.dtype, own.device) == (fake.dtype, fake.device)
        if is_alike and same(own.shape, fake.shape) and same(own.stride(), fake.stride()):
            versions.append(node)
        node = _base_of(node) or next(iter(node.args), None)
    return versions[::-1] if node is buffer else []


class _Input:
    def __init__(self, partition: Partition, places: dict[Node, int], write: Node) -> None:
        self._partition, self._places, self._write, self._buffer = partition, places, write, source_of(write)

    def _reads(self, node: Node, user: Node) -> Iterator[float]:
        """The numbers of the steps that read the memory of `node` through `user`."""
        if user.op == "output":
            yield math.inf
        elif user in self._places and not (is_write(user) and user.args[1] is not node) and not asks_for_size(user):
            yield self._places[user]
        if not is_write(user) and (
            user in self._partition.views or storages_in(example(user)) & storages_in(example(node))
        ):
            for further in user.users:
                yield from self._reads(user, further)

    def _last_read(self, node: Node, besides: Node | None = None) -> float:
        return max((step for user in node.users if user is not besides for step in self._reads(node, user)), default=-1)

    def update_in_place(self) -> None:
        end, versions = self._places[self._write], _versions(self._write)
        for version, following in pairwise([*versions, self._write]):
            step = self._places.get(version, math.inf)
            if step > end or self._last_read(version) > (end if following is not self._write else len(self._places)):
                continue
            if _base_of(version) is self._buffer:
                self._hand_to_custom_op(version)
            elif step < self._places.get(following, step) and following is not self._write:
                self._write_early(version)

    def _hand_to_custom_op(self, version: Node) -> None:
        call: Any = source_of(version)
        bases, operands = call.kwargs["_all_bases"], list[Node]()
        torch.fx.map_arg(call.kwargs, operands.append)
        if operands.count(self._buffer) > 1 or self._last_read(self._buffer, besides=call) >= self._places[call]:
            return
        cloned = call.kwargs.get("_only_clone_these_bases", range(len(bases)))
        call.update_kwarg("_only_clone_these_bases", tuple(n for n in cloned if bases[n] is not self._buffer))
        version.replace_all_uses_with(self._buffer)
        if source_of(self._write, 1) is self._buffer:
            part: Any = self._partition.steps[self._places[self._write]]
            del part.nodes[self._write]
            self._write.replace_all_uses_with(self._buffer)

    def _write_early(self, version: Node) -> None:
        step = self._places[version]
        part = self._partition.steps[step]
        sides = {user: {read > step for read in self._reads(version, user)} for user in version.users}
        if not isinstance(part, Part) or self._last_read(self._buffer) > step or {False, True} in sides.values():
            return
        version.replace_all_uses_with(self._buffer, lambda user: True in sides[user])
        with version.graph.inserting_after(version):
            write = version.graph.call_function(aten.copy_.default, (self._buffer, version))
        write.meta = self._write.meta.copy()
        part.nodes[write] = None


def update_in_place(graph: Graph, partition: Partition) -> None:
    """Changes the graph so that it is right only if the partition's steps run in their order."""
    if len(partition.steps) < 2:
        return
    places = {
        node: number
        for number, step in enumerate(partition.steps)
        for node in (step.nodes if isinstance(step, Part) else [step])
    }
    # A write that PyTorch runs, such as one from another device, stays as it is.
    for write in [node for node in places if is_write(node) and isinstance(partition.steps[places[node]], Part)]:
        _Input(partition, places, write).update_in_place()
    partition.steps = [step for step in partition.steps if not isinstance(step, Part) or step.nodes]
