#ifndef RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_TD
#define RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class GraphRewrite<string name> : Pass<name> {
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect", "::raddle::RaddleDialect"
  ];
}

def DecomposeSdpa : GraphRewrite<"raddle-decompose-sdpa"> {
  let summary = "Rewrite attention as two products and a softmax";
  let description = [{
    For back ends without attention. Each `raddle.sdpa` becomes a `bmm` with an
    f32 result, a scale, at most one mask add, a `softmax` and a second `bmm`.
    The query heads that share a key or value head become rows of one product,
    so keys and values are never repeated.

    The probabilities are rounded to the values' type. For fp8 they are f16, and
    the values are extended to f16.
  }];
}

def RecognizeSdpa : GraphRewrite<"raddle-recognize-sdpa"> {
  let summary = "Rewrite two products and a softmax as attention";
  let description = [{
    Finds `softmax(f(q * k^T)) * v`, where `f` is pointwise and nothing else
    uses the scores, and makes it a `raddle.sdpa`. Constant factors become its
    scale, what hides keys or is added last becomes its mask, and the rest of `f`
    its score function. A row that sees no key keeps its result, be that NaN or
    0. The scores and the probabilities stay in f32.

    Every `raddle.sdpa` then takes keys and values from before they were
    repeated for the heads of a group, and an i1 mask in place of one that
    selects 0 or -inf.
  }];
}

def ExpandComposites : GraphRewrite<"raddle-expand-composites"> {
  let summary = "Rewrite softmax and quantisation as reductions and pointwise ops";
  let description = [{
    Leaves no `raddle.softmax` or `raddle.quantize_fp8_rowwise`, so that fusion
    and the kernels need to know only `raddle.reduce`. The arithmetic is f32,
    and the reductions inherit the op's `raddle.schedule`. A `math.sincos`
    becomes a `math.sin` and a `math.cos`.
  }];
}

def FlattenFp8Batch : GraphRewrite<"raddle-flatten-fp8-batch"> {
  let summary = "Turn N-D fp8 products into 2-D ones";
  let description = [{
    Merges the leading dimensions of a `raddle.fp8_rowwise_mm` into one and
    restores them in the result. It adds only views, which cost no copy and no
    launch.
  }];
}

def Fuse : GraphRewrite<"raddle-fuse"> {
  let summary = "Group the ops of each function into kernels";
  let description = [{
    Moves every op on tensors into a `raddle.kernel`, after expanding softmax,
    quantisation, convolutions, long scans, and scatters whose indices may
    repeat. A product takes the pointwise ops and views after it, and
    a sibling with the same left operand; reductions over the same rows share a
    kernel with the pointwise ops around them. Views, and pointwise ops that
    found no kernel, are repeated in each kernel that uses them.

    A product streams its operands from memory, so pointwise ops before a large
    one get a kernel of their own, with a remark. Scatters and in-place results
    overwrite memory, so copies are added where a later read needs the old
    values. A function that already has kernels is left alone.
  }];
  let options = [
    Option<"target", "target", "std::string", /*default=*/"\"\"",
           "The chip, whose clusters decide how long a row one kernel can hold">
  ];
}

def SplitReductions : GraphRewrite<"raddle-split-reductions"> {
  let summary = "Split reductions that have too few outputs to fill the chip";
  let description = [{
    Rewrites a long `raddle.reduce` with few outputs as several levels. Each
    level reduces chunks of what the one before left. Partial sums are f32,
    `var` merges counts, means and squared deviations, and `argmax` and `argmin`
    keep the first index. If the input comes from a row reduction, level one
    takes that reduction's rows, so that the two fuse.

    A reduction with `keepdim` stays as it is, with a remark if it would have
    been split. So does one with a `raddle.schedule`, without the remark.
  }];
  let options = [
    Option<"target", "target", "std::string", /*default=*/"\"\"",
           "The chip to fill, such as sm_80">,
    Option<"threshold", "threshold", "int64_t", /*default=*/"16384",
           "Split only if one block would reduce more elements than this">
  ];
}

def CountFlops : Pass<"raddle-count-flops"> {
  let summary = "Count the floating-point operations of each function";
  let description = [{
    Sets `raddle.flops` on each function: an i64, or a formula as a string if
    the count depends on dynamic sizes. Only products count, 2 for each
    multiply-add. An op that cannot be counted gets a warning, and appears in
    the formula as `unknown(its name)`.
  }];
  let options = [
    Option<"perOp", "per-op", "bool", /*default=*/"false",
           "Also set raddle.flops on each op that adds to the count">,
    Option<"backward", "backward", "bool", /*default=*/"false",
           "Add the backward pass of attention">
  ];
}

#endif // RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_TD
