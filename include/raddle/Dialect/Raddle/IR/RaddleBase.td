#ifndef RADDLE_DIALECT_RADDLE_IR_RADDLEBASE_TD
#define RADDLE_DIALECT_RADDLE_IR_RADDLEBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Raddle_Dialect : Dialect {
  let name = "raddle";
  let cppNamespace = "::raddle";
  let summary = "Tensor graphs for neural-network inference";
  let description = [{
    A graph is a function on ranked tensors. Its pointwise ops are those of the
    upstream `arith` and `math` dialects, and this dialect holds all other ops.

    Any size may be dynamic. An op whose operands do not determine its result's
    shape takes one `index` value in `sizes(...)` for each `?`. Sizes that must
    agree are checked by the verifier where both are static, and on each call
    otherwise. Only a static size of 1 broadcasts.

    Where the operands determine an op's shape, the op infers its result type.
    The element type is then that of the operands, except that GEMMs and
    attention of fp8 give f32, `argmax`, `argmin` and sums and products of i1
    give i64, and quantisation gives e4m3.

    Intermediate tensors may be f64, but a function neither takes nor returns
    f64. A function's arguments and results are dense and row-major, unless they
    have these attributes:

    | Attribute | On | Meaning |
    |---|---|---|
    | `raddle.align = 16` | either | The address is a multiple of this many bytes. |
    | `raddle.name = "tokens"` | either | Callers can find it by this name, which no other argument or no other result has. |
    | `raddle.strides = strided<[?, 1]>` | argument | The argument has these strides, in elements. Each call gives those that are `?`. |
    | `raddle.initial_value = dense<0.0> : tensor<4xf32>` | argument | The argument holds these elements before the first call. |
    | `raddle.in_place = 0` | result | The result is written into that argument, which has the same type. Ops still read the argument's old values. |

    An initial value consists of `dense` or `dense_resource` elements of the
    argument's static type. The artifact stores it for callers, while ops read
    whatever a call passes. An argument cannot have both an initial value and
    `raddle.strides`.

    In a function with the unit attribute `raddle.batch_invariant`, the bits of a
    row's result depend neither on the other rows nor on their number.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::tensor::TensorDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let hasCanonicalizer = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    /// On an op: the `#raddle.schedule` of the kernel that computes it.
    static constexpr ::llvm::StringLiteral kScheduleAttr = "raddle.schedule";
    /// On a kernel: more schedules, of which a call takes the fastest.
    static constexpr ::llvm::StringLiteral kAlternativesAttr = "raddle.alternatives";
    /// On a function: its FLOP count. On a sum in a linalg body: the sum counts
    /// no FLOPs.
    static constexpr ::llvm::StringLiteral kFlopsAttr = "raddle.flops";
    /// On an op of another dialect, the flags of the graph op that it stands for.
    static constexpr ::llvm::StringLiteral kTf32Attr = "raddle.tf32";
    static constexpr ::llvm::StringLiteral kFastAccumAttr = "raddle.fast_accum";
    static constexpr ::llvm::StringLiteral kKeepdimAttr = "raddle.keepdim";
    static constexpr ::llvm::StringLiteral kUniqueAttr = "raddle.unique";
    /// Between the steps of fusion, on an op whose result a GEMM wants in memory
    /// with its last dimension contiguous.
    static constexpr ::llvm::StringLiteral kContiguousAttr = "raddle.contiguous";
    /// On an argument or a result: its address is a multiple of this many bytes.
    static constexpr ::llvm::StringLiteral kAlignAttr = "raddle.align";
    /// On an argument: its strides in elements, as `strided<[?, 1]>`.
    static constexpr ::llvm::StringLiteral kStridesAttr = "raddle.strides";
    /// On an argument: the elements that it holds before the first call.
    static constexpr ::llvm::StringLiteral kInitialValueAttr = "raddle.initial_value";
    /// On an argument or a result: the name by which callers find it.
    static constexpr ::llvm::StringLiteral kNameAttr = "raddle.name";
    /// On a function: no row's result may depend on other rows or their number.
    static constexpr ::llvm::StringLiteral kBatchInvariantAttr = "raddle.batch_invariant";
    /// On a result: the number of the argument that it is written into.
    static constexpr ::llvm::StringLiteral kInPlaceAttr = "raddle.in_place";
  }];
}

def Raddle_ReduceKind : I32EnumAttr<"ReduceKind", "kind of reduction", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Prod", 1, "prod">,
    I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">,
    I32EnumAttrCase<"Mean", 4, "mean">, I32EnumAttrCase<"Any", 5, "any">,
    I32EnumAttrCase<"All", 6, "all">, I32EnumAttrCase<"ArgMax", 7, "argmax">,
    I32EnumAttrCase<"ArgMin", 8, "argmin">, I32EnumAttrCase<"Var", 9, "var">]> {
  let cppNamespace = "::raddle";
}

