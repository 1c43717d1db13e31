"""Writes small graphs for the kernel tests."""

import itertools

from harness import optimize, tensor

TARGETS = ["sm_80", "sm_89"]
ALL_TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_100f", "sm_120", "sm_120f"]


class Value:
    def __init__(self, name, shape, element, hidden=()):
        self.name, self.shape, self.element, self.attributes = name, list(shape), element, ""
        self.type = tensor(["?" if size in hidden else size for size in shape], element)


class Graph:
    """One function. A size may be "?" where no op needs it as an operand.

    Each of the `hidden` sizes is dynamic wherever it occurs, and has a leading argument of that length.
    """

    def __init__(self, hidden=()):
        self.hidden, self.arguments, self.numbers = hidden, [], itertools.count()
        self.lines = ["%c0 = arith.constant 0 : index"] if hidden else []
        for size in hidden:
            self.lines.append(f"%n{size} = tensor.dim {self.argument([size], 'i8').name}, %c0 : tensor<?xi8>")

    def sizes(self, shape):
        operands = ", ".join(f"%n{size}" for size in shape if size in self.hidden)
        return f" sizes({operands})" if operands else ""

    def argument(self, shape, element="f32", strides=None):
        self.arguments.append(Value(f"%a{len(self.arguments)}", shape, element, self.hidden))
        if strides:
            self.arguments[-1].attributes = f" {{raddle.strides = strided<[{', '.join(map(str, strides))}]>}}"
        return self.arguments[-1]

    def line(self, text, shape, element):
        """`text` may name the result's type as RESULT."""
        result = Value(f"%v{next(self.numbers)}", shape, element, self.hidden)
        self.lines.append(f"{result.name} = {text.replace('RESULT', result.type)}")
        return result

    def op(self, name, operands, shape, element=None, attributes=""):
        names, types = (", ".join(getattr(x, field) for x in operands) for field in ("name", "type"))
        names += self.sizes(shape) if name in ("reshape", "broadcast", "pad") else ""
        text = f"raddle.{name} {names} {{{attributes}}} : ({types}) -> RESULT"
        return self.line(text, shape, element or operands[0].element)

    def map(self, name, *operands):
        first = operands[0]
        return self.line(f"{name} {', '.join(x.name for x in operands)} : RESULT", first.shape, first.element)

    def cast(self, name, x, element):
        return self.line(f"arith.{name} {x.name} : {x.type} to RESULT", x.shape, element)

    def constant(self, number, like):
        return self.line(f"arith.constant dense<{number}> : RESULT", like.shape, like.element)

    def full(self, number, like):
        """A constant that may have dynamic sizes."""
        return self.broadcast(self.line(f"arith.constant dense<{number}> : RESULT", [], like.element), like.shape)

    def reshape(self, x, shape):
        return self.op("reshape", [x], shape)

    def broadcast(self, x, shape):
        return self.op("broadcast", [x], shape)

    def transpose(self, x, *permutation):
        permutation = permutation or [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
        attribute = f"permutation = {array(permutation)}"
        return self.op("transpose", [x], [x.shape[dim] for dim in permutation], attributes=attribute)

    def slice(self, x, offsets, shape, steps=None):
        attribute = f"steps = {array(steps)}" if steps else ""
        text = f"raddle.slice {x.name}{list(offsets)}{self.sizes(shape)} {{{attribute}}} : ({x.type}) -> RESULT"
        return self.line(text, shape, x.element)

    def pad(self, x, widths, fill=0.0):
        """`widths` are as in `np.pad`."""
        shape = [size + low + high for size, (low, high) in zip(x.shape, widths, strict=True)]
        attributes = f"low = {array([low for low, _ in widths])}, fill = {fill} : {x.element}"
        return self.op("pad", [x], shape, attributes=attributes)

    def concat(self, parts, dim):
        shape = [sum(x.shape[dim] for x in parts) if d == dim else size for d, size in enumerate(parts[0].shape)]
        return self.op("concat", parts, shape, attributes=f"dim = {dim}")

    def gather(self, source, indices, *flags):
        """`indices` maps dimensions to their indices."""
        shape = [
            max(x.shape[dim] for x in indices.values()) if dim in indices else size
            for dim, size in enumerate(source.shape)
        ]
        return self._indexed(f"gather {source.name}", [source], indices, flags, shape)

    def scatter(self, updates, dest, indices, *flags, mask=None):
        head = f"scatter {updates.name} into {dest.name}"
        return self._indexed(head, [updates, dest], indices, flags, dest.shape, mask)

    def _indexed(self, head, operands, indices, flags, shape, mask=None):
        text = f"raddle.{head}[{', '.join(x.name for x in indices.values())}]" + (f" if {mask.name}" if mask else "")
        types = ", ".join(x.type for x in [*operands, *indices.values(), mask] if x)
        attributes = ", ".join([f"dims = {array(indices)}", *flags])
        return self.line(f"{text} {{{attributes}}} : ({types}) -> RESULT", shape, operands[0].element)

    def scan(self, kind, x, dim, attributes=""):
        return self.op(f"scan {kind}", [x], x.shape, attributes=", ".join(filter(None, [f"dim = {dim}", attributes])))

    def matmul(self, a, b, element=None, attributes=""):
        name = "matmul" if len(b.shape) == 2 else "bmm"
        return self.op(name, [a, b], [*a.shape[:-1], b.shape[-1]], element, attributes)

    def sdpa(self, q, k, v, *mask, element=None, attributes="", lengths=None, score=None, ends=None):
        """`score` is the inputs and then the ops, which take %s, %x0, %x1, ... and give %r."""
        operands = [q, k, v, *mask]
        text = ", ".join(x.name for x in operands)
        if lengths:
            operands.append(lengths)
            text += f" lengths({lengths.name})"
        if score:
            *inputs, body = score
            operands += inputs
            arguments = "".join(f", %x{number}: {x.element}" for number, x in enumerate(inputs))
            text += f" score({', '.join(x.name for x in inputs)}) "
            text += f"{{\n^bb0(%s: f32{arguments}):\n{body}\nraddle.yield %r : f32\n}}"
        if ends:
            operands.append(ends)
            text += f" ends({ends.name})"
        width = 1 if "log_sum_exp" in attributes else v.shape[-1]
        text = f"raddle.sdpa {text} {{{attributes}}} : ({', '.join(x.type for x in operands)}) -> RESULT"
        return self.line(text, [*q.shape[:-1], width], element or q.element)

    def grouped(self, x, weights, ends, scales=(), element=None, attributes=""):
        text = f"raddle.grouped_mm {x.name}, {weights.name}, {ends.name}"
        text += f" scales({scales[0].name}, {scales[1].name})" if scales else ""
        text += f" {{{attributes}}} : ({', '.join(each.type for each in (x, weights, ends, *scales))}) -> RESULT"
        return self.line(text, [x.shape[0], weights.shape[2]], element or x.element)

    def sort(self, x, dim, count=None, attributes=""):
        """Gives the values and the indices."""
        shape = [size if axis != dim or count is None else count for axis, size in enumerate(x.shape)]
        name = f"%v{next(self.numbers)}"
        results = [Value(f"{name}#{n}", shape, element, self.hidden) for n, element in enumerate((x.element, "i64"))]
        operands = x.name + (f" count(%n{count})" if count in self.hidden else "")
        attributes = ", ".join(filter(None, [f"dim = {dim}", attributes]))
        types = f"({x.type}) -> ({results[0].type}, {results[1].type})"
        self.lines.append(f"{name}:2 = raddle.sort {operands} {{{attributes}}} : {types}")
        return results

    def iota(self, shape, dim, element="i64"):
        return self.line(f"raddle.iota{self.sizes(shape)} {{dim = {dim}}} : RESULT", shape, element)

    def compare(self, predicate, a, b):
        name = "cmpi" if a.element.startswith("i") else "cmpf"
        return self.line(f"arith.{name} {predicate}, {a.name}, {b.name} : {a.type}", a.shape, "i1")

    def select(self, condition, a, b):
        text = f"arith.select {condition.name}, {a.name}, {b.name} : {condition.type}, RESULT"
        return self.line(text, a.shape, a.element)

    def reduce(self, kind, x, dims, keepdim=False, element=None, attributes=""):
        shape = [1 if dim in dims else size for dim, size in enumerate(x.shape) if keepdim or dim not in dims]
        attributes = ", ".join(filter(None, [f"dims = {array(dims)}", "keepdim" * keepdim, attributes]))
        return self.op(f"reduce {kind}", [x], shape, element or ("i64" if "arg" in kind else None), attributes)

    def softmax(self, x, dim, attributes=""):
        return self.op("softmax", [x], x.shape, attributes=", ".join(filter(None, [f"dim = {dim}", attributes])))

    def text(self, *results, in_place=(), aligned=()):
        """For each of the first results: the argument that it is written into or None, and whether it is aligned."""
        arguments = ", ".join(f"{x.name}: {x.type}{x.attributes}" for x in self.arguments)
        types = ", ".join(x.type for x in results)
        body = [*self.lines, f"return {', '.join(x.name for x in results)} : {types}"]
        types = ", ".join(
            x.type
            + (
                f" {{raddle.in_place = {self.arguments.index(home)}}}"
                if home
                else " {raddle.align = 16}" * bool(is_aligned)
            )
            for x, home, is_aligned in itertools.zip_longest(results, in_place, aligned)
        )
        return f"func.func @main({arguments}) -> ({types}) {{\n" + "".join(f"  {line}\n" for line in body) + "}\n"


def array(numbers):
    return f"array<i64: {', '.join(map(str, numbers))}>" if len(numbers) else "array<i64>"


def pin(tile, warps, stages=1, tma=False, cluster=1, split=1, pingpong=False):
    hopper = f"tma = {tma}, cluster = {cluster}, split = {split}, pingpong = {pingpong}".lower()
    return f"raddle.schedule = #raddle.schedule<tile = {tile}, warps = {warps}, stages = {stages}, {hopper}>"


def shapes(*all_shapes):
    """The flags that give random arguments these shapes."""
    return [f"--shape={number}:{'x'.join(map(str, shape))}" for number, shape in enumerate(all_shapes)]


def kernels(outputs):
    """The launched kernels without their numbers, such as "matmul_general"."""
    return [launch["kernel"].rsplit("_", 1)[0] for launch in outputs.launches]


def in_tiles(graph):
    """The graph's kernels for Hopper, in the tile dialect."""
    return optimize(graph, "--raddle-fuse", "--convert-raddle-to-plan=target=sm_90a")
