#include "Interpreter.h"

#include "Tiny.h"

#include "raddle/Artifact/Error.h"

#include <cmath>

using namespace mlir;
using namespace tiny;

using raddle::ElementType;
using raddle::HostTensor;

/// A tensor of `shape` whose elements are `value(row, column)`.
static HostTensor tabulate(const std::vector<int64_t> &shape,
                           function_ref<double(int64_t, int64_t)> value) {
  auto result = HostTensor::zeros(ElementType::F32, shape);
  for (int64_t i : llvm::seq(result.numElements()))
    result.setFloat(i, value(i / shape.back(), i % shape.back()));
  return result;
}

static double at(const HostTensor &x, int64_t row, int64_t column) {
  return x.getFloat(row * x.shape.back() + column);
}

static double dot(const HostTensor &x, int64_t xRow, const HostTensor &y,
                  int64_t yRow) {
  double sum = 0;
  for (int64_t column : llvm::seq(x.shape.back()))
    sum += at(x, xRow, column) * at(y, yRow, column);
  return sum;
}

static HostTensor roundRowsToFp8(const HostTensor &x) {
  auto fp8 = HostTensor::zeros(ElementType::F8E4M3FN, {});
  return tabulate(x.shape, [&](int64_t row, int64_t column) {
    float largest = 1e-12f;
    for (int64_t other : llvm::seq(x.shape.back()))
      largest = std::max<float>(largest, std::abs(at(x, row, other)));
    float scale = largest / 448;
    fp8.setFloat(0, static_cast<float>(at(x, row, column)) / scale);
    return fp8.getFloat(0) * scale;
  });
}

static HostTensor linear(const HostTensor &x, const HostTensor &weight) {
  HostTensor lhs = roundRowsToFp8(x), rhs = roundRowsToFp8(weight);
  return tabulate(x.shape, [&](int64_t row, int64_t column) {
    return dot(lhs, row, rhs, column);
  });
}

static HostTensor attend(const HostTensor &x) {
  int64_t tokens = x.shape[1];
  auto firstOf = [&](int64_t row) { return row - row % tokens; };
  HostTensor weights = tabulate({x.shape[0], tokens, tokens}, [&](int64_t row,
                                                                  int64_t key) {
    return std::exp(dot(x, row, x, firstOf(row) + key) / std::sqrt(x.shape[2]));
  });
  return tabulate(x.shape, [&](int64_t row, int64_t column) {
    double sum = 0, total = 0;
    for (int64_t key = 0; key <= row % tokens; ++key) {
      sum += at(weights, row, key) * at(x, firstOf(row) + key, column);
      total += at(weights, row, key);
    }
    return sum / total;
  });
}

static HostTensor mix(const HostTensor &x, const HostTensor &blocks) {
  int64_t group = blocks.shape[1];
  return tabulate(x.shape, [&](int64_t row, int64_t column) {
    double sum = at(x, row, column);
    for (int64_t k : llvm::seq(group))
      sum += at(blocks, row, k) * at(x, row - row % group + k, column);
    return sum;
  });
}

static HostTensor energy(const HostTensor &x) {
  double sum = 0;
  for (int64_t row : llvm::seq(x.shape[0] * x.shape[1]))
    sum += dot(x, row, x, row);
  auto result = HostTensor::zeros(ElementType::F32, {});
  result.setFloat(0, sum);
  return result;
}

std::vector<HostTensor>
tiny::interpret(Block &body, const std::vector<HostTensor> &arguments) {
  DenseMap<Value, HostTensor> values;
  for (BlockArgument argument : body.getArguments())
    values[argument] = arguments[argument.getArgNumber()];
  auto operandsOf = [&](Operation &op) {
    std::vector<HostTensor> operands;
    for (Value operand : op.getOperands())
      operands.push_back(values.at(operand));
    return operands;
  };
  for (Operation &op : body.without_terminator()) {
    std::vector<HostTensor> operands = operandsOf(op);
    if (isa<LinearOp>(op))
      values[op.getResult(0)] = linear(operands[0], operands[1]);
    else if (isa<AttendOp>(op))
      values[op.getResult(0)] = attend(operands[0]);
    else if (isa<MixOp>(op))
      values[op.getResult(0)] = mix(operands[0], operands[1]);
    else if (isa<EnergyOp>(op))
      values[op.getResult(0)] = energy(operands[0]);
    else
      throw raddle::Error("cannot interpret ",
                          op.getName().getStringRef().str());
  }
  return operandsOf(*body.getTerminator());
}
