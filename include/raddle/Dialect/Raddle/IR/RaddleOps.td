#ifndef RADDLE_DIALECT_RADDLE_IR_RADDLEOPS_TD
#define RADDLE_DIALECT_RADDLE_IR_RADDLEOPS_TD

include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "raddle/Dialect/Raddle/IR/RaddleBase.td"
include "raddle/Dialect/Raddle/IR/RaddleInterfaces.td"

let cppNamespace = "::raddle" in {
  def Raddle_RefusesStrayAttributes : NativeOpTrait<"RefusesStrayAttributes">;
  def Raddle_ChecksData : NativeOpTrait<"ChecksData">;
}

defvar Raddle_RepeatsSizes =
    DeclareOpInterfaceMethods<ShapeRuleOpInterface, ["getSizeSource"]>;
/// The operands determine the result's shape. InferTypes.cpp lists these ops.
defvar Raddle_InfersTypes =
    DeclareOpInterfaceMethods<InferTypeOpInterface, ["refineReturnTypes"]>;
defvar Raddle_Contracts = DeclareOpInterfaceMethods<ProductOpInterface>;

class Raddle_Op<string mnemonic, list<Trait> traits = []>
    : Op<Raddle_Dialect, mnemonic, !listconcat(traits, [Raddle_RefusesStrayAttributes,
          DeclareOpInterfaceMethods<ShapeRuleOpInterface>])> {
  let hasVerifier = 1;
}

/// An op without effects, which a bad size or a bad index can make fail.
class Raddle_ValueOp<string mnemonic, list<Trait> traits = []>
    : Raddle_Op<mnemonic, !listconcat([NoMemoryEffect,
          DeclareOpInterfaceMethods<ConditionallySpeculatable>], traits)> {
  code speculatability = [{
    ::mlir::Speculation::Speculatability $cppClass::getSpeculatability() {
      return canFail(*this) ? ::mlir::Speculation::NotSpeculatable
                            : ::mlir::Speculation::Speculatable;
    }
  }];
  let extraClassDefinition = speculatability;
}

class Raddle_ComputeOp<string mnemonic, list<Trait> traits = []>
    : Raddle_ValueOp<mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

/// A case of the enum `Family`. Stored bytecode holds its number.
class Raddle_KernelFamily<string symbol, int number, string name>
    : I32EnumAttrCase<symbol, number, name>;

def Raddle_PointwiseFamily : Raddle_KernelFamily<"Pointwise", 0, "pointwise">;

/// An op that gives a kernel of `family` its loops.
class Raddle_RootOp<string mnemonic, Raddle_KernelFamily family, list<Trait> traits = []>
    : Raddle_ComputeOp<mnemonic,
          !listconcat([DeclareOpInterfaceMethods<KernelRootOpInterface>], traits)> {
  let extraClassDefinition = speculatability #
      "Family $cppClass::getFamily() { return Family::" # family.symbol # "; }";
}

/// A root that streams its factors through shared memory.
class Raddle_ProductOp<string mnemonic, Raddle_KernelFamily family, list<Trait> traits = []>
    : Raddle_RootOp<mnemonic, family, !listconcat([Raddle_Contracts, Raddle_RepeatsSizes,
          Raddle_InfersTypes,
          DeclareOpInterfaceMethods<KernelRootOpInterface, ["describeOperands"]>], traits)>;

class Raddle_ViewOp<string mnemonic, list<Trait> traits = []>
    : Raddle_ValueOp<mnemonic, !listconcat(
          [AllElementTypesMatch<["input", "result"]>], traits)> {
  let results = (outs Raddle_Tensor:$result);
  let assemblyFormat = [{
    $input (`sizes` `(` $sizes^ `)`)? attr-dict `:` functional-type($input, $result)
  }];
  let hasFolder = 1;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// A number of keys, small enough to add to a 32-bit index.
class Raddle_DistanceAttr<int least>
    : ConfinedAttr<I64Attr, [IntMinValue<least>, IntMaxValue<16777216>]>;

def Raddle_AttentionFamily : Raddle_KernelFamily<"Attention", 4, "attention">;

def Raddle_SdpaOp : Raddle_ProductOp<"sdpa", Raddle_AttentionFamily,
    [AllElementTypesMatch<["query", "key", "value"]>, AttrSizedOperandSegments,
     IsolatedFromAbove]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    The op computes `softmax(scale * query * key^T + mask) * value`, for `query`
    [..., Hq, L, D], `key` [..., Hk, S, D] and `value` [..., Hv, S, Dv]. The
    result is [..., Hq, L, Dv]. The scores and the accumulators are f32. The
    softmax's weights may be rounded to the type of `value` (to f16 for fp8),
    unless the op has `f32_weights`.

    `scale` defaults to 1 / sqrt(D). An i1 mask keeps the keys where it is true,
    and a float mask is added after scaling. A query that sees no key gives 0,
    or NaN with `nan_masked_rows` unless S is 0. With `zero_nan_rows`, every
    weight that would be NaN is 0 instead. Query head `h` reads key head
    `h / (Hq / Hk)`, and likewise for values, which covers GQA. `tf32` lets f32
    operands be rounded to TF32.

    With `lengths`, a sequence has only its first `n` keys and values, and the
    rest of the KV cache may hold anything. A length outside 0 to S fails the
    call. Without `lengths`, `n` is S.

    With `causal`, query `i` is at the position `p = i + offset`, plus `n - L`
    with `from_end`. It sees the keys `p - window < j <= p`. By default `offset`
    is 0 and `window` is unlimited. A mask applies in addition to this rule.

    With `ends`, the queries of B sequences are packed one after another. `query`
    is then [1, Hq, T, D], while `key` and `value` keep a leading size of B.
    Sequence `b` has the queries from `ends[b - 1]`, or 0, up to `ends[b]`, and
    the causal rule counts `i` and L within it. The queries after the last end
    see no key. Ends that decrease, or lie outside 0 to T, fail the call.

    With `log_sum_exp`, the result is instead [..., Hq, L, 1] in f32. It is the
    logarithm of the softmax's denominator, and -inf for a query that sees no
    key. Such an op shares the kernel of an earlier one that differs only in this
    flag. An attention sink `s` multiplies the output by `sigmoid(result - s)`.

    The `score` region maps each scaled score, and the elements of its inputs at
    the same position, to the score that the masks then apply to.

    ```mlir
    %o = raddle.sdpa %q, %k, %v lengths(%n) score(%bias) {
    ^bb0(%s: f32, %b: f32):
      %t = math.tanh %s : f32
      %r = arith.addf %t, %b : f32
      raddle.yield %r : f32
    } {causal, from_end, window = 4096}
      : (!query, !cache, !cache, tensor<2xi32>, tensor<8x1x1xf32>) -> !query
    ```

    - (C1) The operands and the result have one rank, at least 3.
    - (C2) Each leading size of `key` and `value` is that of `query`, or 1.
    - (C3) Hk and Hv divide Hq.
    - (C4) `query` and `key` agree on D, `key` and `value` on S.
    - (C5) The mask and the score's inputs broadcast to [..., Hq, L, S].
    - (C6) The result has the shape above.
    - (C7) The result has the operands' type or f32; for fp8, any float type.
    - (C8) `tf32` needs f32 operands.
    - (C9) `lengths` broadcasts to the leading sizes, those before Hq.
    - (C10) `offset`, `from_end` and `window` need `causal`.
    - (C11) `score` takes an f32 and an element of each input, and yields an f32.
    - (C12) `score` holds only constants and `arith` and `math` ops on elements.
    - (C13) `nan_masked_rows` excludes `zero_nan_rows`.
    - (C14) `ends` is [B]. It needs rank 4, a query whose first size is 1, and no
      `nan_masked_rows`. B then stands for that size in (C2) and (C9).
  }];
  let arguments = (ins Raddle_AnyFloatTensor:$query, Raddle_AnyFloatTensor:$key,
                       Raddle_AnyFloatTensor:$value,
                       Optional<Raddle_MaskTensor>:$mask,
                       Optional<RankedTensorOf<[I32, I64]>>:$lengths,
                       Variadic<Raddle_Tensor>:$scoreInputs,
                       Optional<Raddle_IndexTensor>:$ends, UnitAttr:$causal,
                       OptionalAttr<F64Attr>:$scale, UnitAttr:$tf32,
                       OptionalAttr<Raddle_DistanceAttr<-16777216>>:$offset,
                       UnitAttr:$from_end,
                       OptionalAttr<Raddle_DistanceAttr<1>>:$window,
                       UnitAttr:$nan_masked_rows, UnitAttr:$f32_weights,
                       UnitAttr:$zero_nan_rows, UnitAttr:$log_sum_exp);
  let results = (outs Raddle_FloatTensor:$result);
  let regions = (region MaxSizedRegion<1>:$score);
  let useCustomPropertiesEncoding = 1;
  let assemblyFormat = [{
    $query `,` $key `,` $value (`,` $mask^)? (`lengths` `(` $lengths^ `)`)?
    (`score` `(` $scoreInputs `)` $score^)? (`ends` `(` $ends^ `)`)?
    attr-dict `:` functional-type(operands, results)
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$query,
                   "::mlir::Value":$key, "::mlir::Value":$value,
                   "::mlir::Value":$mask, "bool":$causal,
                   "::mlir::FloatAttr":$scale, CArg<"bool", "false">:$tf32), [{
      build($_builder, $_state, result, query, key, value, mask, /*lengths=*/{},
            /*scoreInputs=*/{}, /*ends=*/{}, causal, scale, tf32, /*offset=*/{},
            /*from_end=*/false, /*window=*/{}, /*nan_masked_rows=*/false,
            /*f32_weights=*/false, /*zero_nan_rows=*/false, /*log_sum_exp=*/false);
    }]>
  ];
  let extraClassDeclaration = [{
    /// The dimension of the result that runs along the queries.
    int64_t getQueryDim() { return getQuery().getType().getRank() - 2; }
    int64_t getOffsetValue() { return getOffset() ? getOffsetAttr().getInt() : 0; }
    /// What `score` yields for `arguments`, where `apply` gives the result of
    /// each of its ops. Without a region that is the first argument.
    ::mlir::Value applyScore(
        ::mlir::ValueRange arguments,
        ::llvm::function_ref<::mlir::Value(::mlir::Operation *, ::mlir::ValueRange)> apply);
  }];
}

