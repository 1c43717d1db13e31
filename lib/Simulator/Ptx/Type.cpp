#include "Ptx/Type.h"

#include <array>

namespace raddle::sim {
namespace {

using enum Type;

struct TypeInfo {
  std::string_view name;
  unsigned bits;
  Type element;
  Format format = {};
};

constexpr auto types = std::to_array<TypeInfo>({
    {"pred", 1, Pred},
    {"b1", 1, B1},
    {"b8", 8, B8},
    {"b16", 16, B16},
    {"b32", 32, B32},
    {"b64", 64, B64},
    {"u4", 4, U4},
    {"u8", 8, U8},
    {"u16", 16, U16},
    {"u32", 32, U32},
    {"u64", 64, U64},
    {"u16x2", 32, U16},
    {"s4", 4, S4},
    {"s8", 8, S8},
    {"s16", 16, S16},
    {"s32", 32, S32},
    {"s64", 64, S64},
    {"s16x2", 32, S16},
    {"e4m3", 8, E4M3, e4m3Format},
    {"e5m2", 8, E5M2, e5m2Format},
    {"e3m2", 8, E3M2, e3m2Format},
    {"e2m3", 8, E2M3, e2m3Format},
    {"e2m1", 4, E2M1, e2m1Format},
    {"ue8m0", 8, UE8M0},
    {"ue4m3", 8, UE4M3},
    {"f16", 16, F16, f16Format},
    {"bf16", 16, BF16, bf16Format},
    {"tf32", 32, TF32, tf32Format},
    {"f32", 32, F32, f32Format},
    {"f64", 64, F64, f64Format},
    {"e4m3x2", 16, E4M3, e4m3Format},
    {"e5m2x2", 16, E5M2, e5m2Format},
    {"e3m2x2", 16, E3M2, e3m2Format},
    {"e2m3x2", 16, E2M3, e2m3Format},
    {"e2m1x2", 8, E2M1, e2m1Format},
    {"ue8m0x2", 16, UE8M0},
    {"f16x2", 32, F16, f16Format},
    {"bf16x2", 32, BF16, bf16Format},
    {"f32x2", 64, F32, f32Format},
});
static_assert(types.size() == size_t(F32x2) + 1);

constexpr std::array<std::string_view, 6> spaces = {
    "generic", "global", "shared", "local", "const", "param"};

} // namespace

std::optional<Type> parseType(std::string_view name) {
  for (size_t i = 0; i < types.size(); ++i)
    if (types[i].name == name)
      return Type(i);
  return std::nullopt;
}

std::optional<Space> parseSpace(std::string_view name) {
  if (name == "shared::cta")
    return Space::Shared;
  if (name == "param::entry" || name == "param::func")
    return Space::Param;
  for (size_t i = 1; i < spaces.size(); ++i)
    if (spaces[i] == name)
      return Space(i);
  return std::nullopt;
}

std::string_view nameOf(Type type) { return types[size_t(type)].name; }
std::string_view nameOf(Space space) { return spaces[size_t(space)]; }
unsigned bitsOf(Type type) { return types[size_t(type)].bits; }
Type elementOf(Type type) { return types[size_t(type)].element; }
Format formatOf(Type type) { return types[size_t(type)].format; }

} // namespace raddle::sim
