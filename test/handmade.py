"""Writes artifacts from the description in docs/reference/artifact.md, without the compiler or its writer."""

import struct
import zlib

TYPES = ["i1", "i8", "i16", "i32", "i64", "f8E4M3FN", "f8E5M2", "f16", "bf16", "f32"]
OPS = ["constant", "size", "aligned", "add", "sub", "mul", "div", "mod", "min", "max", "eq", "le", "and", "not"]
BUFFERS = ["argument", "result", "weight", "workspace", "counters", "status"]
PARAMETERS = ["buffer", "i32", "i64", "map"]


def number(value):
    return bytes([value & 0x7F | 0x80]) + number(value >> 7) if value > 0x7F else bytes([value])


def signed(value):
    return number(2 * value if value >= 0 else -2 * value - 1)


def text(value):
    return number(len(value.encode())) + value.encode()


def sequence(items):
    items = list(items)
    return number(len(items)) + b"".join(items)


def record(*fields):
    return b"".join(number(tag) + field for tag, field in enumerate(fields, 1)) + b"\0"


def container(body, weights=(), version=1):
    rest = body
    for weight in filter(None, weights):
        rest += bytes(-(32 + len(rest)) % 64) + weight
    checked = struct.pack("<QQ", 32 + len(rest), len(body)) + rest
    return b"\x89RDL\r\n\x1a\n" + struct.pack("<II", version, zlib.crc32(checked)) + checked


class Function:
    """Its methods return positions, which a test may also make up."""

    def __init__(self, name="main"):
        self.name = name
        self.exprs, self.arguments, self.results, self.checks, self.buffers, self.launches = ([] for _ in range(6))
        self.maps = []
        self.zero, self.one = self.constant(0), self.constant(1)
        self.workspace_bytes = self.counter_bytes = self.zero

    def expr(self, op, lhs, rhs=0):
        self.exprs.append(record(number(OPS.index(op)), signed(lhs), signed(rhs)))
        return len(self.exprs) - 1

    def constant(self, value):
        return self.expr("constant", value)

    def buffer(self, kind, index=0):
        self.buffers.append(record(number(BUFFERS.index(kind)), number(index)))
        return len(self.buffers) - 1

    def tensor(self, role, element, sizes, alignment=0):
        tensors = self.arguments if role == "argument" else self.results
        tensors.append(record(number(TYPES.index(element)), sequence(map(number, sizes)), number(alignment)))
        return self.buffer(role, len(tensors) - 1)

    def check(self, condition, message, *values):
        self.checks.append(record(number(condition), text(message), sequence(map(number, values))))

    def tensor_map(self, buffer, element, sizes, strides, box, offset=0, swizzle=0):
        lists = (sequence(map(number, items)) for items in (sizes, strides, box))
        self.maps.append(record(number(buffer), number(TYPES.index(element)), number(offset), *lists, number(swizzle)))
        return len(self.maps) - 1

    def launch(self, kernel, grid, parameters=(), guard=None, cluster=1, resident=0, dependent=False):
        grid = b"".join(map(number, [*grid, self.one, self.one][:3]))
        parameters = sequence(record(number(PARAMETERS.index(kind)), number(index)) for kind, index in parameters)
        guard, modes = number(self.one if guard is None else guard), map(number, (cluster, resident, dependent))
        self.launches.append(record(number(kernel), guard, grid, parameters, *modes))

    def encode(self):
        lists = [self.exprs, self.arguments, self.results, self.checks, self.buffers, self.launches]
        sizes = map(number, (self.workspace_bytes, self.counter_bytes))
        return record(text(self.name), *map(sequence, lists), *sizes, sequence(self.maps))


def kernel(name, ptx="ptx", cubin="", threads=32, shared_bytes=0):
    return record(text(name), text(ptx), text(cubin), number(threads), number(shared_bytes))


def program(functions, kernels=(), weights=(), messages=(), target="sm_80", variants=()):
    """Each of the `variants` is a target with its own kernels."""
    plans, messages = sequence(function.encode() for function in functions), sequence(map(text, messages))
    others = [record(text(name), sequence(own), plans, messages) for name, own in variants]
    body = record(
        text(target),
        sequence(kernels),
        sequence(record(text(f"weight{i}"), number(len(weight))) for i, weight in enumerate(weights)),
        plans,
        messages,
        *((text(""), sequence(others)) if others else ()),
    )
    return container(body, weights)


# out[i] = in[i] + addend[0] on bytes, one for each block. An input of 13 sets the status word to `bad`.
ADD_PTX = """
.version 7.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 in, .param .u64 addend, .param .u64 out, .param .u64 status, .param .u32 bad) {
  .reg .pred %p;
  .reg .b32 %r<4>;
  .reg .b64 %rd<3>;
  mov.u32 %r0, %ctaid.x;
  cvt.u64.u32 %rd0, %r0;
  ld.param.u64 %rd1, [in];
  add.s64 %rd1, %rd1, %rd0;
  ld.global.u8 %r1, [%rd1];
  ld.param.u64 %rd1, [addend];
  ld.global.u8 %r2, [%rd1];
  add.s32 %r2, %r1, %r2;
  ld.param.u64 %rd1, [out];
  add.s64 %rd1, %rd1, %rd0;
  st.global.u8 [%rd1], %r2;
  setp.eq.s32 %p, %r1, 13;
  ld.param.u64 %rd2, [status];
  ld.param.u32 %r3, [bad];
  @%p atom.global.max.u32 %r3, [%rd2], %r3;
  ret;
}
"""


