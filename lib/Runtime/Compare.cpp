#include "raddle/Runtime/Compare.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iomanip>
#include <map>

namespace raddle {
namespace {

/// A value that lies near the midpoint of two fp8 numbers rounds to either,
/// depending on the last bits of what produced it. That befalls few elements,
/// whereas a wrong rounding mode moves every second one.
constexpr int64_t elementsPerFp8Step = 16;

double defaultTolerance(ElementType type) {
  if (type == ElementType::F32)
    return 2e-5;
  return type == ElementType::BF16 ? 1.2e-2 : 2e-3;
}

/// Below it, the steps of a float type get no smaller.
double smallestNormal(ElementType type) {
  switch (type) {
  case ElementType::F16:
  case ElementType::F8E5M2:
    return 0x1p-14;
  case ElementType::F8E4M3FN:
    return 0x1p-6;
  default:
    return 0x1p-126;
  }
}

/// The size of the terms that each element may be the sum of. An element may be
/// small because its terms cancel, so larger ones vouch for it; but not those
/// that are too much larger for chance, such as a mask's fill.
class Scales {
public:
  explicit Scales(const HostTensor &tensor)
      : tensor(tensor), width(tensor.shape.empty() ? 1 : tensor.shape.back()) {
    for (int64_t i = 0, end = tensor.numElements(); i < end; ++i) {
      if (i % width == 0)
        rows.push_back(0);
      double size = std::abs(tensor.getFloat(i));
      if (size == 0 || !std::isfinite(size))
        continue;
      rows.back() = std::max(rows.back(), size);
      Binade &binade = binades[std::ilogb(size)];
      binade = {binade.count + 1, std::min(binade.least, size),
                std::max(binade.scale, size)};
    }
    joinBinades();
  }

  double of(int64_t index) const {
    constexpr int64_t shortestRow = 16;
    constexpr double spreadOfRows = 16;
    double size = std::abs(tensor.getFloat(index));
    if (!std::isfinite(size))
      return 0;
    double scale = size == 0 ? ofZero : binades.at(std::ilogb(size)).scale;
    double row = rows[index / width];
    return width < shortestRow || row == 0
               ? scale
               : std::min(scale, spreadOfRows * row);
  }

private:
  struct Binade {
    int64_t count = 0;
    double least = INFINITY, scale = 0;
  };

  /// By cancellation, n elements lie a gap below all others once in gap^n
  /// times.
  void joinBinades() {
    constexpr double narrowestGap = 32, rarest = 1e6;
    auto first = binades.begin();
    double count = 0;
    for (auto last = first; last != binades.end();) {
      count += static_cast<double>(last->second.count);
      double top = last->second.scale;
      double gap =
          ++last == binades.end() ? INFINITY : last->second.least / top;
      if (gap < narrowestGap || std::pow(gap, count) < rarest)
        continue;
      // One number that is repeated is a fill, and no sum.
      if (first == binades.begin() && (count == 1 || first->second.least < top))
        ofZero = top;
      for (count = 0; first != last; ++first)
        first->second.scale = top;
    }
  }

  const HostTensor &tensor;
  int64_t width;
  std::map<int, Binade> binades;
  /// The largest magnitude of each.
  std::vector<double> rows;
  double ofZero = 0;
};

std::string spellIndex(const HostTensor &tensor, int64_t index) {
  std::string text;
  for (size_t dim = tensor.shape.size(); dim--; index /= tensor.shape[dim])
    text.insert(0, concat(dim ? ", " : "", index % tensor.shape[dim]));
  return "[" + text + "]";
}

std::string spellElement(const HostTensor &tensor, int64_t index) {
  return isFloat(tensor.type)
             ? concat(std::setprecision(9), tensor.getFloat(index))
             : concat(tensor.getInteger(index));
}

Comparison judge(const HostTensor &actual, const HostTensor &expected,
                 const std::function<double(int64_t)> &allowedAt,
                 bool isLenient) {
  if (actual.type != expected.type || actual.shape != expected.shape)
    return {false, concat("got ", spell(actual.type, actual.shape),
                          ", expected ", spell(expected.type, expected.shape))};
  bool allowsSteps =
      isLenient && isFloat(expected.type) && byteWidth(expected.type) == 1;

  struct Tally {
    int64_t count = 0;
    int64_t worstIndex = 0;
    double worstError = 0;
  } close, steps, wrong;
  int64_t total = expected.numElements();
  for (int64_t i = 0; i < total; ++i) {
    double error = distance(actual, expected, i);
    bool isStep = allowsSteps && std::isfinite(error) &&
                  std::abs(actual.getInteger(i) - expected.getInteger(i)) == 1;
    Tally &tally = error == 0 || error <= allowedAt(i) ? close
                   : isStep                            ? steps
                                                       : wrong;
    ++tally.count;
    if (error > tally.worstError)
      tally = {tally.count, i, error};
  }
  if (steps.count > (total + elementsPerFp8Step - 1) / elementsPerFp8Step) {
    int64_t count = wrong.count + steps.count;
    wrong = wrong.worstError > steps.worstError ? wrong : steps;
    wrong.count = count;
  }

  auto limitOf = [&](const Tally &tally) {
    return concat(std::setprecision(3), "allowed ",
                  allowedAt(tally.worstIndex));
  };
  if (wrong.count)
    return {false, concat(wrong.count, " of ", total,
                          " elements are wrong; the worst is at ",
                          spellIndex(expected, wrong.worstIndex), ": got ",
                          spellElement(actual, wrong.worstIndex), ", expected ",
                          spellElement(expected, wrong.worstIndex), " (",
                          limitOf(wrong), ")")};
  if (close.worstError == 0 && steps.count == 0)
    return {true, "equal"};
  std::string summary = concat(std::setprecision(3), "largest error ",
                               close.worstError, ", ", limitOf(close));
  if (steps.count)
    summary += concat("; ", steps.count, " of ", total, " one step apart");
  return {true, summary};
}

} // namespace

double distance(const HostTensor &lhs, const HostTensor &rhs, int64_t index) {
  if (!isFloat(lhs.type)) {
    int64_t a = lhs.getInteger(index), b = rhs.getInteger(index);
    return static_cast<double>(static_cast<uint64_t>(std::max(a, b)) -
                               static_cast<uint64_t>(std::min(a, b)));
  }
  double a = lhs.getFloat(index), b = rhs.getFloat(index);
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
}

Comparison compare(const HostTensor &actual, const HostTensor &expected,
                   std::optional<double> tolerance) {
  double share = tolerance.value_or(defaultTolerance(expected.type));
  if (!isFloat(expected.type) || share == 0)
    return judge(
        actual, expected, [](int64_t) { return 0; }, /*isLenient=*/false);
  Scales scales(expected);
  auto allowedAt = [&](int64_t index) {
    return share * std::max(scales.of(index), smallestNormal(expected.type));
  };
  return judge(actual, expected, allowedAt, /*isLenient=*/true);
}

Comparison compareWithin(const HostTensor &actual, const HostTensor &expected,
                         std::span<const double> bounds) {
  auto allowedAt = [&](int64_t index) {
    if (!isFloat(expected.type) || !std::isfinite(expected.getFloat(index)))
      return bounds[index];
    double size = std::max(std::abs(expected.getFloat(index)),
                           smallestNormal(expected.type));
    // A softmax in a loop, and attention, flush subnormal weights to 0.
    return std::max({bounds[index], defaultTolerance(expected.type) * size,
                     smallestNormal(ElementType::F32)});
  };
  return judge(actual, expected, allowedAt, /*isLenient=*/true);
}

} // namespace raddle
