#include "SharedMatrix.h"

using namespace mlir;
using namespace raddle::tile;

int64_t SharedMatrix::offsetOf(int64_t line, int64_t depth) const {
  int64_t width = type.getPanelBytes();
  int64_t byte = (isTransposed() ? line : depth) * bytesOf(element());
  return byte / width * panelSize() + (isTransposed() ? depth : line) * width +
         byte % width;
}

Value SharedMatrix::describe(int64_t line, int64_t depth, Value bytes) const {
  // A descriptor counts in 16 bytes: the start, the distance between panels,
  // and that between groups of eight lines.
  constexpr int64_t kUnit = 16;
  int64_t width = type.getPanelBytes();
  int64_t constantStart = l.registersOf(shared).front().offset;
  Value start = l.bits(l.add(l.sharedWord(shared, -constantStart), bytes),
                       llvm::Log2_64(kUnit), 1 << 14);
  int64_t low = (constantStart + offsetOf(line, depth)) / kUnit |
                panelSize() / kUnit << 16;
  // The swizzles of 128, 64 and 32 bytes are numbered from 1.
  uint64_t swizzle = llvm::Log2_64(2 * kWgmmaPanelBytes / width);
  uint64_t version = l.chip.mma == Mma::TensorMemory;
  return l.with<LLVM::AddOp>(
      l.resize(start, l.getI64Type(), false),
      static_cast<int64_t>(swizzle << 62 | version << 46) |
          8 * width / kUnit << 32 | low);
}
