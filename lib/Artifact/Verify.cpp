#include "raddle/Artifact/Verify.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Plan.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

namespace raddle::artifact {
namespace {

bool isAlignment(int64_t bytes) {
  return bytes <= maxAlignment && bytes > 0 &&
         std::has_single_bit(static_cast<uint64_t>(bytes));
}

template <typename T>
const T &lookUp(const std::vector<T> &items, int64_t index, const char *noun) {
  if (static_cast<uint64_t>(index) >= items.size())
    throw Error("it refers to ", noun, " ", index, ", but has ",
                counted(items.size(), noun));
  return items[index];
}

class FunctionVerifier {
public:
  FunctionVerifier(const std::vector<Kernel> &kernels,
                   const std::vector<Weight> &weights, const Function &function)
      : kernels(kernels), weights(weights), function(function) {}

  void run() {
    for (const Expr &expr : function.exprs)
      usesAddress.push_back(verifyExpr(expr));
    for (const Buffer &buffer : function.buffers)
      verifyBuffer(buffer);
    for (size_t index = 0; index < function.arguments.size(); ++index)
      verifyArgument(index);
    for (const Tensor &result : function.results)
      verifyResult(result);
    for (const Check &check : function.checks) {
      verifySize(check.condition);
      for (ExprId value : check.values)
        verifyUse(value);
    }
    for (const TensorMap &map : function.tensorMaps)
      verifyTensorMap(map);
    for (const Launch &launch : function.launches)
      verifyLaunch(launch);
    verifyUse(function.workspaceBytes);
    verifyUse(function.counterBytes);
  }

private:
  /// Returns whether the expression depends on an address.
  bool verifyUse(int64_t id) const {
    lookUp(function.exprs, id, "expression");
    if (static_cast<size_t>(id) >= usesAddress.size())
      throw Error("expression ", usesAddress.size(), " uses expression ", id,
                  ", which does not come before it");
    return usesAddress[id];
  }

  /// A caller needs the sizes before it has the results' addresses.
  void verifySize(ExprId id) const {
    if (verifyUse(id))
      throw Error("expression ", id, " is a size, but depends on an address");
  }

  /// Returns whether the expression depends on an address.
  bool verifyExpr(const Expr &expr) const {
    switch (expr.op) {
    case Expr::Op::Constant:
      return false;
    case Expr::Op::ArgumentSize:
    case Expr::Op::ArgumentStride:
      lookUp(lookUp(function.arguments, expr.lhs, "argument").shape, expr.rhs,
             "dimension");
      return false;
    case Expr::Op::IsAligned:
      verifyBuffer(lookUp(function.buffers, expr.lhs, "buffer"));
      if (!isAlignment(expr.rhs))
        throw Error("it tests for an alignment of ", expr.rhs);
      return true;
    case Expr::Op::Not:
      return verifyUse(expr.lhs);
    default:
      bool lhsUsesAddress = verifyUse(expr.lhs);
      return verifyUse(expr.rhs) || lhsUsesAddress;
    }
  }

  void verifyBuffer(const Buffer &buffer) const {
    if (buffer.kind == Buffer::Kind::Argument)
      lookUp(function.arguments, buffer.index, "argument");
    else if (buffer.kind == Buffer::Kind::Result)
      lookUp(function.results, buffer.index, "result");
    else if (buffer.kind == Buffer::Kind::Weight)
      lookUp(weights, buffer.index, "weight");
    else if (buffer.kind == Buffer::Kind::Workspace)
      verifyUse(buffer.index);
  }

  void verifyTensor(const Tensor &tensor) const {
    if (tensor.alignment && !isAlignment(tensor.alignment))
      throw Error("it expects an alignment of ", tensor.alignment);
    for (ExprId id : tensor.shape) {
      verifySize(id);
      const Expr &size = function.exprs[id];
      if (size.op == Expr::Op::Constant && size.lhs < 0)
        throw Error("it has a tensor of size ", size.lhs);
    }
  }

  void verifyArgument(size_t index) const {
    const Tensor &argument = function.arguments[index];
    verifyTensor(argument);
    auto verifyOwn = [&](const std::vector<ExprId> &ids, Expr::Op op,
                         const char *noun) {
      for (size_t dim = 0; dim < ids.size(); ++dim) {
        const Expr &expr = lookUp(function.exprs, ids[dim], "expression");
        bool isOwn = expr.op == op && static_cast<size_t>(expr.lhs) == index &&
                     static_cast<size_t>(expr.rhs) == dim;
        if (!isOwn && (expr.op != Expr::Op::Constant || expr.lhs < 0))
          throw Error("dimension ", dim, " of argument ", index,
                      " is neither a constant nor its own ", noun);
      }
    };
    verifyOwn(argument.shape, Expr::Op::ArgumentSize, "size");
    verifyOwn(argument.strides, Expr::Op::ArgumentStride, "stride");
    if (argument.inPlace || (!argument.strides.empty() &&
                             argument.strides.size() != argument.shape.size()))
      throw Error("argument ", index,
                  " is in place or has the wrong number of strides");
    if (argument.initialValue)
      verifyInitialValue(argument, index);
  }