def Raddle_MatmulFamily : Raddle_KernelFamily<"Matmul", 2, "matmul">;

class Raddle_GemmOp<string mnemonic>
    : Raddle_ProductOp<mnemonic, Raddle_MatmulFamily, [AllElementTypesMatch<["lhs", "rhs"]>]> {
  let arguments = (ins Raddle_FactorTensor:$lhs, Raddle_FactorTensor:$rhs,
                       UnitAttr:$tf32);
  let results = (outs Raddle_SumTensor:$result);
}

def Raddle_BmmOp : Raddle_GemmOp<"bmm"> {
  let summary = "Batched GEMM";
  let description = [{
    `result[..., m, n]` is the sum over `k` of
    `lhs[..., m, k] * rhs[..., k, n]`, accumulated in f32 and rounded once.
    `tf32` lets f32 operands be rounded to TF32. f64 operands are accumulated in
    f64. Integers are signed, and wrap at the result's width.

    - (C1) The operands have one rank, at least 3.
    - (C2) Their batch sizes agree.
    - (C3) Their contracted sizes agree.
    - (C4) The result has the shape above.
    - (C5) The result has the operands' type or f32; for fp8, any float type up
      to f32; for f64, that; for integers, one at least as wide.
    - (C6) `tf32` needs f32 operands.
  }];
}

def Raddle_MatmulOp : Raddle_GemmOp<"matmul"> {
  let summary = "GEMM whose right operand is a single matrix";
  let description = [{
    `result[..., n]` is the sum over `k` of `lhs[..., k] * rhs[k, n]`,
    accumulated in f32 and rounded once. `tf32` lets f32 operands be rounded to
    TF32. f64 operands are accumulated in f64. Integers are signed, and wrap at
    the result's width.

    - (C1) `lhs` has rank 1 or more and `rhs` has rank 2.
    - (C2) Their contracted sizes agree.
    - (C3) The result has the shape above.
    - (C4) The result has the operands' type or f32; for fp8, any float type up
      to f32; for f64, that; for integers, one at least as wide.
    - (C5) `tf32` needs f32 operands.
  }];
}

def Raddle_GroupedFamily : Raddle_KernelFamily<"Grouped", 8, "grouped">;

def Raddle_GroupedMmOp : Raddle_ProductOp<"grouped_mm", Raddle_GroupedFamily,
    [Raddle_ChecksData, AllElementTypesMatch<["lhs", "rhs"]>, SameVariadicOperandSize]> {
  let summary = "GEMM in which each group of rows has its own right operand";
  let description = [{
    For `lhs` [M, K] and `rhs` [G, K, N], group `g` has the rows from
    `ends[g - 1]`, or 0, up to `ends[g]`. For such a row `m`, `result[m, n]` is
    the sum over `k` of `lhs[m, k] * rhs[g, k, n]`, times
    `lhsScale[m] * rhsScale[g, n]` if there are scales. It is computed in f32 and
    rounded once. `tf32` lets f32 operands be rounded to TF32.

    fp8 operands may have block scales instead, as in `raddle.fp8_rowwise_mm`.
    Those are `lhsScale[m, k / 128]`, and `rhsScale[g, k / 128, n / 128]` or
    `rhsScale[g, k / 128, n]`.

    The rows after the last end are 0, and the matrix of an empty group is not
    read. Ends that decrease, or lie outside 0 to M, fail the call.

    ```mlir
    %y = raddle.grouped_mm %x, %w, %ends : (tensor<?x512xbf16>, tensor<8x512x1024xbf16>, tensor<8xi32>) -> tensor<?x1024xbf16>
    ```

    - (C1) `lhs` has rank 2, `rhs` has rank 3, and `ends` is [G].
    - (C2) The contracted sizes agree.
    - (C3) The result is [M, N].
    - (C4) `lhsScale` is [M] and `rhsScale` is [G, N]; there are both or neither.
      Block scales need fp8, a static K and N, and the shapes above.
    - (C5) The types are those of `raddle.matmul`, and `tf32` needs f32. Operands
      of i8 have a result of i32, and no scales.
  }];
  let arguments = (ins RankedTensorOf<[Raddle_AnyFloat, I8]>:$lhs,
                       RankedTensorOf<[Raddle_AnyFloat, I8]>:$rhs,
                       Raddle_IndexTensor:$ends, Optional<Raddle_F32Tensor>:$lhsScale,
                       Optional<Raddle_F32Tensor>:$rhsScale, UnitAttr:$tf32);
  let results = (outs RankedTensorOf<[Raddle_Float, I32]>:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $ends (`scales` `(` $lhsScale^ `,` $rhsScale `)`)? attr-dict
    `:` functional-type(operands, results)
  }];
}