def add_program(element="i8", width=1, addends=(1, 2), bad=1, target="sm_80", others=(), **kernel_options):
    """Adds two weights to each byte of a [?, 2] tensor, in two launches with the workspace between them.

    For each of the `others`, it has a kernel that is named after that target.
    """
    f = Function()
    rows, two = f.expr("size", 0, 0), f.constant(2)
    x, y = f.tensor("argument", element, [rows, two]), f.tensor("result", element, [rows, two])
    f.check(f.expr("le", rows, f.constant(5000)), "add.mlir:1:2: at most 5000 rows, not {0}", rows)
    size = f.expr("mul", rows, f.constant(2 * width))
    offset = f.constant(256)
    f.workspace_bytes = f.expr("add", offset, size)
    f.counter_bytes = f.constant(8)
    between, status = f.buffer("workspace", offset), f.buffer("status")
    for index, (source, destination, code) in enumerate([(x, between, bad), (between, y, 0)]):
        buffers = [source, f.buffer("weight", index), destination, status]
        f.launch(0, [size], [*(("buffer", buffer) for buffer in buffers), ("i32", f.constant(code))])
    kernels = [kernel("add", ADD_PTX, threads=1, **kernel_options)]
    weights, variants = [bytes([addend]) for addend in addends], [(name, [kernel(name)]) for name in others]
    return program([f], kernels, weights, ["add.mlir:3:4: unlucky input"], target, variants)


# Copies between two tensor maps in boxes of 4 rows, which the blocks take in turn. It needs clusters of `size`.
COPY_PTX = """
.version 8.4
.target sm_90a
.address_size 64
.shared .align 128 .b8 box[64];
.shared .align 8 .b64 full;
.visible .entry copy(.param .u32 rows, .param .align 64 .b8 from[128], .param .align 64 .b8 to[128], .param .u32 size) {
  .reg .pred %p;
  .reg .b32 %row, %rows, %step, %phase, %size, %zero;
  .reg .b64 %from, %to;
  ld.param.u32 %size, [size];
  mov.u32 %step, %cluster_nctaid.x;
  setp.ne.u32 %p, %size, %step;
  @%p trap;
  mbarrier.init.shared.b64 [full], 1;
  fence.mbarrier_init.release.cluster;
  cvta.param.u64 %from, from;
  cvta.param.u64 %to, to;
  ld.param.u32 %rows, [rows];
  mov.u32 %row, %ctaid.x;
  shl.b32 %row, %row, 2;
  mov.u32 %step, %nctaid.x;
  mov.u32 %phase, 0;
  mov.u32 %zero, 0;
  griddepcontrol.wait;
  griddepcontrol.launch_dependents;
NEXT:
  setp.ge.u32 %p, %row, %rows;
  @%p ret;
  mbarrier.arrive.expect_tx.shared.b64 _, [full], 64;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [box], [%from, {%zero, %row}], [full];
WAIT:
  mbarrier.try_wait.parity.shared.b64 %p, [full], %phase;
  @!%p bra WAIT;
  cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%to, {%zero, %row}], [box];
  cp.async.bulk.commit_group;
  cp.async.bulk.wait_group 0;
  xor.b32 %phase, %phase, 1;
  mad.lo.u32 %row, %step, 4, %row;
  bra NEXT;
}
"""


def copy_program(cluster=2):
    """Moves the rows of a [?, 32] tensor of bytes one up, through the workspace, and swaps the halves of each.

    The last row becomes 0. Each of the four launches is persistent and dependent, and moves 8 f16 of each row.
    """
    f = Function()
    rows, half, whole = f.expr("size", 0, 0), f.constant(8), f.constant(16)
    x, y = (f.tensor(role, "i8", [rows, f.constant(32)]) for role in ("argument", "result"))
    f.workspace_bytes = f.expr("mul", rows, whole)
    between = f.buffer("workspace", f.zero)

    def view(buffer, stride, offset, count=rows):
        return ("map", f.tensor_map(buffer, "f16", [half, count], [stride], [8, 4], offset))

    def copy(*maps):
        parameters = [("i32", rows), *maps, ("i32", f.constant(cluster))]
        f.launch(0, [f.expr("mul", rows, f.constant(cluster))], parameters, cluster=cluster, resident=1, dependent=True)

    for source, destination in [(f.zero, half), (half, f.zero)]:
        copy(view(x, whole, f.expr("add", whole, source), f.expr("sub", rows, f.one)), view(between, half, f.zero))
        copy(view(between, half, f.zero), view(y, whole, destination))
    return program([f], [kernel("copy", COPY_PTX, threads=1)], target="sm_90a")
