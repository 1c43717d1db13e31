// A compiled program in memory: kernels, weights and one launch plan for each
// function. The values of the enums are stored in artifacts: only append.

#pragma once

#include "raddle/Artifact/ElementType.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace raddle::artifact {

/// A position in `Function::exprs`.
using ExprId = uint32_t;

/// One step of the integer arithmetic that a call evaluates on the host.
struct Expr {
  enum class Op : uint8_t {
    Constant,     ///< The value `lhs`.
    ArgumentSize, ///< Dimension `rhs` of argument `lhs`.
    IsAligned,    ///< 1 if the address of buffer `lhs` is a multiple of `rhs`.
    // The operands of the rest are earlier expressions.
    Add,
    Sub,
    Mul,
    FloorDiv, ///< 0 for a divisor of 0.
    Mod,      ///< `lhs - rhs * FloorDiv(lhs, rhs)`.
    Min,
    Max,
    Equal,
    LessEqual,
    And,
    Not, ///< Of `lhs`.
    /// The stride along dimension `rhs` of argument `lhs`; 0 for a size
    /// below 2.
    ArgumentStride,
  };
  Op op = Op::Constant;
  int64_t lhs = 0;
  int64_t rhs = 0;
};

/// An argument or a result.
struct Tensor {
  ElementType type = ElementType::F32;
  /// An argument's dimension is a `Constant` or its own `ArgumentSize`.
  std::vector<ExprId> shape;
  /// The alignment in bytes that the program was promised; 0 for none.
  uint32_t alignment = 0;
  /// Of an argument, in elements: each a `Constant` or its own
  /// `ArgumentStride`. Empty for a dense, row-major tensor.
  std::vector<ExprId> strides;
  /// Of a result: the argument that it is written into.
  std::optional<uint32_t> inPlace;
  /// Of an argument: what it holds before the first call, as a position in
  /// `Program::weights`. A weight of one element stands for all.
  std::optional<uint32_t> initialValue;
  /// Of an argument: whether no op reads its integers as signed.
  bool takesUnsigned = false;
  /// Empty if it has none.
  std::string name;
};

/// A condition on the sizes, which every call checks before its first launch.
struct Check {
  ExprId condition = 0;
  /// Starts with the source location. `{0}`, `{1}`, ... stand for `values`, and
  /// `{{` for a brace.
  std::string message;
  std::vector<ExprId> values;
};

struct Buffer {
  enum class Kind : uint8_t {
    Argument,  ///< `index` is the argument's number.
    Result,    ///< `index` is the result's number.
    Weight,    ///< `index` is a position in `Program::weights`.
    Workspace, ///< `index` is the `ExprId` of a byte offset.
    Counters,  ///< Zeroed once; each kernel leaves them zero.
    Status,    ///< The 32-bit status word.
  };
  Kind kind = Kind::Argument;
  uint32_t index = 0;
};

/// How TMA sees a buffer, and the box that one copy moves. Dimensions run from
/// the contiguous one outwards, and all but the swizzle counts elements.
struct TensorMap {
  static constexpr size_t maxRank = 5;
  /// What the address, the strides and a row of the box are multiples of.
  static constexpr uint32_t granuleBytes = 16;

  /// A position in `Function::buffers`.
  uint32_t buffer = 0;
  ElementType type = ElementType::F32;
  ExprId offset = 0;
  std::vector<ExprId> sizes;
  /// Of all dimensions but the first.
  std::vector<ExprId> strides;
  std::vector<uint32_t> box;
  /// 32, 64 or 128; 0 for none.
  uint32_t swizzleBytes = 0;
  /// Whether a load rounds f32 to the nearest TF32.
  bool roundsToTf32 = false;
};

struct KernelArgument {
  enum class Kind : uint8_t {
    Buffer,    ///< `index` is a position in `Function::buffers`.
    Int32,     ///< `index` is an `ExprId`.
    Int64,     ///< `index` is an `ExprId`.
    TensorMap, ///< `index` is a position in `Function::tensorMaps`.
  };
  Kind kind = Kind::Buffer;
  uint32_t index = 0;
};

/// Runs when its guard is not 0 and its grid is not empty.
struct Launch {
  uint32_t kernel = 0;
  ExprId guard = 0;
  std::array<ExprId, 3> grid = {};
  std::vector<KernelArgument> arguments;
  /// The blocks of a cluster, along the grid's first axis.
  uint32_t clusterSize = 1;
  /// If not 0, that axis is cut to so many blocks for each multiprocessor.
  uint32_t residentBlocks = 0;
  /// Whether it may start early, because its kernel waits for earlier launches.
  bool isDependent = false;
};

struct Function {
  std::string name;
  std::vector<Expr> exprs;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
  std::vector<Check> checks;
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  ExprId workspaceBytes = 0;
  ExprId counterBytes = 0;
  std::vector<TensorMap> tensorMaps;
};

struct Kernel {
  /// The name of the one entry of `ptx`.
  std::string name;
  std::string ptx;
  /// Empty when the compiler found no ptxas.
  std::string cubin;
  uint32_t threads = 0;
  /// Dynamic shared memory.
  uint32_t sharedBytes = 0;
};

struct Weight {
  /// The key of its `dense_resource` in `Program::source`; empty for a constant
  /// that is written out there.
  std::string name;
  std::span<const std::byte> data;
  /// Keeps `data` alive. Null when `data` belongs to the compiler's context.
  std::shared_ptr<const void> owner;
};

/// A program's functions for one more target. They use the program's weights.
struct Variant {
  std::string target;
  std::vector<Kernel> kernels;
  std::vector<Function> functions;
  std::vector<std::string> statusMessages;
};

struct Program {
  /// The chip's name, such as "sm_89".
  std::string target;
  std::vector<Kernel> kernels;
  /// The constants that kernels read, and the arguments' initial values.
  std::vector<Weight> weights;
  std::vector<Function> functions;
  /// What a status word of `i + 1` means, starting with the source location.
  std::vector<std::string> statusMessages;
  /// The graph as MLIR text without its resources' data, so that the program
  /// can be checked against the reference. It may be empty.
  std::string source;
  std::vector<Variant> variants;
};

} // namespace raddle::artifact
