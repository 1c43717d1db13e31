#include "TmaCache.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

/// Shorter runs of keys would take the producer longer than their GEMMs take.
static constexpr int64_t kLeastRun = 16;

/// Gives the lookup of a gather, and the place in a page, variables of their
/// own. False if TMA cannot follow the gather.
static bool separateLookup(Problem &problem, CacheView &cache, Expr &offset,
                           std::array<Dimension, 2> &dimensions) {
  ExprContext &exprs = problem.exprs();
  Dimension &keys = dimensions[cache.keyAxis];
  Expr key = keys.variable, lookup, place, separated = exprs.constant(0);
  Dimension picked;
  for (const Term &term : offset.terms()) {
    Expr product = exprs.constant(term.coefficient);
    for (const Atom *atom : term.factors) {
      Expr factor = atom->self;
      if (atom->kind == Atom::Kind::Lookup) {
        if (!lookup)
          std::tie(lookup, picked) =
              std::pair(factor, Dimension("page", atom->rhs));
        factor = factor == lookup ? picked.variable : Expr();
      } else if (atom->kind == Atom::Kind::Mod && atom->lhs == key) {
        if (!place)
          std::tie(place, keys) =
              std::pair(factor, Dimension("slot", atom->rhs));
        factor = factor == place ? keys.variable : Expr();
      }
      if (!factor || factor.dependsOn(key))
        return false;
      product = product * factor;
    }
    separated = separated + product;
  }
  offset = separated;
  if (!lookup || !picked.variable.varies() ||
      lookup.dependsOn(dimensions[1 - cache.keyAxis].variable))
    return false;
  if (!place) {
    // Rows that are computed from the key, and not read from a table, most
    // likely follow each other.
    keys = picked;
    auto [gather, entry] = cache.gathered->gathers.front();
    return lookup.dependsOn(key) &&
           llvm::none_of(gather.getIndices(), [&](Value indices) {
             return llvm::any_of(
                 problem.loadsOf(indices, broadcastIndex(indices, entry)),
                 [&](const Access &load) {
                   return load.offset.dependsOn(key);
                 });
           });
  }
  cache.page = picked.variable;
  std::optional<int64_t> size = keys.extent.asConstant();
  return size && *size % kLeastRun == 0 &&
         problem.runsOf(key, std::gcd(*size, tile::kWgmmaMostCols))
             .isConstant(lookup);
}

std::optional<CacheView> CacheView::of(Problem &problem,
                                       const StreamedOperand &operand,
                                       int64_t keyAxis) {
  CacheView cache = {operand, keyAxis};
  cache.narrow = isFp8(operand.element())
                     ? NarrowSource{operand, /*isCast=*/true}
                     : findNarrowSource(problem, operand, keyAxis);
  const StreamedOperand &stored = cache.stored();
  std::optional<Copy> copy =
      findCopy(problem.sizes, problem.op, stored.tensor, stored.index);
  if (!copy || !copy->bounds.empty())
    return std::nullopt;
  std::array dimensions = {operand.rows, operand.cols};
  Access access = copy->access;
  if (!copy->gathers.empty()) {
    cache.gathered = copy;
    if (!separateLookup(problem, cache, access.offset, dimensions))
      return std::nullopt;
  }
  std::optional<TmaView> view = TmaView::of(problem, access, dimensions,
                                            Problem::Assume::AlignmentAndSizes);
  bool needsRows = cache.gathered || cache.narrow ||
                   cast<SdpaOp>(problem.root()).getLengths();
  if (!view || (needsRows && view->axis == keyAxis))
    return std::nullopt;
  cache.view = *view;
  // A view may end within a page.
  bool endsEarly = cache.page
                       ? mod(operand.along(keyAxis).extent,
                             *dimensions[keyAxis].extent.asConstant()) != 0
                       : cache.gathered.has_value();
  cache.needsClearing =
      keyAxis == kRows &&
      (endsEarly || cast<SdpaOp>(problem.root()).getLengths());
  return cache;
}