def Raddle_BlockSparseFamily : Raddle_KernelFamily<"BlockSparse", 3, "block_sparse">;

def Raddle_AddmmBsrOp : Raddle_ProductOp<"addmm_bsr", Raddle_BlockSparseFamily,
    [Raddle_ChecksData, AllElementTypesMatch<["crow", "col"]>,
     AllElementTypesMatch<["values", "dense"]>]> {
  let summary = "Block-sparse GEMM plus a bias";
  let description = [{
    The result is `beta * input + alpha * A * dense`, accumulated in f32 and
    rounded once. `A` is [M, K] in block compressed sparse row (BSR) form: block
    row `r` owns the entries `crow[r]` to `crow[r + 1] - 1`, and entry `e` is
    the block `values[e]`, of shape [bh, bw], in block column `col[e]`. `dense`
    is [K, N].

    If `beta` is 0, `input` is not read. Absent blocks are skipped, so a NaN in
    `dense` that would multiply only absent blocks does not reach the result. An
    index out of range fails the call.

    - (C1) `crow` and `col` have rank 1, `values` rank 3 and `dense` rank 2.
    - (C2) `col` has one index for each block of `values`.
    - (C3) Blocks are not empty, and bw divides K.
    - (C4) The result is [M, N], where M is bh times one less than `crow`'s size.
    - (C5) `input` broadcasts to the result.
    - (C6) The result has the type of `values`, or f32.
    - (C7) `tf32` needs f32 operands.
  }];
  let arguments = (ins Raddle_FloatTensor:$input, RankedTensorOf<[I32, I64]>:$crow,
                       RankedTensorOf<[I32, I64]>:$col, Raddle_FloatTensor:$values,
                       Raddle_FloatTensor:$dense,
                       DefaultValuedAttr<F64Attr, "1.0">:$alpha,
                       DefaultValuedAttr<F64Attr, "1.0">:$beta, UnitAttr:$tf32);
  let results = (outs Raddle_FloatTensor:$result);
}

def Raddle_QuantizeFp8RowwiseOp : Raddle_ComputeOp<"quantize_fp8_rowwise",
    [Raddle_InfersTypes, Raddle_RepeatsSizes]> {
  let summary = "Quantises each row to fp8 with a scale of its own";
  let description = [{
    Let `a` be the largest magnitude along the last axis, or 0 for an empty row.
    Then `scale = max(min(a, bound), 1e-12) / top` and `quantized` is
    `input / scale`, clamped to the range from `-top` to `top` and rounded to
    nearest even. All arithmetic is in f32. `top` is 448 for e4m3 and 57344 for
    e5m2. A NaN stays NaN and does not count towards `a`.

    With `block_rows`, each block of so many rows and 128 columns has a scale of
    its own instead. The last blocks may be smaller.

    - (C1) `input` has rank 1 or more, and `quantized` has its shape.
    - (C2) `scale` has that shape without the last size, or with `block_rows`
      the number of blocks along each dimension.
    - (C3) `bound` has one element.
    - (C4) `block_rows` is 1, or 128 for a rank of 2 or more. The sizes that
      blocks of 128 divide are static.
  }];
  let arguments = (ins Raddle_FloatTensor:$input, Optional<Raddle_F32Tensor>:$bound,
                       OptionalAttr<I64Attr>:$block_rows);
  let results = (outs Raddle_Fp8Tensor:$quantized, Raddle_F32Tensor:$scale);
  let builders = [
    OpBuilder<(ins "::mlir::Type":$quantized, "::mlir::Type":$scale,
                   "::mlir::Value":$input, "::mlir::Value":$bound), [{
      build($_builder, $_state, quantized, scale, input, bound, /*block_rows=*/nullptr);
    }]>,
    OpBuilder<(ins "::mlir::TypeRange":$types, "::mlir::Value":$input, "::mlir::Value":$bound), [{
      build($_builder, $_state, types, input, bound, ::mlir::IntegerAttr());
    }]>,
    OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$bound), [{
      build($_builder, $_state, input, bound, ::mlir::IntegerAttr());
    }]>
  ];
}

def Raddle_Fp8RowwiseMmOp : Raddle_ProductOp<"fp8_rowwise_mm", Raddle_MatmulFamily> {
  let summary = "fp8 GEMM with row-wise scales";
  let description = [{
    `result[..., n]` is the sum over `k` of `lhs[..., k] * rhs[n, k]`, times
    `lhsScale[...] * rhsScale[n]`, plus `bias[n]`. It is computed in f32 and
    rounded once. `fast_accum` lets the sum stay in the tensor core's narrower
    accumulator, so that its error grows with K.

    If `rhsScale` has rank 2, the scales are *block scales*. The sum over each 128
    of K is then multiplied by `lhsScale[..., k / 128]` and by
    `rhsScale[n / 128, k / 128]`, or by `rhsScale[n, k / 128]` if that has N rows.
    `fast_accum` has no effect on those.

    - (C1) `lhs` has rank 2 or more and `rhs` has rank 2.
    - (C2) Their last sizes agree.
    - (C3) `lhsScale` has the shape of `lhs` without the last size, or as block
      scales with the number of blocks along K.
    - (C4) `rhsScale` and `bias` are [N]. Block scales need a static `rhs`, and
      have the shape above.
    - (C5) The result has the shape above.
  }];
  let arguments = (ins Raddle_Fp8Tensor:$lhs, Raddle_Fp8Tensor:$rhs,
                       Raddle_F32Tensor:$lhsScale, Raddle_F32Tensor:$rhsScale,
                       Optional<Raddle_FloatTensor>:$bias, UnitAttr:$fast_accum);
  let results = (outs Raddle_FloatTensor:$result);
}

