// The ops that came with Hopper; TileOps.td includes them. All but wgmma are
// also Blackwell's.

#ifndef RADDLE_DIALECT_TILE_HOPPER_TD
#define RADDLE_DIALECT_TILE_HOPPER_TD

class Tile_HopperOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, !listconcat([Tile_NeedsTma], traits)>;

def Tile_Count : ConfinedAttr<I64Attr, [IntPositive, IntMaxValue<1048575>]>;

//===----------------------------------------------------------------------===//
// Roles
//===----------------------------------------------------------------------===//

def Tile_SpecializeOp : Tile_HopperOp<"specialize",
    [RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Specialises a block's warps into a producer and consumers";
  let description = [{
    One warp of the block's last warpgroup runs the `producer` region. Every
    other warpgroup runs the `consumer` region, which receives the warpgroup's
    number. A consumer acts like a block of 128 threads, so its layouts and
    barriers span only that warpgroup, and the producer's span its warp. If there
    is a `helper` region, the three warps beside the producer each run it like a
    producer, and receive their number. That warpgroup keeps `registers`
    registers per thread, and the consumers share the rest. Only a
    `tile.tmem_free` and the kernel's return may follow this op, or an `scf.if`
    around it.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntMinValue<24>, IntMaxValue<64>]>:$registers);
  let regions = (region SizedRegion<1>:$producer, SizedRegion<1>:$consumer,
                        MaxSizedRegion<1>:$helper);
  let assemblyFormat = [{
    `registers` $registers attr-dict `producer` $producer `consumer` $consumer
    (`helper` $helper^)?
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t kHelpers = 3;
  }];
  let hasVerifier = 1;
}

def Tile_PingPongWaitOp : Tile_HopperOp<"pingpong_wait"> {
  let summary = "Makes this consumer, whose number is `group`, wait for a `tile.pingpong_signal`";
  let arguments = (ins Index:$group);
  let assemblyFormat = "$group attr-dict";
}

def Tile_PingPongSignalOp : Tile_HopperOp<"pingpong_signal"> {
  let summary = "Lets the consumer `group` pass one `tile.pingpong_wait`";
  let arguments = (ins Index:$group);
  let assemblyFormat = "$group attr-dict";
}

def Tile_NextWorkItemOp : Tile_HopperOp<"next_work_item"> {
  let summary = "Gives a producer the next of `count` work items, counting from 0";
  let description = [{
    Taking the last work item resets the counter to 0.
  }];
  let arguments = (ins MemRefRankOf<[I32], [1]>:$counter, Index:$count);
  let results = (outs Index:$item);
  let assemblyFormat = "$counter `of` $count attr-dict `:` type($counter)";
}

def Tile_PostOp : Tile_HopperOp<"post"> {
  let summary = "Writes a number below 2^31 to shared memory, for `tile.collect`";
  let description = [{
    The number is written by the same lane that arrives at mbarriers.
  }];
  let arguments = (ins Index:$number, Index:$offset);
  let assemblyFormat = "$number `at` $offset attr-dict";
}

def Tile_CollectOp : Tile_HopperOp<"collect"> {
  let summary = "Reads the number that `tile.post` wrote";
  let arguments = (ins Index:$offset);
  let results = (outs Index:$number);
  let assemblyFormat = "$offset attr-dict";
}

//===----------------------------------------------------------------------===//
// mbarriers, each named by the offset of its 8 bytes of shared memory
//===----------------------------------------------------------------------===//

def Tile_MBarrierInitOp : Tile_HopperOp<"mbarrier_init"> {
  let summary = "Initialises `count` mbarriers, which are usable after a barrier";
  let description = [{
    A phase of each mbarrier completes after `arrivals` arrivals.
  }];
  let arguments = (ins I64Attr:$first, ConfinedAttr<Tile_Count, [IntMaxValue<64>]>:$count,
                       Tile_Count:$arrivals);
  let assemblyFormat = "$first `count` $count `arrivals` $arrivals attr-dict";
}

def Tile_MBarrierExpectOp : Tile_HopperOp<"mbarrier_expect"> {
  let summary = "Arrives at an mbarrier, and keeps its phase open until `bytes` have been copied";
  let arguments = (ins Index:$barrier, Tile_Count:$bytes);
  let assemblyFormat = "$barrier `bytes` $bytes attr-dict";
}

def Tile_MBarrierArriveOp : Tile_HopperOp<"mbarrier_arrive", [AttrSizedOperandSegments]> {
  let summary = "Arrives at an mbarrier once per warp, in each of a cluster's `blocks`";
  let description = [{
    With `bytes`, the phase also stays open until so many bytes have been copied.
    That is only for the block's own mbarrier.
  }];
  let arguments = (ins Index:$barrier, Optional<I1>:$condition, Optional<Index>:$bytes,
                       DefaultValuedAttr<Tile_Count, "1">:$blocks);
  let assemblyFormat = "$barrier (`if` $condition^)? (`bytes` $bytes^)? attr-dict";
}

