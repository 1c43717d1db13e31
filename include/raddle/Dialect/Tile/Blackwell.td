// The ops that came with Blackwell; TileOps.td includes them.
//
// Tensor memory has 128 lanes of 512 words. An *address* is an index that
// counts those columns. Between two warps, an access is ordered by a
// `tile.tmem_fence` before their barrier or mbarrier, and another after it.

#ifndef RADDLE_DIALECT_TILE_BLACKWELL_TD
#define RADDLE_DIALECT_TILE_BLACKWELL_TD

class Tile_TmemOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<"tmem_" # mnemonic, !listconcat([Tile_NeedsTensorMemory], traits)>;

def Tile_Columns : ConfinedAttr<I64Attr, [IntPowerOf2, IntMinValue<32>, IntMaxValue<512>]>;

def Tile_ScaleCount : ConfinedAttr<I64Attr, [IntPowerOf2, IntMaxValue<4>]>;

def Tile_ScaledMmaOp : Tile_Op<"scaled_mma", [Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "`tile.mma` of four warps along the rows, with block scales";
  let description = [{
    The operands are 32 bytes deep, and have `count` scales as in
    `tile.tmem_mma`. Those are the bytes from `first` on of one i32 for each row
    and each column.
  }];
  let arguments = (ins Tile_Registers:$lhs, Tile_Registers:$rhs, Tile_Registers:$accumulator,
                       Tile_Registers:$lhsScales, Tile_Registers:$rhsScales,
                       Tile_ScaleCount:$count, ConfinedAttr<I64Attr, [IntNonNegative]>:$first);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Tile_TmemAllocOp : Tile_TmemOp<"alloc"> {
  let summary = "Allocates `columns` of tensor memory, and posts their address at `slot`";
  let description = [{
    After a barrier, `tile.collect` reads the address. With `pair`, the two
    blocks of a cluster work together, and all other ops of the kernel must say
    so too.
  }];
  let arguments = (ins Tile_Columns:$columns, Index:$slot, UnitAttr:$pair);
  let assemblyFormat = "$columns `at` $slot attr-dict";
}

def Tile_TmemFreeOp : Tile_TmemOp<"free"> {
  let summary = "Waits for all threads of the block or the pair, and frees the columns";
  let arguments = (ins Tile_Columns:$columns, Index:$address, UnitAttr:$pair);
  let assemblyFormat = "$columns `at` $address attr-dict";
}

def Tile_TmemLoadOp : Tile_TmemOp<"load"> {
  let summary = "Reads f32 accumulators, of which each thread of a consumer takes one lane";
  let arguments = (ins Index:$address);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "$address attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_TmemStoreOp : Tile_TmemOp<"store"> {
  let summary = "Writes a consumer's tile, with narrow elements packed into words";
  let description = [{
    Each thread holds one lane. A 16-bit tile may instead be held as the
    fragments of `mma.sync`, with 32 lanes in each warp.
  }];
  let arguments = (ins Tile_Registers:$value, Index:$address);
  let assemblyFormat = "$value `,` $address attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Tile_TmemMmaOp : Tile_TmemOp<"mma"> {
  let summary = "Starts `lhs * rhs`, which replaces or `adds` to the f32 tile at `address`";
  let description = [{
    One warp runs this op. The result has 128 elements along `axis`, one in each
    lane. The operand that has that axis may be in tensor memory. Operands in
    shared memory are as for `tile.wgmma`, and products run in the order in
    which they were started.

    With `pair`, only the first block runs the op. Each block gets the result
    for its own 128 lanes, and holds half of the operand that they have in
    common.

    With `scales`, each 32 bytes of K have `count` scales: 1 for MXFP8, 2 for
    MXFP4 and 4 for NVFP4. Those of `lhs` and of `rhs` start at these addresses,
    with all tiles for four scales along K before those for the next four.
  }];
  let arguments = (ins AnyTypeOf<[Tile_SharedType, Index]>:$lhs,
                       AnyTypeOf<[Tile_SharedType, Index]>:$rhs, Index:$address,
                       I1:$adds, Variadic<Index>:$scales, Tile_Axis:$axis, UnitAttr:$pair,
                       OptionalAttr<Tile_ScaleCount>:$count);
  let assemblyFormat = [{
    $lhs `,` $rhs `to` $address `adds` $adds (`scales` $scales^)? attr-dict
    `:` type($lhs) `,` type($rhs)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The operand along the lanes, and the one that all lanes read.
    ::mlir::Value getOwn() { return getOperand(getAxis()); }
    ::mlir::Value getCommon() { return getOperand(1 - getAxis()); }
    /// The columns of the result.
    int64_t getWidth();
    int64_t getDepthBytes();
  }];
}

def Tile_TmemCopyOp : Tile_TmemOp<"copy"> {
  let summary = "Starts to copy a tile of scales, 512 bytes of shared memory, to four columns";
  let description = [{
    The warp that starts the products runs this op, and those that follow see
    the copy. With `pair`, both blocks copy their own tile.
  }];
  let arguments = (ins Index:$offset, Index:$address, UnitAttr:$pair);
  let assemblyFormat = "$offset `to` $address attr-dict";
}

def Tile_TmemCommitOp : Tile_TmemOp<"commit"> {
  let summary = "Arrives at an mbarrier once this warp's products so far are done";
  let description = [{ With `pair`, it arrives in both blocks. }];
  let arguments = (ins Index:$barrier, UnitAttr:$pair);
  let assemblyFormat = "$barrier attr-dict";
}

def Tile_TmemFenceOp : Tile_TmemOp<"fence"> {
  let summary = "Orders this thread's accesses before a signal, or `after` a wait";
  let arguments = (ins UnitAttr:$after);
  let assemblyFormat = "attr-dict";
}

#endif // RADDLE_DIALECT_TILE_BLACKWELL_TD
