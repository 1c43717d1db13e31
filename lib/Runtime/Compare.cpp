#include "raddle/Runtime/Compare.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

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

double largestFinite(const HostTensor &tensor) {
  double largest = 0;
  for (int64_t i = 0, end = tensor.numElements(); i < end; ++i)
    if (double value = tensor.getFloat(i); std::isfinite(value))
      largest = std::max(largest, std::abs(value));
  return largest;
}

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

} // namespace

Comparison compare(const HostTensor &actual, const HostTensor &expected,
                   std::optional<double> tolerance) {
  if (actual.type != expected.type || actual.shape != expected.shape)
    return {false, concat("got ", spell(actual.type, actual.shape),
                          ", expected ", spell(expected.type, expected.shape))};

  double allowed = 0;
  if (isFloat(expected.type))
    allowed = tolerance.value_or(defaultTolerance(expected.type)) *
              largestFinite(expected);
  bool allowsSteps =
      isFloat(expected.type) && byteWidth(expected.type) == 1 && allowed > 0;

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
    Tally &tally = error <= allowed ? close : isStep ? steps : wrong;
    ++tally.count;
    if (error > tally.worstError)
      tally = {tally.count, i, error};
  }
  if (steps.count > (total + elementsPerFp8Step - 1) / elementsPerFp8Step) {
    int64_t count = wrong.count + steps.count;
    wrong = wrong.worstError > steps.worstError ? wrong : steps;
    wrong.count = count;
  }

  std::string limit = concat(std::setprecision(3), "allowed ", allowed);
  if (wrong.count)
    return {false,
            concat(wrong.count, " of ", total,
                   " elements are wrong; the worst is at ",
                   spellIndex(expected, wrong.worstIndex), ": got ",
                   spellElement(actual, wrong.worstIndex), ", expected ",
                   spellElement(expected, wrong.worstIndex), " (", limit, ")")};
  if (close.worstError == 0 && steps.count == 0)
    return {true, "equal"};
  std::string summary = concat(std::setprecision(3), "largest error ",
                               close.worstError, ", ", limit);
  if (steps.count)
    summary += concat("; ", steps.count, " of ", total, " one step apart");
  return {true, summary};
}

} // namespace raddle
