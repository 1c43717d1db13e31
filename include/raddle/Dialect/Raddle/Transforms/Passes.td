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
  let summary = "Rewrite attention as two GEMMs and a softmax";
  let description = [{
    This pass is for back ends without attention. Each `raddle.sdpa` becomes a
    `bmm` with an f32 result, a scale, at most one addition of a mask, a
    `softmax` and a second `bmm`. With GQA, the query heads that share a key or
    value head become rows of one GEMM, so keys and values are never repeated.
    A causal mask is built once, and broadcast over the batch and the heads. With
    GQA, one `math.fma` then scales the scores and adds that mask.

    The probabilities are rounded to the values' type. For fp8 they are f16, and
    the values are extended to f16.
  }];
}

def RecognizeSdpa : GraphRewrite<"raddle-recognize-sdpa"> {
  let summary = "Rewrite two GEMMs and a softmax as attention";
  let description = [{
    Finds `softmax(f(q * k^T)) * v`, where `f` is pointwise and nothing else
    uses the scores, and replaces it with a `raddle.sdpa`. Constant factors
    become the op's scale. The parts of `f` that hide keys or are added last
    become its mask, and the rest of `f` becomes its score function. A row that
    sees no key keeps its result, whether that is NaN or 0. The scores and the
    probabilities stay in f32.

    The pass then simplifies every `raddle.sdpa`. If the graph repeats the key
    and value heads for GQA, the op takes the tensors from before the
    repetition. A mask that selects 0 or -inf becomes an i1 mask.
  }];
}

def ExpandComposites : GraphRewrite<"raddle-expand-composites"> {
  let summary = "Rewrite softmax, quantisation and masks as reductions and pointwise ops";
  let description = [{
    Expands every `raddle.softmax` and `raddle.quantize_fp8_rowwise`, so that
    fusion and the kernels need to know only `raddle.reduce`. The arithmetic is
    f32, and the reductions inherit the op's `raddle.schedule`. A
    `raddle.additive_mask` becomes selects, of which a causal one compares
    indices. A `math.sincos` becomes a `math.sin` and a `math.cos`, and a
    `raddle.random` becomes integer arithmetic.
  }];
}

def FlattenFp8Batch : GraphRewrite<"raddle-flatten-fp8-batch"> {
  let summary = "Turn N-D fp8 GEMMs into 2-D ones";
  let description = [{
    Merges the leading dimensions of a `raddle.fp8_rowwise_mm` into one and
    restores them in the result. It adds only views, which cost no copy and no
    launch.
  }];
}

class FusionForChip<string name> : GraphRewrite<name> {
  let options = [
    Option<"target", "target", "std::string", /*default=*/"\"\"",
           "The target, whose clusters decide how long a row one kernel can hold">
  ];
}

def Fuse : FusionForChip<"raddle-fuse"> {
  let summary = "Group the ops of each function into kernels";
  let description = [{
    Moves every op on tensors into a `raddle.kernel`. A function that already has
    kernels is left alone. The pass runs these steps in order, and each is also a
    pass of its own, for debugging and tests: `--raddle-expand-composites`,
    `--raddle-expand-sorts`, `--raddle-split-gates`,
    `--raddle-expand-outer-products`, `--raddle-split-wide-concats`,
    `--raddle-expand-long-scans`, `--raddle-expand-scatters`,
    `--raddle-scatter-through-views`, `--raddle-expand-convolutions`,
    `--raddle-expand-wide-products`, `--raddle-form-kernels` and
    `--raddle-place-in-memory`. If a step would change the function's FLOP count,
    the pass first records it as `raddle.flops`. Unlike the first step's own pass,
    it leaves each `raddle.additive_mask` whole.
  }];
}

def ExpandSorts : GraphRewrite<"raddle-expand-sorts"> {
  let summary = "Rewrite sorts as sorts of integer keys";
  let description = [{
    This step of `--raddle-fuse` joins each element and its position into one
    integer, for `raddle.sort_keys`. A top-k of long rows first picks the groups
    with the best elements, and so does `raddle.sample`. A sort of small numbers
    becomes a `raddle.count_sort`, which also gives their running counts and the
    inverse permutation.
  }];
}

def SplitGates : GraphRewrite<"raddle-split-gates"> {
  let summary = "Split grouped GEMMs whose halves gate each other";
  let description = [{
    Where only the two halves of a `raddle.grouped_mm`'s columns are used, this
    step of `--raddle-fuse` makes each half a GEMM of its own. They are siblings
    in one kernel, whose epilogue can then combine them.
  }];
}

def ExpandOuterProducts : GraphRewrite<"raddle-expand-outer-products"> {
  let summary = "Rewrite GEMMs with K = 1 as pointwise ops";
  let description = [{
    This step of `--raddle-fuse` lets such a GEMM fuse with more ops. A GEMM
    with a `raddle.schedule` is left unchanged.
  }];
}