def Raddle_QuantizedMmOp : Raddle_ComputeOp<"quantized_mm",
    [Raddle_Contracts, Raddle_RepeatsSizes, AttrSizedOperandSegments]> {
  let summary = "GEMM whose weights are packed codes with a scale for each block";
  let description = [{
    `result[..., n]` is the sum over `k` of `lhs[..., k] * weight[n, k]`,
    accumulated in f32 and rounded once. A weight is `(number - zero) * scale`,
    computed in f32 and rounded to the type of `lhs`. Each `block` of so many
    rows and columns has one element of `scales` and of `zeros`, and the last
    blocks may be smaller. A scale of i8 is an exponent `e`, which stands for
    2^(e - 127), or for NaN if it is 255.

    | `encoding` | `codes` | A code's number | The default zero |
    |---|---|---|---|
    | `int4` | [N, K / 2] of i8 | 0 to 15 | 8 |
    | `fp4` | [N, K / 2] of i8 | That of e2m1 | None |
    | `int8` | [N, K] of i8 | -128 to 127 | 0 |
    | `fp8` | [N, K] of fp8 | Its own | None |

    MXFP4 is `fp4` with blocks of [1, 32] and exponents, and NVFP4 is `fp4` with
    blocks of [1, 16] and scales of e4m3. The first of two codes has the low bits
    of their byte. With `interleaved`, which takes the fewest instructions to
    widen, weight `8 * a + 2 * b + c` of every 32 is code `8 * b + 4 * c + a`.

    With `ends`, the rows of `lhs` come in groups as in `raddle.grouped_mm`, and
    `codes`, `scales` and `zeros` have a first dimension for the groups.

    ```mlir
    %y = raddle.quantized_mm int4 %x, %codes, %scales {block = array<i64: 1, 128>} : (tensor<?x512xbf16>, tensor<256x256xi8>, tensor<256x4xbf16>) -> tensor<?x256xbf16>
    ```

    - (C1) `lhs` has rank 1 or more, and `codes` rank 2. With `ends`, they have
      ranks 2 and 3, and `ends` is [G].
    - (C2) `codes` is static and has the type above, and the contracted sizes
      agree.
    - (C3) `block` has two positive sizes, and `scales` and `zeros` have the
      number of blocks along each dimension.
    - (C4) Only integers have `zeros`. `interleaved` needs 4 bits, and a K that
      32 divides.
    - (C5) The result has the shape above, and the type of `lhs` or f32.
  }];
  let arguments = (ins Raddle_Encoding:$encoding, Raddle_FloatTensor:$lhs,
                       RankedTensorOf<[I8, Raddle_Fp8]>:$codes,
                       RankedTensorOf<[I8, Raddle_AnyFloat]>:$scales,
                       Optional<RankedTensorOf<[I8]>>:$zeros, Optional<Raddle_IndexTensor>:$ends,
                       DenseI64ArrayAttr:$block, UnitAttr:$interleaved);
  let results = (outs Raddle_FloatTensor:$result);
  let assemblyFormat = [{
    $encoding $lhs `,` $codes `,` $scales (`zeros` `(` $zeros^ `)`)? (`ends` `(` $ends^ `)`)?
    attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    int64_t codesPerByte() {
      return getEncoding() == Encoding::Int4 || getEncoding() == Encoding::Fp4 ? 2 : 1;
    }
  }];
}

def Raddle_MxMmOp : Raddle_RootOp<"mx_mm", Raddle_MatmulFamily,
    [Raddle_Contracts, Raddle_RepeatsSizes,
     DeclareOpInterfaceMethods<KernelRootOpInterface, ["describeOperands"]>]> {
  let summary = "GEMM on two operands in MXFP8, MXFP4 or NVFP4";
  let description = [{
    `result[m, n]` is the sum over `k` of `lhs[m, k] * rhs[n, k]`, accumulated in
    f32 and rounded once. An element is its number times the scale of its block
    along K. That product must be a bf16, which only the ends of an exponent's
    range can prevent.

    | Format | `lhs` and `rhs` | Block | Scales |
    |---|---|---|---|
    | MXFP8 | e4m3 or e5m2 | 32 | i8 exponents, as in `raddle.quantized_mm` |
    | MXFP4 | i8, each with two e2m1 numbers, the first in the low bits | 32 | The same |
    | NVFP4 | The same | 16 | e4m3, whose sign is ignored |

    The scales lie in tiles of 128 rows by 4 blocks, as PyTorch and cuBLAS keep
    them. That of row `r` and block `b` is at
    `[r / 128, b / 4, r % 32, r % 128 / 32 * 4 + b % 4]`. The scales of blocks
    past the end of K must not be NaN.

    ```mlir
    %y = raddle.mx_mm %x, %w, %xs, %ws : (tensor<?x256xi8>, tensor<384x256xi8>, tensor<?x8x32x16xf8E4M3FN>, tensor<3x8x32x16xf8E4M3FN>) -> tensor<?x384xbf16>
    ```

    - (C1) `lhs` and `rhs` have rank 2, and only the rows of `lhs` may be dynamic.
    - (C2) Their last sizes agree.
    - (C3) The types are those of one row of the table.
    - (C4) The scales have as many tiles as cover their operand.
    - (C5) The result has the shape above.
  }];
  let arguments = (ins RankedTensorOf<[I8, Raddle_Fp8]>:$lhs,
                       RankedTensorOf<[I8, Raddle_Fp8]>:$rhs,
                       RankedTensorOf<[I8, F8E4M3FN]>:$lhsScale,
                       RankedTensorOf<[I8, F8E4M3FN]>:$rhsScale);
  let results = (outs Raddle_FloatTensor:$result);
  let extraClassDeclaration = [{
    int64_t codesPerByte() { return getLhs().getType().getElementType().isInteger() ? 2 : 1; }
    int64_t getBlockSize() { return getLhsScale().getType().getElementType().isInteger() ? 32 : 16; }
  }];
}