def Raddle_Encoding : I32EnumAttr<"Encoding", "encoding of quantised weights", [
    I32EnumAttrCase<"Int4", 0, "int4">, I32EnumAttrCase<"Fp4", 1, "fp4">,
    I32EnumAttrCase<"Int8", 2, "int8">, I32EnumAttrCase<"Fp8", 3, "fp8">]> {
  let cppNamespace = "::raddle";
}

def Raddle_ScheduleAttr : AttrDef<Raddle_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How a kernel divides its work";
  let description = [{
    As the attribute `raddle.schedule` of an op, it pins the schedule of the
    kernel that computes the op.

    | Family | `tile` | `warps` | `stages` | `cluster` |
    |---|---|---|---|---|
    | `pointwise` | rows, columns | count | 1 | 1 |
    | `reduction` | rows, elements of a row per step | count | 1 to 64 | blocks that share a row |
    | `scan` | rows, elements of a row per step | count | 1 | 1 |
    | `bucket` | 1, indices per step | count | 1 | 1 |
    | `segment_sum` | results, entries side by side | count | 1 | 1 |
    | `matmul`, `block_sparse` | M, N, K | along M, along N | 2 to 16 | 1, or 2 with `tma` for a dense GEMM or merged rows |
    | `attention` | queries, keys | along the queries, and optionally along the keys | 2 to 8 | blocks that share the keys, without `tma` |

    On `sm_90a`, GEMMs and attention accept `tma`. A producer warp then loads
    the tiles with TMA, and the `warps` multiply them with wgmma. The blocks of
    a `cluster` share the loads that they have in common.

    On `sm_100f`, the `warps` of a GEMM with `tma` only run the epilogue. Four lie
    along a side of 128, and one or two along the other. A `cluster` of 2 is a
    pair, which doubles the side of 128. Attention takes 128 or 256 queries, with
    a warp for every 32. On `sm_120f`, only GEMMs accept `tma`, with their warps
    along M.

    A block-sparse GEMM with `tma` and 2 x 4 warps *merges rows*: its tile spans
    several block rows, which share the loads of the dense operand.

    Two more fields are for dense GEMMs. `split` is the number of split-K parts
    of each tile. With `tma` it needs 4 warps, and on Hopper a tile of 64 along them. With
    `pingpong`, each half of 8 warps computes whole tiles, and they take turns at
    the tensor cores.

    If a row of a reduction fits one tile, `stages` is the prefetch depth.
    Otherwise it counts the steps of the row that are kept in shared memory.

    ```mlir
    #raddle.schedule<tile = [128, 128, 32], warps = [2, 2], stages = 4>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$tile,
                        ArrayRefParameter<"int64_t">:$warps,
                        DefaultValuedParameter<"int64_t", "1">:$stages,
                        DefaultValuedParameter<"bool", "false">:$tma,
                        DefaultValuedParameter<"int64_t", "1">:$cluster,
                        DefaultValuedParameter<"int64_t", "1">:$split,
                        DefaultValuedParameter<"bool", "false">:$pingpong);
  let builders = [
    AttrBuilder<(ins "::llvm::ArrayRef<int64_t>":$tile,
                     "::llvm::ArrayRef<int64_t>":$warps, "int64_t":$stages,
                     CArg<"bool", "false">:$tma, CArg<"int64_t", "1">:$cluster), [{
      return $_get($_ctxt, tile, warps, stages, tma, cluster, /*split=*/1,
                   /*pingpong=*/false);
    }]>
  ];
  let assemblyFormat = [{
    `<` `tile` `=` `[` $tile `]` `,` `warps` `=` `[` $warps `]`
    (`,` struct($stages, $tma, $cluster, $split, $pingpong)^)? `>`
  }];
  let genVerifyDecl = 1;
}

def Raddle_Float : AnyTypeOf<[F32, F16, BF16]>;
def Raddle_Fp8 : AnyTypeOf<[F8E4M3FN, F8E5M2]>;
def Raddle_AnyFloat : AnyTypeOf<[Raddle_Float, Raddle_Fp8]>;
def Raddle_Element : AnyTypeOf<[Raddle_AnyFloat, F64, I1, I8, I16, I32, I64]>;

def Raddle_Tensor : RankedTensorOf<[Raddle_Element]>;
def Raddle_FloatTensor : RankedTensorOf<[Raddle_Float]>;
def Raddle_Fp8Tensor : RankedTensorOf<[Raddle_Fp8]>;
def Raddle_AnyFloatTensor : RankedTensorOf<[Raddle_AnyFloat]>;
def Raddle_MaskTensor : RankedTensorOf<[I1, Raddle_Float]>;
def Raddle_F32Tensor : RankedTensorOf<[F32]>;
def Raddle_IndexTensor : RankedTensorOf<[I32, I64]>;
def Raddle_FactorTensor : RankedTensorOf<[Raddle_AnyFloat, F64, I8, I16, I32, I64]>;
def Raddle_SumTensor : RankedTensorOf<[Raddle_Float, F64, I8, I16, I32, I64]>;
def Raddle_NumberTensor : RankedTensorOf<[Raddle_Float, I8, I16, I32, I64]>;

#endif // RADDLE_DIALECT_RADDLE_IR_RADDLEBASE_TD
