"""What must hold for every graph. The simulator's checks must be strict."""

import mmap
import re
from types import SimpleNamespace

import numpy as np
from harness import DTYPES, REFUSED_PIN
from Random.schedules import PIN
from Random.server import STAGES, Fault

import raddle

COUNT = "raddle-count-flops"
MOST_FILLED = 2**28
#: These ops become loops that the conversion from linalg does not take.
ONE_WAY = re.compile(r"raddle\.(sort|search|sample|grouped_mm) | ends\(")


@np.errstate(all="ignore")
def check_results(case, results, origin):
    for number, (x, array) in enumerate(zip(case.results, results, strict=True)):
        if list(array.shape) != x.shape:
            raise Fault(f"{origin} gives a wrong shape", f"result {number} is {array.shape}, not {x.shape}")
        wrong = ~x.bounds.allow(array.view(np.uint8) if x.element == "i1" else array)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            found = f"at {list(at)} it is {array[at]}, not within [{x.bounds.low[at]}, {x.bounds.high[at]}]"
            raise Fault(f"{origin} gives wrong numbers", f"{wrong.sum()} of {wrong.size} in result {number}; {found}")


def _flops(case, graph):
    formula = re.search(r'@main\(.*raddle\.flops = ("[^"]*"|\d+)', graph)[1].strip('"')
    sizes = {
        f"arg{number}": SimpleNamespace(**{f"dim{dim}": int(size) for dim, size in enumerate(x.shape)})
        for number, x in enumerate(case.arguments)
    }
    return eval(formula, {"div": lambda a, b: b and a // b, "mod": lambda a, b: a % b if b else a}, sizes)


def check_printing(server, text):
    if server.transform(text) != text:
        raise Fault("the IR prints differently once it is parsed", text)


def check_passes(server, case, target, is_thorough):
    """The FLOPs and the printing after each pass, and the reference's results after each or else after the last."""
    names = [
        "",
        "inline{default-pipeline=cse}",
        "raddle-recognize-sdpa",
        *["raddle-decompose-sdpa"] * (case.attention == "decomposed"),
        f"raddle-fit-to-chip{{target={target}}}",
        "raddle-flatten-fp8-batch",
        f"raddle-split-reductions{{target={target} threshold={case.split_threshold}}}",
        "raddle-expand-composites",
        f"raddle-fuse{{target={target}}}",
    ]
    graph, origins = PIN.sub("", case.text), {}
    for name in names:
        graph = server.transform(graph, f"{name},{COUNT}".lstrip(","))
        origins.setdefault(graph, f"after {name.partition('{')[0] or 'no pass'}")
    if is_thorough:
        start = next(iter(origins))
        origins.setdefault(server.transform(start, f"canonicalize,{COUNT}"), "after canonicalize")

    arrays, elements = [x.layout.array for x in case.arguments], [x.element for x in case.results]
    for text, origin in origins.items():
        check_printing(server, text)
        flops = _flops(case, text)
        # Upstream's folds, such as that of x <= x, may leave a product unused.
        is_folded = origin == "after canonicalize" and flops < case.flops
        # Decomposed, each packed sequence attends with the queries of all.
        is_unpacked = " ends(" in case.text and " ends(" not in text and flops > case.flops
        if flops != case.flops and not (is_folded or is_unpacked):
            raise Fault(f"the FLOPs are wrong {origin}", f"{flops}, not {case.flops}")
        if is_thorough or text == graph:
            check_results(case, server.reference(text, arrays, elements), f"the reference {origin}")


def check_round_trip(server, case, target, is_thorough):
    """Out to linalg and back, and also through upstream's generalisation and fusion on the way."""
    start = server.transform(PIN.sub("", case.text), "inline{default-pipeline=cse}")
    linalg = server.transform(start, "convert-raddle-to-linalg")
    if "f64" in linalg:
        raise Fault("linalg computes in f64", linalg)
    fused = server.transform(linalg, "linalg-generalize-named-ops,linalg-fuse-elementwise-ops")
    arrays, elements = [x.layout.array for x in case.arguments], [x.element for x in case.results]
    is_one_way = ONE_WAY.search(start)
    if is_thorough or is_one_way:
        # A fault of the way out must not hide behind the same one in the way in.
        check_results(case, server.reference(linalg, arrays, elements), "linalg's own loops")
    if is_one_way:
        return
    # No result depends on a product that is scaled by 0, or that only an empty tensor needs.
    may_drop_product = "alpha = 0.0," in case.text or case.has_empty_tensor
    for text, origin in [(fused, "after fused linalg")] + [(linalg, "after linalg")] * is_thorough:
        graph = server.transform(text, f"convert-linalg-to-raddle,{COUNT}")
        if left := re.search(r"(linalg|scf)\.\w+", graph):
            raise Fault(f"{left[0]} is left {origin}", graph)
        flops = _flops(case, graph)
        # Upstream folds a factor of 1 out of a fused body, which leaves a plain sum.
        may_fold = text is fused and case.multiplies_by_one
        if flops != case.flops and not ((may_drop_product or may_fold) and flops < case.flops):
            raise Fault(f"the FLOPs are wrong {origin}", f"{flops}, not {case.flops}")
        check_results(case, server.reference(graph, arrays, elements), f"the reference {origin}")
        if is_thorough:
            check_printing(server, graph)
            server.lower(graph, target, case.attention)
            check_results(case, call(server.emit(), case), f"{target} {origin}")


def untouched_bytes(count):
    """Zeros that take memory only where they are written."""
    no_reserve = 0x4000
    return np.frombuffer(mmap.mmap(-1, count, mmap.MAP_PRIVATE | no_reserve), np.uint8)


def _placed(shape, element, strides, offset, filler):
    """An array that starts `offset` elements after an aligned address, and the memory that it lies in."""
    size = np.dtype(DTYPES[element]).itemsize
    strides = strides or [int(np.prod(shape[dim + 1 :])) for dim in range(len(shape))]
    span = 0 if 0 in shape else size * (1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)))
    memory = np.full(span + 512, filler, np.uint8) if span < MOST_FILLED else untouched_bytes(span + 512)
    memory = memory[-memory.ctypes.data % 256 + offset * size :][:span]
    array = np.ndarray(shape, DTYPES[element], memory, 0, [stride * size for stride in strides])
    return array, memory if span < MOST_FILLED else array


