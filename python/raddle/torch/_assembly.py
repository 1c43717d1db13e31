"""Builds the graph that a compiled function runs: calls of Raddle's parts, with PyTorch's ops between them."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.proxy import GraphAppendingTracer

from raddle.torch._builder import ELEMENTS, Builder, Value, stored_as
from raddle.torch._compat import PythonReferenceAnalysis, sympy_interp
from raddle.torch._importer import Importer, shape_env_of
from raddle.torch._nodes import asks_for_size, example, is_number, is_write, source_of
from raddle.torch._partition import Part, Partition
from raddle.torch._runner import ALIGNMENT, NUMBER_TYPE, Argument, Build, PartCode, Result, Runner, sizes_of
from raddle.torch._sizes import formula, is_dense, is_static, memory_order, traced


def dense_in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    return tensor.permute(*order).contiguous()


class Assembly:
    def __init__(self, module: GraphModule, partition: Partition, build: Build) -> None:
        self.partition = partition
        self.shape_env = shape_env_of(module.graph)
        self.graph = Graph()
        self.traced_symbols: dict[sympy.Symbol, int | None] = {}
        self._build, self._module = build, module
        self._copies: dict[Node, Node] = {}
        self._symbols: dict[sympy.Symbol, Callable[[], Node]] = {}

    def finish(self) -> GraphModule:
        nodes = self._module.graph
        for step in [*nodes.find_nodes(op="placeholder"), *self.partition.steps, nodes.output_node()]:
            if isinstance(step, Part):
                self._call(step)
            else:
                self._note_symbols(step, self.copy(step))
        return GraphModule(self._module, self.graph)

    def copy(self, node: Node) -> Node:
        if node not in self._copies:
            if asks_for_size(node) and source_of(node) not in self._copies:
                self._copies[node] = self._evaluate(sympy.sympify(formula(example(node))))
            else:
                self._copies[node] = self.graph.node_copy(node, self.copy)
                # The fake tensors need not outlive the compilation.
                self._copies[node].meta = {}
        return self._copies[node]

    def symbol(self, symbol: sympy.Symbol) -> Node:
        return self._symbols[symbol]()

    def _note_symbols(self, node: Node, copy: Node) -> None:
        fake = example(node)
        if is_number(node):
            self._note_symbol(fake, lambda: copy)
        elif isinstance(fake, Tensor) and fake.layout == torch.strided:
            for method, numbers in (("size", fake.shape), ("stride", fake.stride())):
                for dim, number in enumerate(numbers):
                    self._note_symbol(number, partial(self.graph.call_method, method, (copy, dim)))

    def _note_symbol(self, number: Any, fetch: Callable[[], Node]) -> None:
        self._symbols.setdefault(formula(number), fetch)
        self.traced_symbols[formula(number)] = traced(number)

    def _evaluate(self, expression: sympy.Expr) -> Any:
        """Adds nodes that compute the size of a tensor which exists only inside a part."""
        tracer = GraphAppendingTracer(self.graph)
        symbols = {symbol: Proxy(self.symbol(symbol), tracer) for symbol in sorted(expression.free_symbols, key=str)}
        size = sympy_interp(PythonReferenceAnalysis, symbols, expression)
        return size.node if isinstance(size, Proxy) else size

    def _call(self, part: Part) -> None:
        function = _PartFunction(self, part)
        code = PartCode(function.texts, function.traced_shapes, function.arguments, function.results, part.device)
        runner = Runner(code, self._build)
        call = self.graph.call_function(runner.__call__, (*function.tensors, *function.numbers))
        for number, node in enumerate(function.outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, number))
        for write in function.writes:
            self._copies[write] = self._copies[source_of(write)]
            if source_of(write, 1) in function.updated:
                self._copies[source_of(write, 1)] = self._copies[write]


class _PartFunction:
    """The MLIR text of one part, and the tensors that its caller passes and receives."""

    def __init__(self, assembly: Assembly, part: Part) -> None:
        self._assembly, self._part, partition = assembly, part, assembly.partition
        self._builder = b = Builder(assembly.shape_env, self._take_symbol, may_guard=True)
        self.arguments: list[Argument] = []
        self.tensors: list[Node] = []
        self.numbers: list[Node] = []

        sources = (source for node in part.nodes for source in partition.sources(node))
        inputs = [node for node in dict.fromkeys(sources) if node not in part.nodes and not is_number(node)]
        self.writes = [node for node in part.nodes if is_write(node)]
        tensors = [node for node in inputs if not partition.is_by_value(node, part.device)]
        values = {node: self._take_tensor(node) for node in tensors}
        values |= {node: self._take_scalar(node) for node in inputs if node not in values}
        importer = Importer(b, values.__getitem__, partition.views)
        for node in part.nodes:
            importer.lower(node)

        #: The new values of updated inputs. Later readers read the input itself.
        self.updated = set(filter(self._is_computed_here, (source_of(write, 1) for write in self.writes)))
        partition.views -= self.updated
        new = [node for node in part.nodes if node not in self.updated and not is_write(node)]
        self.outputs = list(filter(self._escapes, new))
        self.results = [Result(example(node).dtype, memory_order(example(node))) for node in self.outputs]
        dense = (importer.read(node).transpose(memory_order(example(node))) for node in self.outputs)
        returned = [(value, {"align": ALIGNMENT}) for value in dense]
        for write in self.writes:
            number = tensors.index(source_of(write))
            self.results.append(Result(example(write).dtype, (), in_place=number))
            returned.append((importer.values[write], {"in_place": number}))
        self.texts = [b.finish("main", returned, promises=False), b.finish("main", returned)]
        self.traced_shapes = b.traced_shapes

    def _is_computed_here(self, node: Node) -> bool:
        while node in self._assembly.partition.views:
            node = source_of(node)
        return node in self._part.nodes

    def _escapes(self, node: Node) -> bool:
        views = self._assembly.partition.views
        return any(
            self._escapes(user) if user in views else user not in self._part.nodes and not asks_for_size(user)
            for user in node.users
            if user not in self.updated
        )

    def _take_tensor(self, node: Node) -> Value:
        fake, tensor, order = example(node), self._assembly.copy(node), list(range(example(node).ndim))
        shape, strides = list(fake.shape), [] if is_dense(fake) else list(fake.stride())
        if node.op != "placeholder":
            # Nothing guarantees that a PyTorch op returns the strides that it had during tracing.
            order = memory_order(fake)
            shape, strides = [shape[dim] for dim in order], []
            if order:
                tensor = self._assembly.graph.call_function(dense_in_order, (tensor, order))
        is_aligned = statically_known_true(fake.storage_offset() * fake.itemsize % ALIGNMENT == 0)
        is_fixed = all(map(is_static, shape + strides))
        known = [formula(size) for size in shape] if is_fixed else None
        declared = [formula(stride) if is_static(stride) else -1 for stride in strides]
        self.arguments.append(Argument(ELEMENTS[stored_as(fake.dtype)], known, declared, is_aligned))
        self.tensors.append(tensor)
        layout = f"strided<[{', '.join('?' if stride < 0 else str(stride) for stride in declared)}]>"
        attributes = {"align": ALIGNMENT if is_aligned else None, "strides": layout if strides else None}
        return self._builder.declare(fake.dtype, shape, **attributes).untranspose(order)

    def _take_number(self, number: Node, value: float | None = None) -> list[str]:
        self.numbers.append(number)
        name = self._builder.argument(NUMBER_TYPE, None if value is None else sizes_of(value))
        return [self._builder.dim(name, NUMBER_TYPE, dim) for dim in range(3)]

    def _integer_of(self, sizes: Sequence[str]) -> str:
        return reduce(partial(self._builder.numbers.apply, "subi"), sizes)

    def _take_symbol(self, symbol: sympy.Symbol) -> str:
        b = self._builder
        value = self._assembly.traced_symbols[symbol]
        sizes = self._take_number(self._assembly.symbol(symbol), value)
        if b.numbers.bounds(symbol).lower < 0:
            return self._integer_of(sizes)
        b.define(symbol, sizes[0])
        return sizes[0]

    def _take_scalar(self, node: Node) -> Value:
        b, dtype = self._builder, example(node).dtype
        sizes = self._take_number(self._assembly.graph.call_method("item", (self._assembly.copy(node),)))
        if not dtype.is_floating_point:
            integer = b.emit(f"arith.index_cast {self._integer_of(sizes)} : index to i64")
            return b.splat(integer, torch.int64, ()).to(dtype)
        bits = b.numbers.apply("addi", b.numbers.apply("muli", sizes[0], b.index(1 << 16)), sizes[1])
        real = b.emit(f"arith.bitcast {b.emit(f'arith.index_cast {bits} : index to i32')} : i32 to f32")
        return b.splat(real, torch.float32, ()).to(torch.float32 if dtype == torch.float64 else dtype)