def Raddle_ConvOp : Raddle_ComputeOp<"conv",
    [Raddle_Contracts, Raddle_InfersTypes, AllElementTypesMatch<["input", "weight"]>]> {
  let summary = "Convolution";
  let description = [{
    For `input` [N, C, H...] and `weight` [O, C / groups, K...],
    `result[n, o, i...]` is the sum over the channels `c` of `o`'s group and the
    taps `k` of `input[n, c, i * step + k * dilation - padding] * weight[o, c, k]`,
    accumulated in f32 and rounded once. `input` is 0 outside its bounds. A
    spatial size of the result is
    `(H + 2 * padding - dilation * (K - 1) - 1) / step + 1`.

    With `transposed`, `weight` is [C, O / groups, K...], and the element `i` of
    `input` adds to the element `i * step + k * dilation - padding` of the
    result. A spatial size of the result is then
    `(H - 1) * step - 2 * padding + dilation * (K - 1) + output_padding + 1`.

    Steps and dilations default to 1 and paddings to 0. `tf32` lets f32 operands
    be rounded to TF32.

    - (C1) `input` has rank 3 or more; `weight` has that rank and static,
      positive sizes.
    - (C2) Steps, dilations and paddings have one entry for each spatial
      dimension. Paddings are not negative and the others are positive.
    - (C3) `groups` divides the first size of `weight`, and C is as above.
    - (C4) The result has the shape above, with at least one element along each
      spatial dimension.
    - (C5) The types are those of `raddle.matmul`, and `tf32` needs f32.
    - (C6) Only `transposed` takes `output_padding`.
  }];
  let arguments = (ins Raddle_SumTensor:$input, Raddle_SumTensor:$weight,
                       OptionalAttr<DenseI64ArrayAttr>:$steps,
                       OptionalAttr<DenseI64ArrayAttr>:$dilations,
                       OptionalAttr<DenseI64ArrayAttr>:$padding,
                       OptionalAttr<DenseI64ArrayAttr>:$output_padding,
                       DefaultValuedAttr<I64Attr, "1">:$groups,
                       UnitAttr:$transposed, UnitAttr:$tf32);
  let results = (outs Raddle_SumTensor:$result);
  let extraClassDeclaration = [{
    struct Axis {
      int64_t taps, step, dilation, padding, outputPadding;
      /// From the first tap to the last.
      int64_t reach() const { return dilation * (taps - 1); }
    };
    /// One for each spatial dimension.
    ::llvm::SmallVector<Axis> getAxes();
    int64_t getGroupCount() { return getGroupsAttr().getInt(); }
    int64_t getInputChannels();
    int64_t getOutputChannels();
  }];
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def Raddle_ReductionFamily : Raddle_KernelFamily<"Reduction", 1, "reduction">;

def Raddle_ReduceOp : Raddle_RootOp<"reduce", Raddle_ReductionFamily,
    [Raddle_InfersTypes, Raddle_RepeatsSizes]> {
  let summary = "Reduces over some dimensions";
  let description = [{
    The op reduces `input` over `dims`. With `keepdim`, those dimensions stay in
    the result with size 1. Floats accumulate in f32 and are rounded once.
    Integers are signed and wrap, and i1 counts as 0 and 1.

    | Kind | Input | Result | Result for no elements |
    |---|---|---|---|
    | `sum`, `prod` | float | that type or f32 | 0, 1 |
    | `sum`, `prod` | integer | at least as wide, not i1 | 0, 1 |
    | `mean`, `var` | float | that type or f32 | NaN |
    | `max`, `min` | float, integer | that type | an error |
    | `argmax`, `argmin` | float, integer | i64 or i32 | an error |
    | `any`, `all` | i1 | i1 | false, true |

    NaN propagates through `max` and `min`. `argmax` and `argmin` give the index
    of the first NaN, or else of the first maximum or minimum, counted in
    row-major order over `dims`. `var` is the sum of squared deviations divided
    by `max(0, n - correction)`. With `allow_empty`, `max` and `min` of no
    elements give the least and the greatest value of the type, infinities
    included. Only `sum`, `prod`, `max` and `min` take f64, and they then
    accumulate and return f64.

    - (C1) `dims` are dimensions of `input`, each named once, in any order.
    - (C2) The result has the shape above.
    - (C3) The types are those of the table.
    - (C4) A kind that has no value over nothing reduces at least one element.
    - (C5) Only `var` takes a `correction`; it defaults to 1.
    - (C6) Only `max` and `min` take `allow_empty`.
  }];
  let arguments = (ins Raddle_ReduceKind:$kind, Raddle_Tensor:$input,
                       DenseI64ArrayAttr:$dims, UnitAttr:$keepdim,
                       OptionalAttr<AnyAttrOf<[F64Attr, I64Attr]>>:$correction,
                       UnitAttr:$allow_empty);
  let results = (outs Raddle_Tensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` functional-type(operands, results)";
  let builders = [
    OpBuilder<(ins "ReduceKind":$kind, "::mlir::Value":$input,
                   "::llvm::ArrayRef<int64_t>":$dims,
                   CArg<"bool", "false">:$keepdim)>
  ];
  let extraClassDeclaration = [{
    bool reduces(int64_t dim) { return ::llvm::is_contained(getDims(), dim); }
    /// Splits `all`, which has an entry for each dimension of the input.
    std::pair<Exprs, Exprs> keptAndReduced(::llvm::ArrayRef<Expr> all);
    bool givesIndex() {
      return getKind() == ReduceKind::ArgMax || getKind() == ReduceKind::ArgMin;
    }
    bool givesExtreme() {
      return getKind() == ReduceKind::Max || getKind() == ReduceKind::Min;
    }
    /// Whether reducing nothing is an error.
    bool needsElements() {
      return givesIndex() || (givesExtreme() && !getAllowEmpty());
    }
    double getCorrectionValue();
    /// The error message for a call in which `dim` is empty.
    std::string describeEmpty(int64_t dim);
    /// Whether an f32 sum of up to `count` equal floats of the input may round.
    bool sumsMayRound(int64_t count);
    /// Whether such a sum may overflow even though it has room for its carries.
    bool sumsMayOverflow();
    /// Whether this is the mean beside a variance, as in a layer norm. It must
    /// give equal elements back exactly, since their deviations from it are
    /// divided by almost 0.
    bool isMeanOfNorm();
  }];
}

def Raddle_ScanFamily : Raddle_KernelFamily<"Scan", 5, "scan">;

def Raddle_ScanOp : Raddle_RootOp<"scan", Raddle_ScanFamily,
    [Raddle_InfersTypes, Raddle_RepeatsSizes, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Running sums, products, minima or maxima along one dimension";
  let description = [{
    `result[..., i, ...]` is the `raddle.reduce` of the elements 0 to `i` along
    `dim`. Floats accumulate in f32, and each result is rounded once.

    - (C1) The kind is `sum`, `prod`, `max` or `min`.
    - (C2) `dim` is a dimension of `input`.
    - (C3) The result has the shape of `input`.
  }];
  let arguments = (ins Raddle_ReduceKind:$kind, Raddle_NumberTensor:$input, I64Attr:$dim);
  let results = (outs Raddle_NumberTensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` functional-type(operands, results)";
}

def Raddle_SoftmaxOp : Raddle_ComputeOp<"softmax", [Raddle_InfersTypes, Raddle_RepeatsSizes]> {
  let summary = "Softmax along one dimension";
  let description = [{
    The result is `exp(x - max x) / sum exp(x - max x)` along `dim`, computed in
    f32 and rounded once. A row of -inf gives NaN, or zeros with
    `zero_masked_rows`.

    - (C1) `dim` is a dimension of `input`.
    - (C2) The result has the shape of `input`.
  }];
  let arguments = (ins Raddle_FloatTensor:$input, I64Attr:$dim,
                       UnitAttr:$zero_masked_rows);
  let results = (outs Raddle_FloatTensor:$result);
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

def Raddle_ReshapeOp : Raddle_ViewOp<"reshape"> {
  let summary = "Changes the shape, and keeps the elements in row-major order";
  let description = [{
    ```mlir
    %y = raddle.reshape %x sizes(%n) : (tensor<?x768xf16>) -> tensor<?x12x64xf16>
    ```

    - (C1) `sizes` has one value for each `?` of the result.
    - (C2) The element counts agree.
  }];
  let arguments = (ins Raddle_Tensor:$input, Variadic<Index>:$sizes);
}

def Raddle_TransposeOp : Raddle_ViewOp<"transpose", [Raddle_InfersTypes, Raddle_RepeatsSizes]> {
  let summary = "Permutes the dimensions";
  let description = [{
    Dimension `i` of the result is dimension `permutation[i]` of `input`.

    - (C1) `permutation` names each dimension once.
    - (C2) The result has the permuted shape.
  }];
  let arguments = (ins Raddle_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let assemblyFormat = "$input attr-dict `:` functional-type($input, $result)";
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$permutation)>
  ];
}

def Raddle_BroadcastOp : Raddle_ViewOp<"broadcast"> {
  let summary = "Repeats a tensor along new leading dimensions and those of size 1";
  let description = [{
    The shapes are matched from the last dimension, as in NumPy.

    - (C1) `sizes` has one value for each `?` of the result.
    - (C2) Each size of `input` is 1 or that of the result.
  }];
  let arguments = (ins Raddle_Tensor:$input, Variadic<Index>:$sizes);
}

def Raddle_SliceOp : Raddle_ViewOp<"slice", [AttrSizedOperandSegments]> {
  let summary = "Extracts a box of elements";
  let description = [{
    The result is defined by `result[i] = input[offsets + i * steps]`. Each step
    defaults to 1.

    ```mlir
    %y = raddle.slice %x[0, 768] sizes(%n) : (tensor<?x2304xf16>) -> tensor<?x768xf16>
    ```

    - (C1) `sizes` has one value for each `?` of the result.
    - (C2) The result, the offsets and the steps have the rank of `input`.
    - (C3) Offsets are not negative and steps are positive.
    - (C4) The box lies within `input`.
  }];
  let arguments = (ins Raddle_Tensor:$input, Variadic<Index>:$offsets,
                       Variadic<Index>:$sizes, DenseI64ArrayAttr:$static_offsets,
                       OptionalAttr<DenseI64ArrayAttr>:$steps);
  let assemblyFormat = [{
    $input `` custom<DynamicIndexList>($offsets, $static_offsets)
    (`sizes` `(` $sizes^ `)`)? attr-dict `:` functional-type($input, $result)
  }];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::OpFoldResult> getMixedOffsets();
    int64_t getStep(int64_t dim) { return getSteps() ? (*getSteps())[dim] : 1; }
  }];
}