def call(program, case, is_misaligned=False, filler=0xFF):
    """The results. No other byte of an argument may change."""
    arguments, memories = [], []
    for x in case.arguments:
        array, memory = _placed(x.shape, x.element, x.layout.strides, is_misaligned and not x.layout.is_promised, 0xFF)
        array[...] = x.layout.array
        arguments.append(array)
        memories.append((memory, memory.tobytes()))
    out = [
        arguments[case.arguments.index(home)]
        if home
        else _placed(x.shape, x.element, None, is_misaligned and not is_promised, filler)[0]
        for x, home, is_promised in zip(case.results, case.homes, case.promises, strict=True)
    ]
    try:
        program(*arguments, out=out)
    except raddle.Error as error:
        raise Fault(f"the call for {program.target} fails", error) from None
    results = [array.copy() for array in out]
    for number, (x, array, (memory, before)) in enumerate(zip(case.arguments, arguments, memories, strict=True)):
        if x in case.homes:
            array[...] = x.layout.array
        if memory.tobytes() != before:
            raise Fault(f"{program.target} changes an argument", number)
    return results


def check_program(program, case):
    first = call(program, case)
    check_results(case, first, program.target)
    # Another filler also shows an element that is never written.
    if any(a.tobytes() != b.tobytes() for a, b in zip(first, call(program, case, filler=0), strict=True)):
        raise Fault(f"{program.target} gives other bits in a second call", "")
    if any("_general" in kernel.name for kernel in program.kernels):
        check_results(case, call(program, case, is_misaligned=True), f"{program.target}, misaligned,")


def lower(server, case, target, stages=STAGES):
    """The IR after each stage, or None if the target lacks fp8. Pins that it refuses are left out."""
    lacking = re.compile(r"tma = true|cluster = (?!1\b)" if target.startswith("sm_8") else r"tma = true")
    text = PIN.sub(lambda pin: "" if target[-1].isdigit() and lacking.search(pin[0]) else pin[0], case.text)
    try:
        return server.lower(text, target, case.attention, stages)
    except Fault as fault:
        if "needs fp8 tensor cores" in str(fault) and target in ("sm_80", "sm_86"):
            return None
        if not REFUSED_PIN.search(str(fault)) or not PIN.search(text):
            raise
    return server.lower(PIN.sub("", text), target, case.attention, stages)


def check_kernels(server, case, targets):
    """Of several targets with the same NVVM, only the first is run. Gives the IR of each that ran."""
    ran = {}
    for target in targets:
        stages = lower(server, case, target)
        if stages and (code := stages[-1].replace(target, "")) not in ran:
            ran[code] = stages
            check_program(server.emit(), case)
    return list(ran.values())


def check(server, case, targets):
    """sm_89 stands in for a target without fp8 products. With several targets the passes are checked thoroughly too."""
    ran, is_thorough = check_kernels(server, case, targets) or check_kernels(server, case, ["sm_89"]), len(targets) > 1
    for text in ran[0][: None if is_thorough else -1]:
        check_printing(server, text)
    target = re.search(r'plan.target = "(\w+)"', ran[0][-1])[1]
    check_passes(server, case, target, is_thorough)
    check_round_trip(server, case, target, is_thorough)
