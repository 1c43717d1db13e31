#include "raddle/Tools/Shapes.h"

#include "raddle/Artifact/Error.h"

using namespace raddle;

bool raddle::agree(const Shape &a, const Shape &b) {
  return std::ranges::equal(
      a, b, [](int64_t x, int64_t y) { return x < 0 || y < 0 || x == y; });
}

void raddle::applyShape(const std::string &origin, const std::string &function,
                        size_t number, const Shape &shape, ArgumentType &type) {
  if (!agree(type.shape, shape))
    throw Error(origin, ": argument ", number, " of @", function, " must be ",
                spell(type.element, type.shape), ", but is ",
                spell(type.element, shape));
  for (auto [size, given] : llvm::zip_equal(type.shape, shape))
    size = std::max(size, given);
}

static std::optional<Shape> parseShape(llvm::StringRef text) {
  Shape shape;
  while (!text.empty()) {
    if (!shape.empty() && !text.consume_front("x") && !text.consume_front(","))
      return std::nullopt;
    int64_t &size = shape.emplace_back(-1);
    if (!text.consume_front("?") && (text.consumeInteger(10, size) || size < 0))
      return std::nullopt;
  }
  return shape;
}

void raddle::applyShapeFlags(llvm::ArrayRef<std::string> flags,
                             const std::string &function,
                             std::vector<ArgumentType> &types) {
  size_t number = 0;
  for (const std::string &flag : flags) {
    llvm::StringRef text = flag;
    bool isMalformed = false;
    if (text.contains(':'))
      isMalformed = text.consumeInteger(10, number) || !text.consume_front(":");
    else if (flags.size() < types.size())
      while (number < types.size() &&
             !llvm::is_contained(types[number].shape, -1))
        ++number;
    std::string origin = "--shape=" + flag;
    std::optional<Shape> shape = parseShape(text);
    if (isMalformed || !shape)
      throw Error(origin, ": expected sizes such as 100x768, or 2:100x768 for "
                          "argument 2");
    if (number >= types.size())
      throw Error(origin, ": @", function,
                  " has no argument left for this shape");
    applyShape(origin, function, number, *shape, types[number]);
    ++number;
  }
}