def Tile_CopyArriveOp : Tile_HopperOp<"copy_arrive"> {
  let summary = "Arrives at an mbarrier once per thread, when its `tile.copy_async` ops are done";
  let arguments = (ins Index:$barrier);
  let assemblyFormat = "$barrier attr-dict";
}

def Tile_MBarrierWaitOp : Tile_HopperOp<"mbarrier_wait"> {
  let summary = "Waits until the mbarrier's phase of this parity completes";
  let arguments = (ins Index:$barrier, I1:$parity);
  let assemblyFormat = "$barrier `parity` $parity attr-dict";
}

//===----------------------------------------------------------------------===//
// TMA
//===----------------------------------------------------------------------===//

def Tile_TmaLoadOp : Tile_HopperOp<"tma_load"> {
  let summary = "Starts a TMA load of a shared tile, with 0 outside the tensor";
  let description = [{
    The producer runs this op. The `coordinates` are in the order of the tensor
    map's dimensions, and the map's box is one panel of the tile. In a cluster,
    each of the `blocks` loads as many contiguous rows as the box has, and
    multicasts them to all blocks. The mbarrier `barrier` counts the bytes as
    they arrive. With `pair`, that is the mbarrier in the first block of a pair.
  }];
  let arguments = (ins Arg<Tile_SharedType, "", [MemWrite]>:$shared,
                       Tile_TensorMapType:$map, Variadic<Index>:$coordinates,
                       Index:$barrier, DefaultValuedAttr<Tile_Count, "1">:$blocks,
                       UnitAttr:$pair);
  let assemblyFormat = [{
    $shared `,` $map `[` $coordinates `]` `signal` $barrier attr-dict `:` type($shared)
  }];
  let hasVerifier = 1;
}

def Tile_TmaPrefetchOp : Tile_HopperOp<"tma_prefetch"> {
  let summary = "Starts to bring what a `tile.tma_load` would read into the L2 cache";
  let description = [{
    The op takes only the shape from `shared`, and does not write it. It may
    come before `tile.await_launches`.
  }];
  let arguments = (ins Tile_SharedType:$shared,
                       Tile_TensorMapType:$map, Variadic<Index>:$coordinates);
  let assemblyFormat = "$shared `,` $map `[` $coordinates `]` attr-dict `:` type($shared)";
  let hasVerifier = 1;
}

def Tile_TmaStoreOp : Tile_HopperOp<"tma_store"> {
  let summary = "Starts a TMA store of a shared tile, clipped to the tensor";
  let description = [{
    A `tile.fence` and a barrier must come before this op.
  }];
  let arguments = (ins Tile_SharedType:$shared,
                       Tile_TensorMapType:$map, Variadic<Index>:$coordinates);
  let assemblyFormat = "$shared `,` $map `[` $coordinates `]` attr-dict `:` type($shared)";
  let hasVerifier = 1;
}

def Tile_TmaStoreWaitOp : Tile_HopperOp<"tma_store_wait"> {
  let summary = "Waits for all `tile.tma_store` ops, whose tiles are free after a barrier";
  let assemblyFormat = "attr-dict";
}

def Tile_FenceOp : Tile_HopperOp<"fence"> {
  let summary = "Makes this thread's writes visible to wgmma and TMA after a barrier";
  let assemblyFormat = "attr-dict";
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

def Tile_WgmmaOp : Tile_HopperOp<"wgmma"> {
  let summary = "Starts `accumulator + lhs * rhs` on whole tiles";
  let description = [{
    Each warpgroup computes 64 rows at a time, so the result has the layout of
    `tile.mma` with all warps along the rows. If the result has the transpose of
    that layout, each warpgroup computes 64 columns, and the operands are
    swapped in the instruction. Without an `accumulator`, the result starts from
    zero.

    Operands in shared memory lie at multiples of 1024 bytes. They are
    contiguous along K, except that 16-bit operands may be contiguous along M or
    N. f32 operands are truncated to TF32. i8 operands are signed, and have an
    accumulator of i32. The operand that the warps divide may be in registers, in
    the layout of an accumulator, if it has 16 bits.

    Until a `tile.wgmma_wait` has returned the result, it may only be used as
    the accumulator of another `tile.wgmma`.
  }];
  let arguments = (ins AnyTypeOf<[Tile_SharedType, Tile_Registers]>:$lhs,
                       AnyTypeOf<[Tile_SharedType, Tile_Registers]>:$rhs,
                       Optional<Tile_Registers>:$accumulator);
  let results = (outs Tile_Registers:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The axis of the result that the warps divide.
    int64_t getWarpAxis();
  }];
}

def Tile_WgmmaWaitOp : Tile_HopperOp<"wgmma_wait"> {
  let summary = "Waits until at most `pending` `tile.wgmma` ops are in flight";
  let description = [{
    The op returns the accumulators that it is given, which other ops may then
    use.
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$pending,
                       Variadic<Tile_Registers>:$accumulators);
  let results = (outs Variadic<Tile_Registers>:$results);
  let assemblyFormat = "$pending `(` $accumulators `)` attr-dict `:` functional-type($accumulators, $results)";
  let hasVerifier = 1;
}

#endif // RADDLE_DIALECT_TILE_HOPPER_TD