def Raddle_WindowOp : Raddle_ComputeOp<"window",
    [Raddle_InfersTypes, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Sliding windows over the last dimensions";
  let description = [{
    The result is defined by
    `result[..., i..., k...] = input[..., i * steps + k * dilations]`, for `k`
    within `shape` and each `i` whose window fits. Steps and dilations default
    to 1. Pooling is a reduction over `k`.

    ```mlir
    %w = raddle.window %x {shape = array<i64: 3>, steps = array<i64: 2>} : (tensor<4x9xf32>) -> tensor<4x4x3xf32>
    ```

    - (C1) `shape`, `steps` and `dilations` are positive and have one length, at
      most the rank of `input`.
    - (C2) At least one window fits.
    - (C3) The result has the shape above.
  }];
  let arguments = (ins Raddle_Tensor:$input, DenseI64ArrayAttr:$shape,
                       OptionalAttr<DenseI64ArrayAttr>:$steps,
                       OptionalAttr<DenseI64ArrayAttr>:$dilations);
  let results = (outs Raddle_Tensor:$result);
  let extraClassDeclaration = [{
    int64_t getStep(size_t axis) { return getSteps() ? (*getSteps())[axis] : 1; }
    int64_t getDilation(size_t axis) {
      return getDilations() ? (*getDilations())[axis] : 1;
    }
    /// From a window's first element to its last.
    int64_t getReach(size_t axis) { return getDilation(axis) * (getShape()[axis] - 1); }
  }];
}

def Raddle_PadOp : Raddle_ViewOp<"pad"> {
  let summary = "Surrounds a tensor with a constant";
  let description = [{
    The result is defined by `result[low + i] = input[i]`, and its other
    elements are `fill`. Each entry of `low` defaults to 0.

    - (C1) `sizes` has one value for each `?` of the result.
    - (C2) The result has the rank of `input`, and room for it after `low`.
    - (C3) `fill` is a number of the element type.
    - (C4) `low` has one entry for each dimension, and none is negative.
  }];
  let arguments = (ins Raddle_Tensor:$input, Variadic<Index>:$sizes,
                       TypedAttrInterface:$fill, OptionalAttr<DenseI64ArrayAttr>:$low);
  let builders = [
    OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input,
                   "::mlir::ValueRange":$sizes, "::mlir::TypedAttr":$fill), [{
      build($_builder, $_state, type, input, sizes, fill, /*low=*/nullptr);
    }]>
  ];
  let extraClassDeclaration = [{
    int64_t getStart(size_t dim) { return getLow() ? (*getLow())[dim] : 0; }
  }];
}

//===----------------------------------------------------------------------===//
// Joining and indexing
//===----------------------------------------------------------------------===//

def Raddle_ConcatOp : Raddle_ComputeOp<"concat",
    [Raddle_InfersTypes, SameOperandsAndResultElementType]> {
  let summary = "Joins tensors along one dimension";
  let description = [{
    - (C1) `dim` is a dimension of the result.
    - (C2) The inputs have the result's sizes along the other dimensions.
    - (C3) Along `dim`, their sizes add up to the result's.
  }];
  let arguments = (ins Variadic<Raddle_Tensor>:$inputs, I64Attr:$dim);
  let results = (outs Raddle_Tensor:$result);
}

