#include "raddle/Artifact/ElementType.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>

namespace raddle {
namespace {

struct TypeInfo {
  const char *name;
  unsigned bytes;
  bool isFloat;
};

const TypeInfo &info(ElementType type) {
  static constexpr TypeInfo table[] = {
      {"i1", 1, false},    {"i8", 1, false},  {"i16", 2, false},
      {"i32", 4, false},   {"i64", 8, false}, {"f8E4M3FN", 1, true},
      {"f8E5M2", 1, true}, {"f16", 2, true},  {"bf16", 2, true},
      {"f32", 4, true}};
  auto index = static_cast<size_t>(type);
  if (index >= std::size(table))
    throw Error("unknown element type ", index);
  return table[index];
}

} // namespace

unsigned byteWidth(ElementType type) { return info(type).bytes; }
bool isFloat(ElementType type) { return info(type).isFloat; }
const char *spell(ElementType type) { return info(type).name; }

std::string spell(ElementType type, std::span<const int64_t> shape) {
  std::string text = "tensor<";
  for (int64_t size : shape)
    text += (size < 0 ? "?" : std::to_string(size)) + "x";
  return text + spell(type) + ">";
}

int64_t byteSize(ElementType type, std::span<const int64_t> shape) {
  int64_t bytes = std::ranges::count(shape, 0) ? 0 : byteWidth(type);
  for (int64_t size : shape) {
    if (size < 0)
      throw Error("a tensor cannot have the size ", size);
    if (__builtin_mul_overflow(bytes, size, &bytes))
      throw Error(spell(type, shape), " is too large");
  }
  return bytes;
}

} // namespace raddle
