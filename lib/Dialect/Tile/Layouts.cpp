#include "raddle/Dialect/Tile/Layouts.h"
#include "raddle/Target/Chip.h"

#include <numeric>

using namespace mlir;
using namespace raddle::tile;

LayoutAttr raddle::tile::layoutOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? dyn_cast_if_present<LayoutAttr>(tensor.getEncoding())
                : nullptr;
}

LayoutAttr raddle::tile::makeLayout(MLIRContext *context,
                                    ArrayRef<Digit> registers,
                                    ArrayRef<Digit> threads) {
  auto counts = [](const Digit &digit) { return digit.extent > 1; };
  return LayoutAttr::get(context, llvm::filter_to_vector(registers, counts),
                         llvm::filter_to_vector(threads, counts));
}

LayoutAttr raddle::tile::blockedLayout(MLIRContext *context, Point shape,
                                       int64_t axis, int64_t width,
                                       int64_t threads) {
  int64_t other = 1 - axis;
  width = std::gcd(width, shape[axis]);
  int64_t along = std::gcd(threads, shape[axis] / width);
  int64_t across = std::gcd(threads / along, shape[other]);
  return makeLayout(context,
                    {{width, axis, 1},
                     {shape[axis] / (along * width), axis, along * width},
                     {shape[other] / across, other, across}},
                    {{along, axis, width},
                     {across, other, 1},
                     same(threads / (along * across))});
}

LayoutAttr raddle::tile::warpRowLayout(MLIRContext *context, Point shape,
                                       int64_t width, int64_t threads) {
  int64_t lanes = std::clamp<int64_t>(
      threads / shape[kRows], 1, std::min(raddle::kWarpSize, shape[kCols]));
  int64_t run = std::min(width, shape[kCols] / lanes);
  int64_t across = std::min(threads / lanes, shape[kRows]);
  return makeLayout(
      context,
      {cols(run, 1), cols(shape[kCols] / (lanes * run), lanes * run),
       rows(shape[kRows] / across, across)},
      {cols(lanes, run), rows(across, 1), same(threads / (lanes * across))});
}

namespace {

/// Warps take neighbouring granules, and then that pattern repeats.
struct WarpGrid {
  WarpGrid(Point shape, Point warps, Point granule)
      : warpRows(rows(warps[kRows], granule[kRows])),
        warpCols(cols(warps[kCols], granule[kCols])),
        moreRows(repeat(warpRows, shape)), moreCols(repeat(warpCols, shape)) {}

  static Digit repeat(Digit warps, Point shape) {
    int64_t period = warps.extent * warps.stride;
    return {shape[warps.axis] / period, warps.axis, period};
  }

  Digit warpRows, warpCols, moreRows, moreCols;
};

} // namespace

MmaLayouts raddle::tile::mmaLayouts(Type element, Point shape, Point warps) {
  MLIRContext *context = element.getContext();
  auto [warpRows, warpCols, moreRows, moreCols] =
      WarpGrid(shape, warps, kMmaGranule);
  int64_t packed = 4 / bytesOf(element);
  return {
      makeLayout(context,
                 {cols(packed, 1), rows(2, 8), cols(2, 4 * packed), moreRows},
                 {cols(4, packed), rows(8, 1), same(warps[kCols]), warpRows}),
      makeLayout(context, {rows(packed, 1), rows(2, 4 * packed), moreCols},
                 {rows(4, packed), cols(8, 1), warpCols, same(warps[kRows])}),
      makeLayout(context, {cols(2, 1), rows(2, 8), moreCols, moreRows},
                 {cols(4, 2), rows(8, 1), warpCols, warpRows})};
}

LayoutAttr raddle::tile::wgmmaLayout(MLIRContext *context, Point shape,
                                     int64_t axis, int64_t warps) {
  int64_t other = 1 - axis;
  int64_t pass = warps * kMmaGranule[kRows];
  return makeLayout(
      context,
      {{2, other, 1},
       {2, axis, 8},
       {shape[other] / 8, other, 8},
       {shape[axis] / pass, axis, pass}},
      {{4, other, 2}, {8, axis, 1}, {warps, axis, kMmaGranule[kRows]}});
}