void raddle::writePatches(
    KernelBuilder &k, tile::SharedType type, Val offset, Val warp,
    int64_t warps, function_ref<Val(tile::LayoutAttr, Val, Val)> patchAt) {
  // The swizzle repeats after these rows, and spreads them over all banks.
  constexpr int64_t kPatchRows = 8, kRun = 16;
  int64_t along = type.getAxis(), across = 1 - along;
  int64_t bytes = tile::bytesOf(type.getElement());
  Point shape = type.getShape(), patch;
  patch[along] = type.getPanelBytes() / bytes;
  patch[across] = kPatchRows;
  int64_t lanes = std::min(patch[along] / kRun, kWarpSize / kPatchRows);
  tile::LayoutAttr layout =
      tile::makeLayout(k.getContext(), {{patch[along] / lanes, along, 1}},
                       {{kPatchRows, across, 1},
                        {lanes, along, patch[along] / lanes},
                        tile::same(kWarpSize / kPatchRows / lanes)});
  auto patchType =
      tile::SharedType::get(k.getContext(), patch[kRows], patch[kCols],
                            type.getElement(), along, kVectorBytes);
  Vals range = {warp * kPatchRows, k.index(shape[across]),
                k.index(warps * kPatchRows)};
  k.loop(range[0], range[1], range[2], {}, [&](Val line, const Vals &) {
    for (int64_t from = 0; from < shape[along]; from += patch[along]) {
      std::array<Val, 2> corner = {line, line};
      corner[along] = k.index(from);
      Val values = patchAt(layout, corner[kRows], corner[kCols]);
      k.write(values, k.shared(patchType, offset + line * type.getPanelBytes() +
                                              from * bytes * shape[across]));
    }
    return Vals();
  });
  tile::FenceOp::create(k);
  k.barrier();
}

static int64_t panelBytesOf(const CacheView &cache, Point shape) {
  Type element = cache.stored().element();
  return tile::SharedType::get(element.getContext(), shape[kRows], shape[kCols],
                               element, cache.view.axis, kVectorBytes)
      .getPanelBytes();
}

/// A tile's panels lie one after another, so a run of keys takes a load for
/// each.
static Point boxOf(const CacheView &cache, Point shape) {
  if (!cache.page)
    return shape;
  int64_t page =
      cache.view.dimensions[cache.keyAxis].extent.asConstant().value();
  Point box;
  box[cache.keyAxis] =
      std::gcd(std::gcd(page, tile::kWgmmaMostCols), shape[cache.keyAxis]);
  box[1 - cache.keyAxis] =
      panelBytesOf(cache, shape) / elementBytes(cache.stored().tensor);
  return box;
}

TmaCache::TmaCache(KernelBuilder &k, const CacheView &cache, Point shape)
    : k(k), cache(cache), shape(shape),
      bytes(shape[kRows] * shape[kCols] * elementBytes(cache.stored().tensor)),
      panelBytes(panelBytesOf(cache, shape)), box(boxOf(cache, shape)),
      boxes(k, cache.view, box) {
  if (cache.needsClearing && !cache.narrow) {
    ownBarrier = k.allocateBarriers(1);
    tile::MBarrierInitOp::create(k, *ownBarrier, 1, 1);
  }
}

/// An index that is out of range is reported, and becomes its limit.
Val TmaCache::lookUp(ElementwiseEmitter &emitter, Val key, Val exists) const {
  emitter.bind(cache.operand.along(cache.keyAxis).variable, key);
  emitter.restrictTo(exists);
  return emitter.lookUp(*cache.gathered).front().second;
}

StepSource TmaCache::findPage(Val key, Val length) const {
  Val exists = key < length;
  ElementwiseEmitter point(k);
  Val page = lookUp(point, key, exists);
  return {exists & (page < k.size(cache.page.asAtom()->lhs)),
          {{cache.page, page}}};
}

std::pair<Val, Val> TmaCache::findRows(Val firstKey, Val length) const {
  ElementwiseEmitter point(k);
  Val first = lookUp(point, firstKey, firstKey < length);
  tile::LayoutAttr lanes =
      tile::blockedLayout(k.getContext(), {1, kWarpSize}, kCols, 1, kWarpSize);
  Val count = min(length - firstKey, k.index(shape[cache.keyAxis]));
  Val isBroken = k.broadcast(k.constant(k.getBoolAttr(false)), lanes);
  auto checkSome = [&](Val from, const Vals &earlier) -> Vals {
    ElementwiseEmitter emitter(k, lanes);
    Val within = from + k.iota(lanes, kCols), exists = within < count;
    Val row = lookUp(emitter, firstKey + within, exists);
    return {earlier[0] | (exists & negate(equal(row, first + within)))};
  };
  Vals range = {k.index(0), k.index(kWarpSize)};
  isBroken = k.loop(range[0], count, range[1], {isBroken}, checkSome)[0];
  return {first, negate(k.wrap(tile::VoteOp::create(k, isBroken.value)))};
}

