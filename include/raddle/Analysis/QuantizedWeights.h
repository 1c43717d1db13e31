// Recognises the right operand of a GEMM that is dequantised from narrow codes
// in memory. Fusion then keeps that inside the GEMM's kernel, and the kernel
// widens the codes in registers.

#pragma once

#include "raddle/Analysis/BitFields.h"

namespace raddle {

/// A weight is `(number - zero) * scale`, rounded once to 16 bits. Its *code*
/// stands for the number.
struct QuantizedWeights {
  enum class Encoding : uint8_t { Unsigned, Signed, E2M1, E4M3, E5M2, Table };

  /// `weights` has the K along its rows.
  static std::optional<QuantizedWeights> of(SizeAnalysis &sizes,
                                            const StreamedOperand &weights,
                                            IsInMemory isInMemory);

  /// The variables of `zero` and `scale`.
  Dimension dimK, dimN;

  Encoding encoding = Encoding::Unsigned;
  /// Of a code: 4 or 8.
  int64_t bits = 8;
  /// A *cell* is a few neighbouring weights along this axis that fill whole
  /// words. `slots` has the place of each among the codes of those words, from
  /// the lowest bits on. It permutes the bits of a weight's number in the cell,
  /// and may flip the lowest.
  int64_t packedAxis = 0;
  llvm::SmallVector<int64_t, 32> slots;
  /// The matrix of words, and the axis along which it is contiguous.
  Access words;
  std::array<Dimension, 2> wordDims;
  int64_t contiguousAxis = 0;

  /// Each tensor may be null. The zeros are integers.
  TensorElement zero, scale;
  bool hasSignedZeros = true;
  /// Both stay the same for runs of so many along K. It is a power of two from
  /// 16 to `kLongestRun`.
  int64_t run = 0;
  static constexpr int64_t kLongestRun = 256;
  /// With `Encoding::Table`, the number for the code `entry`.
  TensorElement table;
  Expr entry;

  int64_t wordBytes() const {
    return tensorType(words.tensor).getElementTypeBitWidth() / 8;
  }
  /// How many weights along `axis` share a word.
  int64_t perWord(int64_t axis) const {
    return axis == packedAxis ? 8 * wordBytes() / bits : 1;
  }
};

/// The numbers of the 16 codes of e2m1.
llvm::ArrayRef<float> e2m1Numbers();

} // namespace raddle