  void verifyInitialValue(const Tensor &argument, size_t index) const {
    size_t bytes =
        lookUp(weights, *argument.initialValue, "weight").data.size();
    Shape shape = declaredShape(function, argument);
    if (!argument.strides.empty() || std::ranges::count(shape, -1) ||
        (bytes != byteWidth(argument.type) &&
         std::cmp_not_equal(bytes, byteSize(argument.type, shape))))
      throw Error("argument ", index, " cannot start from a weight of ",
                  counted(bytes, "byte"));
  }

  void verifyResult(const Tensor &result) const {
    verifyTensor(result);
    if (!result.strides.empty())
      throw Error("a result has strides");
    if (result.inPlace)
      lookUp(function.arguments, *result.inPlace, "argument");
  }

  void verifyTensorMap(const TensorMap &map) const {
    lookUp(function.buffers, map.buffer, "buffer");
    verifyUse(map.offset);
    for (ExprId size : map.sizes)
      verifyUse(size);
    for (ExprId stride : map.strides)
      verifyUse(stride);
    size_t rank = map.sizes.size();
    if (rank > TensorMap::maxRank || map.strides.size() + 1 != rank ||
        map.box.size() != rank)
      throw Error("a tensor map has ", counted(rank, "size"), ", ",
                  counted(map.strides.size(), "stride"), " and a box of ",
                  counted(map.box.size(), "side"));
    for (uint32_t side : map.box)
      if (side == 0 || side > 256)
        throw Error("a tensor map's box has a side of ", side);
    if (map.roundsToTf32 && map.type != ElementType::F32)
      throw Error("a tensor map rounds to TF32, but is not of f32");
    uint32_t swizzle = map.swizzleBytes;
    uint32_t rowBytes = map.box.front() * byteWidth(map.type);
    bool fitsSwizzle = (swizzle == 32 || swizzle == 64 || swizzle == 128) &&
                       rowBytes <= swizzle;
    if (rowBytes % TensorMap::granuleBytes || (swizzle && !fitsSwizzle))
      throw Error("a tensor map's box has rows of ", rowBytes,
                  " bytes and a swizzle of ", swizzle);
  }

  void verifyLaunch(const Launch &launch) const {
    lookUp(kernels, launch.kernel, "kernel");
    verifyUse(launch.guard);
    for (ExprId blocks : launch.grid)
      verifyUse(blocks);
    if (launch.clusterSize == 0 || launch.clusterSize > 16)
      throw Error("it launches clusters of ", launch.clusterSize, " blocks");
    for (const KernelArgument &argument : launch.arguments) {
      if (argument.kind == KernelArgument::Kind::Buffer)
        lookUp(function.buffers, argument.index, "buffer");
      else if (argument.kind == KernelArgument::Kind::TensorMap)
        lookUp(function.tensorMaps, argument.index, "tensor map");
      else
        verifyUse(argument.index);
    }
  }

  const std::vector<Kernel> &kernels;
  const std::vector<Weight> &weights;
  const Function &function;
  /// One entry for each expression that is verified so far.
  std::vector<bool> usesAddress;
};

/// `code` is the program itself or one of its variants.
void verifyCode(const auto &code, const std::vector<Weight> &weights) {
  for (const Kernel &kernel : code.kernels) {
    if (kernel.name.empty() || kernel.ptx.empty())
      throw Error("kernel '", kernel.name, "' lacks its name or its PTX");
    if (kernel.threads == 0 || kernel.threads > 1024)
      throw Error("kernel '", kernel.name, "' has blocks of ", kernel.threads,
                  " threads");
  }
  std::set<std::string_view> names;
  for (const Function &function : code.functions) {
    if (!names.insert(function.name).second)
      throw Error("two functions are named @", function.name);
    try {
      FunctionVerifier(code.kernels, weights, function).run();
    } catch (const Error &error) {
      throw Error("the plan of @", function.name,
                  " is invalid: ", error.what());
    }
  }
}

bool haveOneSignature(const Function &a, const Function &b) {
  auto agree = [](const Tensor &x, const Tensor &y) {
    return x.type == y.type && x.shape.size() == y.shape.size() &&
           x.inPlace == y.inPlace;
  };
  return a.name == b.name &&
         std::ranges::equal(a.arguments, b.arguments, agree) &&
         std::ranges::equal(a.results, b.results, agree);
}

} // namespace

void verify(const Program &program) {
  verifyCode(program, program.weights);
  std::set<std::string_view> targets = {program.target};
  for (const Variant &variant : program.variants) {
    if (!targets.insert(variant.target).second)
      throw Error("the program has kernels for ", variant.target, " twice");
    verifyCode(variant, program.weights);
    if (!std::ranges::equal(program.functions, variant.functions,
                            haveOneSignature))
      throw Error("the functions for ", variant.target,
                  " differ from those for ", program.target);
  }
}

} // namespace raddle::artifact
