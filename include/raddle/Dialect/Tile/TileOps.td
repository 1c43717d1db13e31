#ifndef RADDLE_DIALECT_TILE_TILEOPS_TD
#define RADDLE_DIALECT_TILE_TILEOPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::raddle::tile";
  let summary = "The code of one thread block, written on whole tiles";
  let description = [{
    A kernel is a `gpu.func` whose threads all follow one path through `scf`
    loops and conditions, unless `tile.specialize` gives them roles. A scalar
    has the same value in every thread. A *register tile* is a rank-2 tensor
    whose encoding, a `#tile.layout`, says which thread holds which element. The
    ops of `arith` and `math` work on register tiles. A tile that is constant
    along an axis has size 1 along that axis and keeps its layout.

    The dialect infers nothing: the kernel states its layouts, vector widths,
    stages and barriers explicitly. Global memory is a flat `memref`, which is
    addressed by a tile of element offsets.

    The function's `tile.index_bits` attribute is 32 if its offsets are known to
    fit in 32 bits. Its `gpu.module` names the target in `tile.target`. With
    `tile.least_blocks`, the function uses few enough registers for that many
    blocks to share an SM.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kIndexBitsAttr = "tile.index_bits";
    static constexpr ::llvm::StringLiteral kLeastBlocksAttr = "tile.least_blocks";
    static constexpr ::llvm::StringLiteral kTargetAttr = "tile.target";
  }];
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "Which register of which thread holds an element";
  let description = [{
    A register's number and a thread's number are each read as mixed-radix
    digits, lowest first. The digit `cols(4, 2)` takes 4 values and adds twice
    its value to the column. A `rows` digit does the same for the row. Threads
    that differ in a `same` digit hold copies. The accumulator of one `m16n8`
    MMA is:

    ```mlir
    #tile.layout<registers = [cols(2, 1), rows(2, 8)], threads = [cols(4, 2), rows(8, 1)]>
    ```

    The digits of an axis cover it exactly once. The thread digits are powers of
    two, and together they make up whole warps.
  }];
  let parameters = (ins ArrayRefParameter<"Digit">:$registers,
                        ArrayRefParameter<"Digit">:$threads);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    Point getShape() const;
    /// How many consecutive elements along `axis` a thread holds.
    int64_t getRun(int64_t axis) const;
  }];
}

