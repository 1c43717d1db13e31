#include "raddle/Artifact/Plan.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <optional>

namespace raddle::artifact {
namespace {

std::optional<int64_t> apply(Expr::Op op, int64_t lhs, int64_t rhs) {
  int64_t value = 0;
  bool overflows = false;
  switch (op) {
  case Expr::Op::Add:
    overflows = __builtin_add_overflow(lhs, rhs, &value);
    break;
  case Expr::Op::Sub:
    overflows = __builtin_sub_overflow(lhs, rhs, &value);
    break;
  case Expr::Op::Mul:
    overflows = __builtin_mul_overflow(lhs, rhs, &value);
    break;
  case Expr::Op::FloorDiv:
    if (rhs == -1)
      overflows = __builtin_sub_overflow(0, lhs, &value);
    else if (rhs)
      value = lhs / rhs - (lhs % rhs != 0 && (lhs < 0) != (rhs < 0));
    break;
  case Expr::Op::Mod:
    if (rhs == 0)
      return lhs;
    value = rhs == -1 ? 0 : lhs % rhs;
    return value && (value < 0) != (rhs < 0) ? value + rhs : value;
  case Expr::Op::Min:
    return std::min(lhs, rhs);
  case Expr::Op::Max:
    return std::max(lhs, rhs);
  case Expr::Op::Equal:
    return lhs == rhs;
  case Expr::Op::LessEqual:
    return lhs <= rhs;
  case Expr::Op::And:
    return lhs && rhs;
  default:
    return std::nullopt;
  }
  return overflows ? std::nullopt : std::optional(value);
}

/// One of the tensors of a call, as messages name it.
struct Operand {
  const Function &function;
  const char *role;
  size_t index;
};

std::ostream &operator<<(std::ostream &out, const Operand &operand) {
  return out << operand.role << " " << operand.index << " of @"
             << operand.function.name;
}

void checkCount(const Function &function, const char *role, size_t expected,
                size_t given) {
  if (expected != given)
    throw Error("@", function.name, " has ", counted(expected, role),
                ", but got ", given);
}

/// `sizeOf` gives the size that an expression stands for, or -1 for any.
template <typename SizeOf>
void checkType(const Operand &operand, const Tensor &expected,
               const TensorRef &given, SizeOf sizeOf) {
  for (int64_t size : given.shape)
    if (size < 0)
      throw Error(operand, " has the negative size ", size);
  auto fits = [&](ExprId id, int64_t size) {
    return sizeOf(id) < 0 || sizeOf(id) == size;
  };
  if (given.type == expected.type &&
      std::ranges::equal(expected.shape, given.shape, fits))
    return;
  Shape shape(expected.shape.size());
  std::ranges::transform(expected.shape, shape.begin(), sizeOf);
  throw Error(operand, " must be ", spell(expected.type, shape), ", but is ",
              spell(given.type, given.shape));
}

void checkAddress(const Operand &operand, const Tensor &expected,
                  const TensorRef &given) {
  if (byteSize(given.type, given.shape) == 0)
    return;
  if (!given.address)
    throw Error(operand, " has a null address");
  uint64_t alignment = std::max(expected.alignment, byteWidth(given.type));
  if (uint64_t offset = given.address % alignment)
    throw Error(operand, " must be aligned to ", alignment,
                " bytes, but its address is ", offset, " past a multiple");
}

void checkDisjoint(const Operand &operand, const TensorRef &result,
                   const char *role, std::span<const TensorRef> others) {
  uint64_t end = result.address + byteSize(result.type, result.shape);
  for (size_t index = 0; index < others.size(); ++index) {
    const TensorRef &other = others[index];
    if (other.address < end &&
        std::max(result.address, other.address) <
            std::min(end, other.address + byteSize(other.type, other.shape)))
      throw Error(operand, " overlaps ", role, " ", index);
  }
}

int64_t declaredSize(const Expr &size) {
  return size.op == Expr::Op::Constant ? size.lhs : -1;
}

/// Checks all but the addresses and the results' types, and evaluates the plan.
void evaluateSizes(const Function &function,
                   std::span<const TensorRef> arguments,
                   std::span<const TensorRef> results,
                   std::vector<int64_t> &values) {
  checkCount(function, "argument", function.arguments.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i)
    checkType({function, "argument", i}, function.arguments[i], arguments[i],
              [&](ExprId id) { return declaredSize(function.exprs[id]); });
  evaluate(function, arguments, results, values);
  for (const Check &check : function.checks)
    if (!values[check.condition])
      throw Error(explain(check, values));
  for (size_t i = 0; i < function.results.size(); ++i)
    for (ExprId size : function.results[i].shape)
      if (values[size] < 0)
        throw Error(Operand{function, "result", i},
                    " would have the negative size ", values[size]);
}

} // namespace

size_t findFunction(std::span<const std::string> names, std::string_view name) {
  auto found = std::ranges::find(names, name);
  if (found != names.end())
    return found - names.begin();
  if (name.empty() && names.size() == 1)
    return 0;
  if (names.empty())
    throw Error("the program has no public function");
  std::string list;
  for (const std::string &candidate : names)
    list += (list.empty() ? "@" : ", @") + candidate;
  if (name.empty())
    throw Error("name one of the program's functions: ", list);
  throw Error("there is no function @", name, "; the program has ", list);
}

size_t findFunction(const Program &program, std::string_view name) {
  std::vector<std::string> names(program.functions.size());
  std::ranges::transform(program.functions, names.begin(), &Function::name);
  return findFunction(names, name);
}

const Function &getFunction(const Program &program, size_t index) {
  if (index >= program.functions.size())
    throw Error("there is no function ", index, "; the program has ",
                program.functions.size());
  return program.functions[index];
}

Shape declaredShape(const Function &function, const Tensor &tensor) {
  Shape shape;
  for (ExprId size : tensor.shape)
    shape.push_back(declaredSize(function.exprs[size]));
  return shape;
}

void evaluate(const Function &function, std::span<const TensorRef> arguments,
              std::span<const TensorRef> results,
              std::vector<int64_t> &values) {
  // The runtime's own allocations meet any alignment, as 0 does.
  auto addressOf = [&](const Buffer &buffer) -> uint64_t {
    if (buffer.kind == Buffer::Kind::Argument)
      return arguments[buffer.index].address;
    if (buffer.kind == Buffer::Kind::Result && !results.empty())
      return results[buffer.index].address;
    return buffer.kind == Buffer::Kind::Workspace ? values[buffer.index] : 0;
  };
  auto valueOf = [&](const Expr &expr) -> int64_t {
    switch (expr.op) {
    case Expr::Op::Constant:
      return expr.lhs;
    case Expr::Op::ArgumentSize:
      return arguments[expr.lhs].shape[expr.rhs];
    case Expr::Op::IsAligned:
      return addressOf(function.buffers[expr.lhs]) % expr.rhs == 0;
    case Expr::Op::Not:
      return !values[expr.lhs];
    default:
      if (auto value = apply(expr.op, values[expr.lhs], values[expr.rhs]))
        return *value;
      throw Error("the sizes are too large for @", function.name,
                  ": its size arithmetic overflows 64 bits");
    }
  };
  values.clear();
  for (const Expr &expr : function.exprs)
    values.push_back(valueOf(expr));
}

std::vector<Shape> inferResultShapes(const Function &function,
                                     std::span<const TensorRef> arguments) {
  std::vector<int64_t> values;
  evaluateSizes(function, arguments, {}, values);
  std::vector<Shape> shapes;
  for (const Tensor &result : function.results) {
    Shape &shape = shapes.emplace_back();
    for (ExprId size : result.shape)
      shape.push_back(values[size]);
  }
  return shapes;
}

void evaluateCall(const Function &function,
                  std::span<const TensorRef> arguments,
                  std::span<const TensorRef> results,
                  std::vector<int64_t> &values) {
  checkCount(function, "result", function.results.size(), results.size());
  evaluateSizes(function, arguments, results, values);
  for (size_t i = 0; i < arguments.size(); ++i)
    checkAddress({function, "argument", i}, function.arguments[i],
                 arguments[i]);
  for (size_t i = 0; i < results.size(); ++i) {
    Operand operand = {function, "result", i};
    checkType(operand, function.results[i], results[i],
              [&](ExprId id) { return values[id]; });
    checkAddress(operand, function.results[i], results[i]);
    checkDisjoint(operand, results[i], "argument", arguments);
    checkDisjoint(operand, results[i], "result", results.first(i));
  }
}

std::string explain(const Check &check, std::span<const int64_t> values) {
  std::string message = check.message;
  for (size_t i = 0; i < check.values.size(); ++i) {
    std::string placeholder = concat("{", i, "}");
    for (size_t at; (at = message.find(placeholder)) != std::string::npos;)
      message.replace(at, placeholder.size(), concat(values[check.values[i]]));
  }
  return message;
}

} // namespace raddle::artifact