def Raddle_GatherOp : Raddle_ComputeOp<"gather",
    [Raddle_ChecksData, Raddle_InfersTypes, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Reads elements at given indices";
  let description = [{
    `result[p]` is `source[p]` with each `p[dims[k]]` replaced by
    `indices[k][p]`. With `wrap`, a negative index counts from the end. An index
    out of range fails the call, if a result depends on it.

    ```mlir
    %rows = raddle.gather %table[%ids] {dims = array<i64: 0>} : (tensor<100x64xf16>, tensor<7x1xi64>) -> tensor<7x64xf16>
    ```

    - (C1) `dims` names a different dimension of `source` for each of `indices`.
    - (C2) `indices` have the rank of `source`, and broadcast to the result.
    - (C3) The result has the sizes of `indices` along `dims`, and those of
      `source` along the rest.
  }];
  let arguments = (ins Raddle_Tensor:$source, Variadic<Raddle_IndexTensor>:$indices,
                       DenseI64ArrayAttr:$dims, UnitAttr:$wrap);
  let results = (outs Raddle_Tensor:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` attr-dict `:` functional-type(operands, results)
  }];
}

def Raddle_ScatterOp : Raddle_ComputeOp<"scatter",
    [Raddle_ChecksData, Raddle_InfersTypes, AttrSizedOperandSegments,
     AllElementTypesMatch<["updates", "dest", "result"]>]> {
  let summary = "Replaces elements at given indices";
  let description = [{
    The result is `dest` with each `updates[p]` put where `raddle.gather` would
    read `p`, unless `mask[p]` is false. If several updates go to the same
    position, the last in row-major order wins. `unique` promises that this does
    not happen. With `accumulate`, all updates are added to the elements of
    `dest`, in f32 and rounded once. With `maximum`, a position keeps the
    greatest of its element and its updates, as signed integers. An index out of
    range fails the call.

    The result reuses the memory of `dest` if nothing needs `dest` afterwards.

    ```mlir
    %next = raddle.scatter %row into %cache[%at] {dims = array<i64: 0>} : (tensor<1x64xf16>, tensor<512x64xf16>, tensor<1x1xi64>) -> tensor<512x64xf16>
    ```

    - (C1) `dims` names a different dimension of `dest` for each of `indices`.
    - (C2) `indices` and `mask` have the rank of `dest`, and broadcast to `updates`.
    - (C3) `updates` has the sizes of `dest` along the other dimensions.
    - (C4) The result has the shape of `dest`.
    - (C5) `accumulate` takes no mask, no i1, no fp8 and no f64.
    - (C6) `maximum` takes i32 or i64, and no `accumulate`.
  }];
  let arguments = (ins Raddle_Tensor:$updates, Raddle_Tensor:$dest,
                       Variadic<Raddle_IndexTensor>:$indices,
                       Optional<RankedTensorOf<[I1]>>:$mask, DenseI64ArrayAttr:$dims,
                       UnitAttr:$wrap, UnitAttr:$unique, UnitAttr:$accumulate,
                       UnitAttr:$maximum);
  let useCustomPropertiesEncoding = 1;
  let results = (outs Raddle_Tensor:$result);
  let assemblyFormat = [{
    $updates `into` $dest `[` $indices `]` (`if` $mask^)? attr-dict
    `:` functional-type(operands, results)
  }];
}

def Raddle_BucketFamily : Raddle_KernelFamily<"Bucket", 6, "bucket">;

def Raddle_BucketOp : Raddle_RootOp<"bucket", Raddle_BucketFamily> {
  let summary = "Lists the entries that have each index";
  let description = [{
    `--raddle-expand-scatters` makes this op, and its syntax may change.

    The result is a table for `raddle.segment_sum`. For N `indices` and P
    `buckets`, it holds P pairs of a begin and an end, and then N slots. The
    slots from the begin to the end of bucket `p` hold, in any order, each `e`
    with `indices[e] = p`. An index out of range is in no bucket, and slots of
    no bucket hold anything.

    - (C1) `indices` has rank 1.
    - (C2) The result is [2 * P + N].
  }];
  let arguments = (ins RankedTensorOf<[I64]>:$indices, Index:$buckets);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let assemblyFormat = "$indices `into` $buckets attr-dict `:` functional-type($indices, $result)";
}

def Raddle_SegmentSumFamily : Raddle_KernelFamily<"SegmentSum", 7, "segment_sum">;

def Raddle_SegmentSumOp : Raddle_RootOp<"segment_sum", Raddle_SegmentSumFamily> {
  let summary = "Adds up the entries of each bucket";
  let description = [{
    `--raddle-expand-scatters` makes this op, and its syntax may change.

    `result[..., p, ...]` is the sum of `input[..., e, ...]` along `dim`, over
    the entries `e` that the result `table` of a `raddle.bucket` has in bucket
    `p`. The sum does not depend on their order, and it is -0 for none.

    - (C1) `dim` is a dimension of `input`, and `table` has rank 1.
    - (C2) `sizes` has one value for each `?` of the result.
    - (C3) The result has the sizes of `input`, but P along `dim`.
  }];
  let arguments = (ins Raddle_F32Tensor:$input, RankedTensorOf<[I64]>:$table,
                       Variadic<Index>:$sizes, I64Attr:$dim);
  let results = (outs Raddle_F32Tensor:$result);
  let assemblyFormat = [{
    $input `by` $table (`sizes` `(` $sizes^ `)`)? attr-dict
    `:` `(` type($input) `,` type($table) `)` `->` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Sorting and sampling
//===----------------------------------------------------------------------===//

def Raddle_SortOp : Raddle_ComputeOp<"sort", [AllElementTypesMatch<["input", "values"]>]> {
  let summary = "Stable sort or top-k along one dimension";
  let description = [{
    `indices` lists the positions along `dim` in the ascending order of their
    elements, or with `descending` in the reverse order of the elements, and
    `values` has those elements. Equal elements keep their order either way.
    Integers are signed, the two zeros are equal, and all NaNs are equal and
    greater than any number. A NaN may lose its sign and its payload.

    The results may be shorter along `dim` than `input`, and then hold only the
    first entries. That length is `count` if the type has a `?` there. Without
    `count`, a `?` is the length of `input`.

    ```mlir
    %best, %at = raddle.sort %x {dim = 1, descending} : (tensor<?x128xf32>) -> (tensor<?x8xf32>, tensor<?x8xi64>)
    ```

    - (C1) `dim` is a dimension of `input`, with fewer than 2^31 elements.
    - (C2) The results have one shape, which is that of `input` but may be
      shorter along `dim`.
    - (C3) `count` needs a `?` along `dim`.
  }];
  let arguments = (ins Raddle_NumberTensor:$input, Optional<Index>:$count, I64Attr:$dim,
                       UnitAttr:$descending);
  let results = (outs Raddle_NumberTensor:$values, RankedTensorOf<[I64]>:$indices);
  let assemblyFormat = [{
    $input (`count` `(` $count^ `)`)? attr-dict `:` functional-type($input, results)
  }];
}

def Raddle_SortFamily : Raddle_KernelFamily<"Sort", 9, "sort">;

def Raddle_SortKeysOp : Raddle_RootOp<"sort_keys", Raddle_SortFamily,
    [AllElementTypesMatch<["keys", "result"]>]> {
  let summary = "Sorts spans of distinct integers";
  let description = [{
    `--raddle-expand-sorts` makes this op, and its syntax may change.

    Each `span` consecutive keys of a row are put in ascending order, and the
    result has the first `count` of the row. The keys of a row must differ from
    each other. Each `run` consecutive keys must already be in order.

    - (C1) `keys` has rank 1 or more, and the result has its shape but may be
      shorter along the last dimension.
    - (C2) `run` and `span` are powers of two, and `run` is at most `span`. A
      `run` of 1 needs a `span` of at most 4096.
  }];
  let arguments = (ins Raddle_IndexTensor:$keys, Index:$count, I64Attr:$span,
                       DefaultValuedAttr<I64Attr, "1">:$run);
  let results = (outs Raddle_IndexTensor:$result);
  let assemblyFormat = "$keys `count` `(` $count `)` attr-dict `:` functional-type($keys, $result)";
  let extraClassDeclaration = [{
    /// The longest span that one block sorts.
    static constexpr int64_t kLongestNetwork = 4096;
  }];
}

def Raddle_CountSortFamily : Raddle_KernelFamily<"CountSort", 10, "count_sort">;

def Raddle_CountSortOp : Raddle_RootOp<"count_sort", Raddle_CountSortFamily> {
  let summary = "Stable sort of small numbers";
  let description = [{
    `--raddle-expand-sorts` makes this op, and its syntax may change.

    The N `keys` must lie from 0 to G - 1. `order` lists their positions as
    `raddle.sort` does, `ranks` is the inverse of that permutation, and `ends[g]`
    counts the keys up to `g`.

    - (C1) `keys`, `order` and `ranks` are [N], and `ends` has a static shape [G].
  }];
  let arguments = (ins RankedTensorOf<[I32]>:$keys);
  let results = (outs RankedTensorOf<[I32]>:$order, RankedTensorOf<[I32]>:$ranks,
                      RankedTensorOf<[I32]>:$ends);
}

def Raddle_SearchFamily : Raddle_KernelFamily<"Search", 11, "search">;

def Raddle_SearchOp : Raddle_RootOp<"search", Raddle_SearchFamily,
    [Raddle_RepeatsSizes, AllElementTypesMatch<["sorted", "values"]>]> {
  let summary = "Binary search in sorted rows";
  let description = [{
    `result[..., i]` counts the elements of `sorted[...]` that are less than
    `values[..., i]`, or with `right` those that are not greater. The order is
    that of `raddle.sort`. For a row that is not in that order, the result is
    some number from 0 to the row's length.

    - (C1) The operands have rank 1 or more, and the sizes of `sorted` broadcast
      to those of `values`, the last of each aside.
    - (C2) The result has the shape of `values`.
  }];
  let arguments = (ins Raddle_NumberTensor:$sorted, Raddle_NumberTensor:$values,
                       UnitAttr:$right);
  let results = (outs RankedTensorOf<[I64]>:$result);
}

def Raddle_RandomOp : Raddle_ComputeOp<"random", [Raddle_RepeatsSizes]> {
  let summary = "Random bits from a seed and a counter";
  let description = [{
    Each element of the result is `mix(mix(seed) + (counter + 1) * 0x9E3779B97F4A7C15)`,
    where `mix` is the output function of Steele, Lea and Flood's SplitMix64. It
    is thus number `counter` of that generator's stream for the state `mix(seed)`.
    The numbers are not fit for cryptography.

    - (C1) The operands and the result have one shape.
  }];
  let arguments = (ins RankedTensorOf<[I64]>:$seed, RankedTensorOf<[I64]>:$counter);
  let results = (outs RankedTensorOf<[I64]>:$result);
}

def Raddle_SampleFamily : Raddle_KernelFamily<"Sample", 12, "sample">;

def Raddle_SampleOp : Raddle_RootOp<"sample", Raddle_SampleFamily, [Raddle_RepeatsSizes]> {
  let summary = "Draws a token from each row of logits";
  let description = [{
    A token of row `r` of `logits` [R, V] has the weight
    `exp(logit / temperature[r])`, and a NaN counts as -inf. Top-k keeps a token
    if fewer than `topK[r]` have a greater logit, or if `topK[r]` is not positive.
    Top-p then keeps it if the tokens with a greater logit have less than the
    share `topP[r]` of the weight that top-k has kept, or if `topP[r]` is 1 or
    more. The greatest logit always stays.

    `result[r]` is drawn from the kept tokens by their weights. It is the token
    `t` with the greatest `log(weight / -log1p(-u))`, where `u` is
    `raddle.random` of `seed[r]` and `t`, as an unsigned fraction. A temperature
    that is not positive gives the first token with the greatest logit.

    `--raddle-expand-sorts` adds the operand `shortlist`, whose syntax may change.
    It must list the up to 128 groups of 64 tokens with the greatest maxima.

    - (C1) `logits` has rank 2, and V is from 1 to 2^31 - 1.
    - (C2) The other operands and the result are [R], but `shortlist` is [R, ?].
  }];
  let arguments = (ins Raddle_FloatTensor:$logits, Raddle_F32Tensor:$temperature,
                       Raddle_IndexTensor:$topK, Raddle_F32Tensor:$topP,
                       RankedTensorOf<[I64]>:$seed,
                       Optional<RankedTensorOf<[I64]>>:$shortlist);
  let results = (outs RankedTensorOf<[I64]>:$result);
  let extraClassDeclaration = [{
    static constexpr int64_t kGroupSize = 64, kListedGroups = 128;
  }];
}

//===----------------------------------------------------------------------===//
// Tensors made from indices
//===----------------------------------------------------------------------===//

def Raddle_IotaOp : Raddle_ValueOp<"iota"> {
  let summary = "Each element's index along one dimension";
  let description = [{
    - (C1) `sizes` has one value for each `?` of the result.
    - (C2) `dim` is a dimension of the result.
  }];
  let arguments = (ins Variadic<Index>:$sizes, I64Attr:$dim);
  let results = (outs RankedTensorOf<[I8, I16, I32, I64, Raddle_Float]>:$result);
  let assemblyFormat = "(`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)";
}

