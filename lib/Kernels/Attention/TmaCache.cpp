#include "TmaCache.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

static constexpr int64_t kHalfBytes = 2;
/// Shorter runs of keys would take the producer longer than their GEMMs take.
static constexpr int64_t kLeastRun = 16;

std::optional<CacheView> CacheView::of(Problem &problem,
                                       const StreamedOperand &operand,
                                       int64_t keyAxis) {
  std::optional<Copy> copy =
      findCopy(problem.sizes, problem.op, operand.tensor, operand.index);
  if (!copy || !copy->bounds.empty())
    return std::nullopt;
  CacheView cache = {operand, keyAxis};
  std::array dimensions = {operand.rows, operand.cols};
  Access access = copy->access;
  if (!copy->gathers.empty()) {
    // The page and the place in it become variables of their own.
    ExprContext &exprs = problem.exprs();
    Expr key = dimensions[keyAxis].variable, lookup, place;
    access.offset = exprs.constant(0);
    for (const Term &term : copy->access.offset.terms()) {
      Expr product = exprs.constant(term.coefficient);
      for (const Atom *atom : term.factors) {
        Expr factor = atom->self;
        if (atom->kind == Atom::Kind::Lookup) {
          if (!lookup)
            std::tie(lookup, cache.page) =
                std::pair(factor, Dimension("page", atom->rhs).variable);
          factor = factor == lookup ? cache.page : Expr();
        } else if (atom->kind == Atom::Kind::Mod && atom->lhs == key) {
          if (!place)
            std::tie(place, dimensions[keyAxis]) =
                std::pair(factor, Dimension("slot", atom->rhs));
          factor = factor == place ? dimensions[keyAxis].variable : Expr();
        }
        if (!factor || factor.dependsOn(key))
          return std::nullopt;
        product = product * factor;
      }
      access.offset = access.offset + product;
    }
    std::optional<int64_t> size = dimensions[keyAxis].extent.asConstant();
    if (!lookup || !place || !size || *size % kLeastRun != 0 ||
        !cache.page.varies() ||
        lookup.dependsOn(dimensions[1 - keyAxis].variable) ||
        !problem.runsOf(key, std::gcd(*size, tile::kWgmmaMostCols))
             .isConstant(lookup))
      return std::nullopt;
    cache.paged = copy;
  }
  std::optional<TmaView> view = TmaView::of(problem, access, dimensions,
                                            Problem::Assume::AlignmentAndSizes);
  bool hasTail = cache.paged || cast<SdpaOp>(problem.root()).getLengths();
  if (!view || (hasTail && view->axis == keyAxis))
    return std::nullopt;
  cache.view = *view;
  return cache;
}

static int64_t panelBytesOf(const CacheView &cache, Point shape) {
  Type element = cache.operand.element();
  return tile::SharedType::get(element.getContext(), shape[kRows], shape[kCols],
                               element, cache.view.axis, kVectorBytes)
      .getPanelBytes();
}

/// A tile's panels lie one after another, so a run of keys takes a load for
/// each.
static Point boxOf(const CacheView &cache, Point shape) {
  if (!cache.paged)
    return shape;
  int64_t page =
      cache.view.dimensions[cache.keyAxis].extent.asConstant().value();
  Point box;
  box[cache.keyAxis] =
      std::gcd(std::gcd(page, tile::kWgmmaMostCols), shape[cache.keyAxis]);
  box[1 - cache.keyAxis] = panelBytesOf(cache, shape) / kHalfBytes;
  return box;
}

TmaCache::TmaCache(KernelBuilder &k, const CacheView &cache, Point shape)
    : k(k), cache(cache), shape(shape),
      bytes(shape[kRows] * shape[kCols] * kHalfBytes),
      panelBytes(panelBytesOf(cache, shape)), box(boxOf(cache, shape)),
      boxes(k, cache.view, box) {
  if (cache.keyAxis == kRows && cast<SdpaOp>(k.problem.root()).getLengths()) {
    ownBarrier = k.allocateBarriers(1);
    tile::MBarrierInitOp::create(k, *ownBarrier, 1, 1);
  }
}

StepSource TmaCache::findPage(Val key, Val length) const {
  Val exists = key < length;
  ElementwiseEmitter point(k);
  point.bind(cache.operand.along(cache.keyAxis).variable, key);
  point.restrictTo(exists);
  auto [lookup, page] = point.lookUp(*cache.paged).front();
  return {exists & (page < k.size(lookup.asAtom()->rhs)), {{cache.page, page}}};
}

void TmaCache::start(Val firstKey, Val length, Val stage, Val barrier) const {
  int64_t keyAxis = cache.keyAxis, other = 1 - keyAxis, run = box[keyAxis];
  auto loadRun = [&](Val offset, Val key, const StepSource &source) {
    for (int64_t col = 0; col < shape[other]; col += box[other]) {
      std::array<Val, 2> corner;
      corner[keyAxis] = key;
      corner[other] = k.index(col);
      boxes.load(offset + col * kHalfBytes * shape[keyAxis], corner[kRows],
                 corner[kCols], barrier, source);
    }
  };
  if (!cache.paged)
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
  Point line = {1, panelBytes / kHalfBytes};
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
  Val stage = pipe.stage(position);
  if (!ownBarrier)
    return start(firstKey, length, stage, pipe.acquire(position, bytes));
  // A weight of 0 would not cancel a NaN, so a tile that passes the length goes
  // to the consumers only once it has arrived and been cleared.
  Val rowsLeft = length - firstKey, own = k.index(*ownBarrier);
  Val passesEnd = rowsLeft < k.index(shape[kRows]);
  pipe.awaitEmpty(position);
  Val barrier = k.select(passesEnd, own, pipe.fullBarrier(position));
  tile::MBarrierExpectOp::create(k, barrier.value, bytes);
  start(firstKey, length, stage, barrier);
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