/// The slow way, for rows that do not follow each other.
void TmaCache::gatherRows(Val firstKey, Val length, Val stage) const {
  const StreamedOperand &stored = cache.stored();
  auto loadPatch = [&](tile::LayoutAttr layout, Val row, Val col) {
    std::array<Val, 2> corner = {row, col};
    Val &key = corner[cache.keyAxis];
    key = firstKey + key;
    ElementwiseEmitter emitter(k, layout, {stored.rows, corner[kRows]},
                               {stored.cols, corner[kCols]});
    Val exists = k.iota(layout, cache.keyAxis) < length - key;
    emitter.restrictTo(exists);
    exists = exists & emitter.inBounds(1 - cache.keyAxis);
    Val values = emitter.evaluate(stored.tensor, stored.index);
    return k.broadcast(k.select(exists, values, values.like(0)), layout);
  };
  writePatches(k, cast<tile::SharedType>(at(stage).value.getType()), stage,
               k.index(0), /*warps=*/1, loadPatch);
}

void TmaCache::start(Val firstKey, Val length, Val stage, Val barrier) const {
  int64_t keyAxis = cache.keyAxis, other = 1 - keyAxis, run = box[keyAxis];
  auto loadRun = [&](Val offset, Val key, const StepSource &source) {
    for (int64_t col = 0; col < shape[other]; col += box[other]) {
      std::array<Val, 2> corner;
      corner[keyAxis] = key;
      corner[other] = k.index(col);
      boxes.load(offset + col * bytes / shape[other], corner[kRows],
                 corner[kCols], barrier, source);
    }
  };
  if (!cache.page)
    return loadRun(stage, firstKey, {});
  // The producer's registers hold only a few lookups in flight.
  constexpr int64_t kAtOnce = 4;
  int64_t step = std::gcd(kAtOnce * run, shape[keyAxis]);
  k.loop(k.index(0), k.index(shape[keyAxis]), k.index(step), {},
         [&](Val from, const Vals &) {
           SmallVector<StepSource> pages;
           for (int64_t key = 0; key < step; key += run)
             pages.push_back(findPage(firstKey + from + key, length));
           for (int64_t key = 0; key < step; key += run)
             loadRun(stage + (from + key) * panelBytes,
                     (firstKey + from + key) %
                         k.size(cache.view.dimensions[keyAxis].extent),
                     pages[key / run]);
           return Vals();
         });
}

/// The swizzle keeps each row of a panel within its own bytes.
void TmaCache::clearFrom(Val row, Val stage) const {
  Point line = {1, panelBytes / elementBytes(cache.operand.tensor)};
  auto type =
      tile::SharedType::get(k.getContext(), line[kRows], line[kCols],
                            cache.operand.element(), kCols, kVectorBytes);
  Val zeros = k.broadcast(
      k.constant(k.getZeroAttr(type.getElement())),
      tile::blockedLayout(k.getContext(), line, kCols, 2, kWarpSize));
  k.loop(row, k.index(shape[kRows]), k.index(1), {},
         [&](Val each, const Vals &) {
           for (int64_t panel = 0; panel < bytes;
                panel += shape[kRows] * panelBytes)
             k.write(zeros, k.shared(type, stage + each * panelBytes + panel));
           return Vals();
         });
  tile::FenceOp::create(k);
  k.barrier();
}

void TmaCache::load(const Pipe &pipe, Val position, Val firstKey,
                    Val length) const {
  if (!cache.gathered || cache.page)
    return loadByTma(pipe, position, firstKey, length, firstKey);
  auto [firstRow, areAdjacent] = findRows(firstKey, length);
  k.when(areAdjacent, [&] {
    loadByTma(pipe, position, firstKey, length, firstRow);
    return Vals();
  });
  k.when(negate(areAdjacent), [&] {
    pipe.awaitEmpty(position);
    gatherRows(firstKey, length, pipe.stage(position));
    pipe.signal(position);
    return Vals();
  });
}

void TmaCache::loadByTma(const Pipe &pipe, Val position, Val firstKey,
                         Val length, Val firstRow) const {
  Val stage = pipe.stage(position);
  if (!ownBarrier)
    return start(firstRow, length, stage, pipe.acquire(position, bytes));
  // A weight of 0 would not cancel a NaN, so a tile that passes the length goes
  // to the consumers only once it has arrived and been cleared.
  Val rowsLeft = length - firstKey, own = k.index(*ownBarrier);
  Val passesEnd = rowsLeft < k.index(shape[kRows]);
  pipe.awaitEmpty(position);
  Val barrier = k.select(passesEnd, own, pipe.fullBarrier(position));
  tile::MBarrierExpectOp::create(k, barrier.value, bytes);
  start(firstRow, length, stage, barrier);
  k.when(passesEnd, [&] {
    tile::MBarrierWaitOp::create(k, own.value,
                                 k.constant(k.getBoolAttr(false)).value);
    clearFrom(rowsLeft, stage);
    // The second arrival brings the own mbarrier back to its first parity.
    for (Val done : {pipe.fullBarrier(position), own})
      tile::MBarrierArriveOp::create(k, done.value, Value(), Value());
    k.barrier();
    return Vals();
  });
}