std::pair<LayoutAttr, LayoutAttr>
raddle::tile::scaleLayouts(MLIRContext *context, Point shape) {
  auto [warpRows, warpCols, moreRows, moreCols] =
      WarpGrid(shape, {kWarpgroup, 1}, kMmaGranule);
  return {
      makeLayout(context, moreRows,
                 {rows(2, 8), same(2), rows(8, 1), warpRows}),
      makeLayout(context, moreCols, {same(4), cols(8, 1), same(kWarpgroup)})};
}

LayoutAttr raddle::tile::laneLayout(MLIRContext *context, Point shape,
                                    int64_t axis) {
  return makeLayout(context, {{shape[1 - axis], 1 - axis, 1}},
                    {{kLanes, axis, 1}});
}

LayoutAttr raddle::tile::laneFragmentLayout(MLIRContext *context, Point shape,
                                            int64_t axis) {
  int64_t other = 1 - axis;
  return makeLayout(
      context,
      {{2, other, 1},
       {2, axis, 8},
       {shape[other] / 8, other, 8},
       {2, axis, 16}},
      {{4, other, 2}, {8, axis, 1}, {kWarpgroup, axis, raddle::kWarpSize}});
}

MmaLayouts raddle::tile::fmaLayouts(MLIRContext *context, Point shape,
                                    Point warps) {
  auto [warpRows, warpCols, moreRows, moreCols] =
      WarpGrid(shape, warps, kFmaGranule);
  return {makeLayout(context, {cols(kFmaK, 1), moreRows},
                     {same(8), rows(4, 1), same(warps[kCols]), warpRows}),
          makeLayout(context, {cols(4, 1), rows(kFmaK, 1), moreCols},
                     {cols(8, 4), same(4), warpCols, same(warps[kRows])}),
          makeLayout(context, {cols(4, 1), moreCols, moreRows},
                     {cols(8, 4), rows(4, 1), warpCols, warpRows})};
}

//===----------------------------------------------------------------------===//
// Distribution
//===----------------------------------------------------------------------===//

Distribution::Distribution(Type type) : points(1, Point{0, 0}) {
  if (LayoutAttr layout = layoutOf(type)) {
    llvm::copy(cast<RankedTensorType>(type).getShape(), shape.begin());
    for (const Digit &digit : layout.getRegisters()) {
      if (shape[digit.axis] == 1)
        continue;
      size_t lower = points.size();
      for (size_t i = 0; i < lower * (digit.extent - 1); ++i) {
        Point point = points[i];
        point[digit.axis] += digit.stride;
        points.push_back(point);
      }
    }
    for (const Digit &digit : layout.getThreads())
      threadDigits.push_back(shape[digit.axis] == 1 ? same(digit.extent)
                                                    : digit);
  }
  for (auto [number, point] : llvm::enumerate(points))
    numbers[{point[kRows], point[kCols]}] = number;
}

Point Distribution::originOf(int64_t thread) const {
  Point origin = {0, 0};
  for (const Digit &digit : threadDigits) {
    origin[digit.axis] += thread % digit.extent * digit.stride;
    thread /= digit.extent;
  }
  return origin;
}

std::optional<size_t> Distribution::find(Point point) const {
  auto found = numbers.find({shape[kRows] == 1 ? 0 : point[kRows],
                             shape[kCols] == 1 ? 0 : point[kCols]});
  return found == numbers.end() ? std::nullopt : std::optional(found->second);
}

bool Distribution::sharesThreads(const Distribution &other,
                                 int64_t axis) const {
  // An origin is linear in the bits of the thread's number.
  for (int64_t thread = 1; thread < 1024; thread *= 2)
    if (originOf(thread)[axis] != other.originOf(thread)[axis])
      return false;
  return true;
}

std::optional<SmallVector<size_t>>
Distribution::locate(const Distribution &part, Point offset) const {
  for (int64_t axis : {kRows, kCols})
    if (shape[axis] != 1 && !sharesThreads(part, axis))
      return std::nullopt;
  SmallVector<size_t> found;
  for (auto [row, col] : part.points) {
    std::optional<size_t> number =
        find({row + offset[kRows], col + offset[kCols]});
    if (!number)
      return std::nullopt;
    found.push_back(*number);
  }
  return found;
}

SmallVector<size_t> Distribution::inRuns(int64_t axis, int64_t width) const {
  SmallVector<size_t> order;
  for (Point point : points)
    if (point[axis] % width == 0)
      for (int64_t i = 0; i < width; ++i, ++point[axis])
        order.push_back(numbers.at({point[kRows], point[kCols]}));
  return order;
}