def Raddle_AdditiveMaskOp : Raddle_ValueOp<"additive_mask",
    [AttrSizedOperandSegments]> {
  let summary = "The mask that attention adds to its scores";
  let description = [{
    The result is `mask`, broadcast to the result's shape. An i1 mask gives 0
    for true and -inf for false, and a float mask keeps its values. Without a
    mask, the result is 0. With `causal`, `result[..., i, j]` is -inf for
    `j > i`.

    - (C1) `sizes` has one value for each `?` of the result.
    - (C2) `mask` broadcasts to the result.
    - (C3) `causal` needs rank 2 or more.
  }];
  let arguments = (ins Optional<Raddle_MaskTensor>:$mask, Variadic<Index>:$sizes,
                       UnitAttr:$causal);
  let results = (outs Raddle_F32Tensor:$result);
  let assemblyFormat = [{
    ($mask^)? (`sizes` `(` $sizes^ `)`)? attr-dict `:` functional-type($mask, $result)
  }];
}

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

def Raddle_AssumeOp : Raddle_Op<"assume"> {
  let summary = "States bounds and divisibility of a size";
  let description = [{
    The compiler relies on these facts, and each call checks them. A call that
    breaks one fails with `message`, if there is one.

    ```mlir
    raddle.assume %tokens {max = 1024, multiple_of = 8}
    ```

    - (C1) `min` is at most `max`.
  }];
  let arguments = (ins Index:$size,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$min,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$max,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$multiple_of,
                       OptionalAttr<StrAttr>:$message);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$size, "::mlir::IntegerAttr":$min,
                   "::mlir::IntegerAttr":$max, "::mlir::IntegerAttr":$multiple_of), [{
      build($_builder, $_state, size, min, max, multiple_of, /*message=*/nullptr);
    }]>
  ];
  let assemblyFormat = "$size attr-dict";
  let useCustomPropertiesEncoding = 1;
}

def Raddle_CheckOp : Raddle_ComputeOp<"check",
    [Raddle_ChecksData, AllTypesMatch<["input", "result"]>, SameOperandsAndResultShape]> {
  let summary = "Passes on a tensor whose elements must meet a condition";
  let description = [{
    The result is `input`. An element whose `condition` is false fails the call
    with `message`, if a result depends on it. The op fuses like a pointwise op.

    ```mlir
    %y = raddle.check %x, %positive {message = "needs x > 0"} : (tensor<8xf32>, tensor<8xi1>) -> tensor<8xf32>
    ```
  }];
  let arguments = (ins Raddle_Tensor:$input, RankedTensorOf<[I1]>:$condition,
                       StrAttr:$message);
  let results = (outs Raddle_Tensor:$result);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "::mlir::Value":$condition,
                   "::llvm::StringRef":$message), [{
      build($_builder, $_state, input.getType(), input, condition, message);
    }]>
  ];
  let hasVerifier = 0;
}

def Raddle_Family
    : I32EnumAttr<"Family", "kernel family", !instances<Raddle_KernelFamily>()> {
  let cppNamespace = "::raddle";
}

def Raddle_KernelOp : Raddle_Op<"kernel", [RecursiveMemoryEffects, SingleBlock,
                                           NoRegionArguments]> {
  let summary = "A group of fused ops that runs as one launch";
  let description = [{
    The tensors that the body takes from outside are read from memory, and those
    that it yields are written to memory. No other value of the body is stored.
    A `raddle.scatter` that the body yields is written into the memory of its
    `dest`.

    - (C1) The body ends by yielding the results.
  }];
  let arguments = (ins Raddle_Family:$family,
                       OptionalAttr<Raddle_ScheduleAttr>:$schedule);
  let results = (outs Variadic<Raddle_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $family (`schedule` `` $schedule^)? attr-dict-with-keyword $region `:` type($results)
  }];
}

def Raddle_YieldOp : Op<Raddle_Dialect, "yield",
    [Pure, Terminator, ParentOneOf<["KernelOp", "SdpaOp"]>]> {
  let summary = "Gives the results of a kernel or of a score function";
  let arguments = (ins Variadic<AnyTypeOf<[Raddle_Tensor, F32]>>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // RADDLE_DIALECT_RADDLE_IR_RADDLEOPS_TD
