// A bitonic network in which every comparator points the same way. A merge of
// two sorted runs first compares each element with its mirror image, and then
// with the elements at ever shorter distances.

#include "Lowering.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

namespace {

class RowSort {
public:
  RowSort(Lowering &l, SortOp op)
      : l(l), op(op), input(op.getType()), values(l.valuesOf(op.getInput())) {
    for (const Digit &digit : input.threads())
      threads *= digit.extent;
  }

  void run() {
    auto count = static_cast<int64_t>(op.getCount());
    for (int64_t half = 1; half < op.getType().getDimSize(kCols); half *= 2) {
      // Only the first `count` elements of a longer run are still in order.
      int64_t kept = std::min(half, count);
      compare(half | (kept - 1), half);
      for (int64_t distance = kept / 2; distance > 0; distance /= 2)
        compare(distance, distance);
    }
    l.define(op.getResult(), values);
  }

private:
  /// The bits of the thread index that stand for these bits of the column, and
  /// those of them that registers stand for.
  std::pair<int64_t, int64_t> divide(int64_t columnBits) const {
    int64_t threadBits = 0;
    for (int64_t bit = 1; bit < threads; bit *= 2) {
      if (int64_t own = input.originOf(bit)[kCols] & columnBits) {
        threadBits |= bit;
        columnBits ^= own;
      }
    }
    return {threadBits, columnBits};
  }

  /// The registers of the thread whose index differs in `threadBits`.
  Values exchange(int64_t threadBits) {
    if (threadBits == 0)
      return values;
    if (threadBits < kWarpSize)
      return llvm::map_to_vector(values, [&](Value value) {
        return shuffleXor(l, value, threadBits);
      });
    Type type = values.front().getType();
    auto address = [&](Value thread, size_t number) {
      return l.sharedAddress(l.scale(thread, bytesOf(type)),
                             op.getScratchAttr().getInt() +
                                 static_cast<int64_t>(number) * threads *
                                     bytesOf(type));
    };
    if (std::exchange(usesScratch, true))
      l.barrier();
    for (auto [number, value] : llvm::enumerate(values))
      l.storeWords(address(l.threadId(), number), value);
    l.barrier();
    Value partner = l.with<LLVM::XOrOp>(l.threadId(), threadBits);
    return llvm::map_to_vector(llvm::seq(values.size()), [&](size_t number) {
      return l.loadWords(address(partner, number), type, 1,
                         /*invariant=*/false)[0];
    });
  }

  /// Compares the columns that differ in `mask`. The one with the bit `upper`
  /// gets the greater element.
  void compare(int64_t mask, int64_t upper) {
    auto [threadBits, registerBits] = divide(mask);
    Values others = exchange(threadBits);
    int64_t upperThreads = divide(upper).first;
    for (auto [own, point] : llvm::zip_equal(values, input.registers())) {
      Value other =
          others[input.find({point[kRows], point[kCols] ^ registerBits})
                     .value()];
      if (upperThreads == 0) {
        own = point[kCols] & upper ? l.pure<LLVM::SMaxOp>(other, own)
                                   : l.pure<LLVM::SMinOp>(own, other);
        continue;
      }
      Value isUpper =
          l.compare(LLVM::ICmpPredicate::ne,
                    l.with<LLVM::AndOp>(l.threadId(), upperThreads), 0);
      Value isLess = l.pure<LLVM::ICmpOp>(LLVM::ICmpPredicate::slt, own, other);
      own = l.select(l.pure<LLVM::XOrOp>(isLess, isUpper), own, other);
    }
  }

  Lowering &l;
  SortOp op;
  Distribution input;
  Values values;
  int64_t threads = 1;
  bool usesScratch = false;
};

} // namespace

void raddle::tile::lower(Lowering &l, SortOp op) { RowSort(l, op).run(); }