def Tile_SharedType : TypeDef<Tile_Dialect, "Shared"> {
  let mnemonic = "shared";
  let summary = "A swizzled tile in shared memory";
  let description = [{
    Elements are contiguous along `axis`. The tile is stored as a sequence of
    *panels*. A panel's width along `axis` is the largest power of two, up to
    128 bytes, that divides the tile's width. Within a panel, the `chunk`-byte
    pieces of each 128-byte segment are permuted by an XOR with the segment's
    number, so that the same piece of neighbouring contiguous rows falls on
    different banks. In odd segments, chunks of 32 bytes also swap their halves.
  }];
  let parameters = (ins "int64_t":$rows, "int64_t":$cols, "::mlir::Type":$element,
                        "int64_t":$axis, "int64_t":$chunk);
  let assemblyFormat = [{
    `<` $rows `,` $cols `,` $element `,` `axis` `=` $axis `,` `chunk` `=` $chunk `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    Point getShape() const { return {getRows(), getCols()}; }
    int64_t getBytes() const;
    int64_t getPanelBytes() const;
  }];
}

def Tile_TensorMapType : TypeDef<Tile_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "A kernel parameter that describes a tensor to TMA";
}

let cppNamespace = "::raddle::tile" in {
  def Tile_NeedsTma : NativeOpTrait<"NeedsTma">;
  def Tile_NeedsTensorMemory : NativeOpTrait<"NeedsTensorMemory">;
}

def Tile_Registers : Type<CPred<"::raddle::tile::isTile($_self)">,
                          "register tile", "::mlir::RankedTensorType">;
def Tile_Value : AnyTypeOf<[Tile_Registers, AnySignlessIntegerOrIndex, AnyFloat]>;
def Tile_Buffer : MemRefRankOf<[AnySignlessInteger, AnyFloat], [1]>;
def Tile_Axis : ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<1>]>;
def Tile_Width : ConfinedAttr<I64Attr, [IntPowerOf2]>;

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "Each element's coordinate along an axis";
  let description = [{
    The coordinate is rounded down to a multiple of `run`. Each thread must hold
    whole runs of that length.
  }];
  let arguments = (ins Tile_Axis:$axis, DefaultValuedAttr<Tile_Width, "1">:$run);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_BroadcastOp : Tile_Op<"broadcast", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Repeats a scalar, or a tile along its axes of size 1";
  let description = [{
    The layouts of the input and the result may differ, as long as each thread
    already holds the elements that it needs.
  }];
  let arguments = (ins Tile_Value:$input);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_Op<"slice", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Takes a part of a tile, without moving elements between threads";
  let arguments = (ins Tile_Registers:$input, I64Attr:$row, I64Attr:$col);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    $input `[` $row `,` $col `]` attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_RelabelOp : Tile_Op<"relabel", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Gives a tile's registers the coordinates of another layout";
  let description = [{
    Each thread keeps its registers in their order, so the elements are permuted
    at no cost.
  }];
  let arguments = (ins Tile_Registers:$input);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_DequantizeOp : Tile_Op<"dequantize", [Pure, AttrSizedOperandSegments]> {
  let summary = "Widens the codes in each thread's bytes to weights of 16 bits";
  let description = [{
    Register `i` of the result is `(number - zero) * scale`, rounded once. Its
    code starts at half-byte `places[i]` of the thread's `bytes`, plus `shift`
    bits. The `encoding` is `uint4`, `int4`, `uint8`, `int8`, `e2m1`, `e4m3`,
    `e5m2`, or `table`, with which lane `c` and lane `c + 16` of `table` have the
    number of the 4-bit code `c`.

    Each row of `zeros` and of `scales` serves equally many rows of the result.
    Only integers have zeros, which are whole numbers from -128 to 127, or up to
    255 for 8 bits. Neighbouring registers share their zero and their scale.
  }];
  let arguments = (ins Tile_Registers:$bytes, Optional<Tile_Registers>:$shift,
                       Optional<Tile_Registers>:$zeros, Optional<Tile_Registers>:$scales,
                       Optional<Tile_Registers>:$table, StrAttr:$encoding,
                       DenseI32ArrayAttr:$places);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    $encoding $bytes (`shift` $shift^)? (`zeros` $zeros^)? (`scales` $scales^)?
    (`table` $table^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Tile_ScalarOp : Tile_Op<"scalar", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Extracts the only element of a tile";
  let arguments = (ins Tile_Registers:$input);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_ReciprocalOp : Tile_Op<"reciprocal", [Pure, SameOperandsAndResultType]> {
  let summary = "`1 / input` to 1 ulp in one instruction, with subnormal numbers as 0";
  let arguments = (ins AnyTypeOf<[F32, AllOfType<[Tile_Registers, RankedTensorOf<[F32]>], "register tile of f32">]>:$input);
  let results = (outs Tile_Value:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Tile_WarpReduceOp : Tile_Op<"warp_reduce", [Pure]> {
  let summary = "The bitwise or, or else the unsigned `minimum`, of the elements that a warp holds";
  let description = [{
    As with `tile.vote`, the result may differ between warps.
  }];
  let arguments = (ins AllOfType<[Tile_Registers, RankedTensorOf<[I32]>], "register tile of i32">:$input,
                       UnitAttr:$minimum);
  let results = (outs I32:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Tile_VoteOp : Tile_Op<"vote", [Pure]> {
  let summary = "Whether any element that a warp holds is true";
  let description = [{
    Unlike other scalars, the result may differ between warps. Code that depends
    on it must therefore not wait for other warps.
  }];
  let arguments = (ins AllOfType<[Tile_Registers, RankedTensorOf<[I1]>], "register tile of i1">:$input);
  let results = (outs I1:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

class Tile_ProductOp<string mnemonic>
    : Tile_Op<mnemonic, [Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let arguments = (ins Tile_Registers:$lhs, Tile_Registers:$rhs,
                       Tile_Registers:$accumulator);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    operands attr-dict `:` type($lhs) `,` type($rhs) `,` type($accumulator)
  }];
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_ProductOp<"mma"> {
  let summary = "`accumulator + lhs * rhs` on tensor cores";
  let description = [{
    The operands have the layouts of `mma.sync`, and their K is that of one
    instruction. f32 operands are rounded to TF32. The tensor core accumulates
    fp8 products with fewer bits than f32 has, so a kernel accumulates only a
    short range of K with this op and adds up those results itself. i8 operands
    are signed, and have an accumulator of i32.
  }];
}

def Tile_FmaOp : Tile_ProductOp<"fma"> {
  let summary = "`accumulator + lhs * rhs` in true f32";
  let description = [{
    Each thread holds the rows of `lhs` and the columns of `rhs` that its
    accumulators need.
  }];
}

def Tile_ReduceOp : Tile_Op<"reduce", [SingleBlock]> {
  let summary = "Reduces each row";
  let description = [{
    The region combines two states, each of which has one scalar for each input.
    States are combined in a fixed order. If a row spans several warps, they
    exchange their states through the shared memory at byte offset `scratch`,
    after a barrier.
  }];
  let arguments = (ins Variadic<Tile_Registers>:$inputs, OptionalAttr<I64Attr>:$scratch);
  let results = (outs Variadic<Tile_Registers>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $inputs (`scratch` $scratch^)? attr-dict-with-keyword $region
    `:` type($inputs) `->` type($results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The bytes of scratch for each input of this type.
    static int64_t scratchBytes(::mlir::RankedTensorType input);
  }];
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, SingleBlock, AllTypesMatch<["input", "result"]>]> {
  let summary = "Combines each element with those before it in its row";
  let description = [{
    The region combines two scalars. Each row lies within one warp, and `totals`
    is the last column of the result.
  }];
  let arguments = (ins Tile_Registers:$input);
  let results = (outs Tile_Registers:$result, Tile_Registers:$totals);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $input attr-dict-with-keyword $region `:` type($input) `->` type($totals)
  }];
  let hasVerifier = 1;
}

def Tile_SortOp : Tile_Op<"sort", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Sorts each row of signed i32 or i64 by a bitonic network";
  let description = [{
    The width is a power of two. Only the first `count` columns of the result
    are defined, which spares some steps. If a row spans several warps, they
    exchange elements through the shared memory at byte offset `scratch`, which
    must be free, and is so again after a barrier.
  }];
  let arguments = (ins AllOfType<[Tile_Registers, RankedTensorOf<[I32, I64]>], "register tile of i32 or i64">:$input,
                       Tile_Width:$count, OptionalAttr<I64Attr>:$scratch);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$input `count` $count (`scratch` $scratch^)? attr-dict `:` type($input)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    static int64_t scratchBytes(::mlir::RankedTensorType input, int64_t threads);
  }];
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator]> {
  let summary = "Ends a region, and gives the combined state of a reduction or a scan";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

class Tile_AccessOp<string mnemonic> : Tile_Op<mnemonic> {
  dag access = (ins Tile_Value:$offsets, Optional<Tile_Value>:$mask,
                    DefaultValuedAttr<Tile_Axis, "1">:$axis,
                    DefaultValuedAttr<Tile_Width, "1">:$width);
  let hasVerifier = 1;
}

def Tile_LoadOp : Tile_AccessOp<"load"> {
  let summary = "Reads global memory, and gives 0 where the mask is false";
  let description = [{
    A *run* is `width` consecutive elements along `axis`. Each run is contiguous
    and aligned in memory, or with `repeat` it is one element repeated. The mask
    has one value for a whole run, unless the op is `ragged`, in which case the
    mask may turn false within a run. Without `coherent`, nothing may write the
    buffer during the launch.
  }];
  let arguments = !con((ins Arg<Tile_Buffer, "", [MemRead]>:$buffer), access,
                       (ins UnitAttr:$ragged, UnitAttr:$repeat, UnitAttr:$coherent));
  let results = (outs Tile_Value:$result);
  let assemblyFormat = [{
    $buffer `[` $offsets `]` (`if` $mask^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Tile_StoreOp : Tile_AccessOp<"store"> {
  let summary = "Writes global memory where the mask is true";
  let description = [{
    Runs have the same meaning as for `tile.load`. If several threads hold an
    element, only one of them writes it. With `add` or `max`, each i32 or i64 is
    instead combined atomically with the element in memory.
  }];
  let arguments = !con((ins Tile_Registers:$value,
                            Arg<Tile_Buffer, "", [MemWrite]>:$buffer),
                       access, (ins UnitAttr:$ragged, UnitAttr:$add, UnitAttr:$max));
  let assemblyFormat = [{
    $value `,` $buffer `[` $offsets `]` (`if` $mask^)? attr-dict `:` type(operands)
  }];
}

def Tile_FetchAddOp : Tile_AccessOp<"fetch_add"> {
  let summary = "Adds to global memory atomically, and gives what was there before";
  let description = [{
    The elements are i64, and each lies in one thread only. The result is 0
    where the mask is false.
  }];
  let arguments = !con((ins Tile_Registers:$value,
                            Arg<Tile_Buffer, "", [MemRead, MemWrite]>:$buffer), access);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    $value `,` $buffer `[` $offsets `]` (`if` $mask^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Tile_CopyAsyncOp : Tile_AccessOp<"copy_async"> {
  let summary = "Starts a `cp.async` into shared memory, with 0 where the mask is false";
  let description = [{
    Runs have the same meaning as for `tile.load`, and are 4, 8 or 16 bytes
    long. The data may be read after a `tile.commit`, a `tile.wait` and a
    barrier.
  }];
  let arguments = !con((ins Arg<Tile_SharedType, "", [MemWrite]>:$destination,
                            Arg<Tile_Buffer, "", [MemRead]>:$buffer), access);
  let assemblyFormat = [{
    $destination `,` $buffer `[` $offsets `]` (`if` $mask^)? attr-dict `:` type(operands)
  }];
}

def Tile_CommitOp : Tile_Op<"commit"> {
  let summary = "Closes a group of asynchronous copies";
  let assemblyFormat = "attr-dict";
}

def Tile_WaitOp : Tile_Op<"wait"> {
  let summary = "Waits until at most `pending` groups of copies are in flight";
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$pending);
  let assemblyFormat = "$pending attr-dict";
}

def Tile_ArriveOp : Tile_Op<"arrive"> {
  let summary = "Tells whether this block is the last of `count` blocks to arrive";
  let description = [{
    The last block sees what the other blocks wrote before they arrived, and it
    resets the counter to 0. The op uses 4 bytes of shared memory at byte offset
    `scratch`.
  }];
  let arguments = (ins MemRefRankOf<[I32], [1]>:$counters, Index:$offset,
                       Index:$count, I64Attr:$scratch);
  let results = (outs I1:$last);
  let assemblyFormat = [{
    $counters `[` $offset `]` `of` $count `scratch` $scratch attr-dict `:` type($counters)
  }];
}

def Tile_ReportOp : Tile_Op<"report"> {
  let summary = "Raises the status word to `code` if `condition` holds for any element";
  let arguments = (ins MemRefRankOf<[I32], [1]>:$status, Index:$code,
                       AnyTypeOf<[I1, RankedTensorOf<[I1]>]>:$condition);
  let assemblyFormat = [{
    $status `,` $code `if` $condition attr-dict `:` type($status) `,` type($condition)
  }];
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Tile_SharedOp : Tile_Op<"shared", [Pure]> {
  let summary = "The tile at a byte offset in shared memory, which is a multiple of 128";
  let arguments = (ins Index:$offset);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$offset attr-dict `:` type($result)";
}

def Tile_ReadOp : Tile_Op<"read"> {
  let summary = "Reads a part of a shared tile, with `ldmatrix` where it fits";
  let description = [{ `row` and `col` are multiples of the result's sizes. }];
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$shared, Index:$row,
                       Index:$col);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = [{
    $shared `[` $row `,` $col `]` attr-dict `:` type($shared) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_WarpBarrierOp : Tile_Op<"warp_barrier"> {
  let summary = "Orders the accesses of a warp's lanes";
  let assemblyFormat = "attr-dict";
}

def Tile_WriteOp : Tile_Op<"write"> {
  let summary = "Writes a shared tile, or its first part";
  let arguments = (ins Tile_Registers:$value,
                       Arg<Tile_SharedType, "", [MemWrite]>:$shared);
  let assemblyFormat = "$value `,` $shared attr-dict `:` type($value) `,` type($shared)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Clusters and other launches
//===----------------------------------------------------------------------===//

def Tile_AwaitLaunchesOp : Tile_Op<"await_launches"> {
  let summary = "Waits for all earlier work on the stream, and lets the next launch start";
  let description = [{
    A kernel with this op may start while the previous launch is still running.
    Every block must run the op, and must not access global memory before it.
    Since global memory may change while the kernel runs, all of the kernel's
    loads are `coherent`.
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_ClusterBarrierOp : Tile_Op<"cluster_barrier"> {
  let summary = "A barrier of all threads of the cluster, which orders their accesses";
  let description = [{
    With `relaxed`, the barrier orders only the `tile.mbarrier_init` ops before
    it, and so needs no fence over global memory.
  }];
  let arguments = (ins UnitAttr:$relaxed);
  let assemblyFormat = "attr-dict";
}

def Tile_ClusterExchangeInitOp : Tile_Op<"cluster_exchange_init"> {
  let summary = "Prepares the shared memory at these byte offsets for `tile.cluster_gather`";
  let description = [{
    The op arrives at the cluster's barrier without waiting. The
    `tile.cluster_gather` that is marked `first` waits for that barrier, and no
    `tile.cluster_barrier` may lie between the two ops.
  }];
  let arguments = (ins DenseI64ArrayAttr:$mailboxes);
  let assemblyFormat = "$mailboxes attr-dict";
}

def Tile_ClusterGatherOp : Tile_Op<"cluster_gather"> {
  let summary = "Gives every block of the cluster one value from each block";
  let description = [{
    Each input is a tile with one element of 32 or 64 bits. The corresponding
    result has one row, with a column for each block in the order of their
    ranks. The blocks exchange the values through the shared memory at byte
    offset `mailbox`, which may be used only once.
  }];
  let arguments = (ins Variadic<Tile_Registers>:$inputs, I64Attr:$mailbox, UnitAttr:$first);
  let results = (outs Variadic<Tile_Registers>:$results);
  let assemblyFormat = [{
    $inputs `mailbox` $mailbox attr-dict `:` type($inputs) `->` type($results)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int64_t getBlocks();
    /// Room for an mbarrier and the widest values.
    static int64_t mailboxBytes(size_t inputs, int64_t blocks) {
      return 8 * (1 + static_cast<int64_t>(inputs) * blocks);
    }
  }];
}

include "raddle/Dialect/Tile/Hopper.td"
include "raddle/Dialect/Tile/Blackwell.td"

#endif // RADDLE_DIALECT_TILE_TILEOPS_TD