def SplitWideConcats : GraphRewrite<"raddle-split-wide-concats"> {
  let summary = "Rewrite concats of more than 32 inputs as trees";
  let description = [{
    A kernel tries every input of a concat for each element, so this step of
    `--raddle-fuse` limits their number.
  }];
}

def ExpandLongScans : GraphRewrite<"raddle-expand-long-scans"> {
  let summary = "Cut scans of a few long rows into chunks";
  let description = [{
    One warp scans a whole row, so this step of `--raddle-fuse` cuts long rows
    into chunks that are scanned in parallel. Each chunk then continues from the
    total of the chunks before it.
  }];
}

def ExpandScatters : GraphRewrite<"raddle-expand-scatters"> {
  let summary = "Leave only scatters that are unique or combine integers";
  let description = [{
    This step of `--raddle-fuse` resolves repeated indices before the scatter, so
    that its kernel needs no floating-point atomics and gives the same bits on
    every run. Sums of wide rows become a `raddle.bucket` and a
    `raddle.segment_sum`.
  }];
}

def ScatterThroughViews : GraphRewrite<"raddle-scatter-through-views"> {
  let summary = "Scatter straight into the tensor behind a view";
  let description = [{
    Where a graph scatters into a view and then puts that view back, this step
    of `--raddle-fuse` scatters into the whole tensor instead, which saves a
    copy. It must run after `--raddle-expand-scatters`.
  }];
}

def ExpandConvolutions : GraphRewrite<"raddle-expand-convolutions"> {
  let summary = "Rewrite convolutions as implicit GEMMs";
  let description = [{
    This step of `--raddle-fuse` rewrites each convolution as a GEMM of views.
    It sets `raddle.contiguous` on the ops whose results those GEMMs need in
    memory with the channels last.
  }];
}

def ExpandWideProducts : GraphRewrite<"raddle-expand-wide-products"> {
  let summary = "Rewrite GEMMs of integers and of f64";
  let description = [{
    This step of `--raddle-fuse` uses half-precision GEMMs where those are
    exact, and otherwise a multiplication and a reduction.
  }];
}

def FormKernels : FusionForChip<"raddle-form-kernels"> {
  let summary = "Group expanded ops into kernels";
  let description = [{
    This is the main step of `--raddle-fuse`. A GEMM's kernel takes the
    pointwise ops and views after it, and sibling GEMMs with the same left
    operand. Reductions over the same rows share a kernel with the pointwise ops
    around them. Views, and pointwise ops that found no kernel, are repeated in
    each kernel that uses them.

    A GEMM streams its operands from memory, so pointwise ops before a large
    GEMM get a kernel of their own, with a remark. The pass honours the
    `raddle.contiguous` attributes, and removes them.
  }];
}

def PlaceInMemory : GraphRewrite<"raddle-place-in-memory"> {
  let summary = "Make it safe for kernels to overwrite memory";
  let description = [{
    This last step of `--raddle-fuse` sends in-place results to their arguments.
    Where a later kernel needs the values that a scatter or such a result would
    overwrite, it adds a copy, with a remark.
  }];
}

def SplitReductions : GraphRewrite<"raddle-split-reductions"> {
  let summary = "Split reductions that have too few outputs to fill the GPU";
  let description = [{
    Rewrites a long `raddle.reduce` with few outputs as several levels. Each
    level reduces chunks of the previous level's result. Partial sums are f32,
    `var` merges counts, means and squared deviations, and `argmax` and `argmin`
    keep the first index. If the input comes from a row reduction, the first
    level uses that reduction's rows as its chunks, so that the two fuse.

    A reduction with `keepdim` stays as it is, with a remark if it would have
    been split. So does one with a `raddle.schedule`, without the remark.

    With `cores`, the pass plans for a machine with that many cores, each of
    which counts as one SM of a GPU without clusters.
  }];
  let options = [
    Option<"target", "target", "std::string", /*default=*/"\"\"",
           "The target to fill, such as sm_80">,
    Option<"threshold", "threshold", "int64_t", /*default=*/"16384",
           "Split only if one block would reduce more elements than this">,
    Option<"cores", "cores", "int64_t", /*default=*/"0",
           "In place of a target, the number of cores of any other machine">
  ];
}

def CountFlops : Pass<"raddle-count-flops"> {
  let summary = "Count the floating-point operations of each function";
  let description = [{
    Sets `raddle.flops` on each function. The value is an i64, or a string with
    a formula if the count depends on dynamic sizes. Only contractions such as
    GEMMs, convolutions and attention count, with 2 FLOPs for each multiply-add.
    An op that cannot be counted gets a warning, and appears in the formula as
    `unknown(its name)`.
  }];
  let options = [
    Option<"perOp", "per-op", "bool", /*default=*/"false",
           "Also set raddle.flops on each op that adds to the count">,
    Option<"backward", "backward", "bool", /*default=*/"false",
           "Add the backward pass of attention">
  ];
}

#endif // RADDLE_DIALECT_RADDLE_TRANSFORMS_PASSES_TD
