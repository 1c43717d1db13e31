// PTX's types and state spaces.

#pragma once

#include "Support/Numerics.h"

#include <optional>
#include <string_view>

namespace raddle::sim {

// clang-format off
enum class Type : uint8_t {
  Pred, B1, B8, B16, B32, B64,
  U4, U8, U16, U32, U64, U16x2, S4, S8, S16, S32, S64, S16x2,
  E4M3, E5M2, E3M2, E2M3, E2M1, UE8M0, UE4M3, F16, BF16, TF32, F32, F64,
  E4M3x2, E5M2x2, E3M2x2, E2M3x2, E2M1x2, UE8M0x2, F16x2, BF16x2, F32x2,
};
// clang-format on

enum class Space : uint8_t { Generic, Global, Shared, Local, Const, Param };

std::optional<Type> parseType(std::string_view name);
std::optional<Space> parseSpace(std::string_view name);
std::string_view nameOf(Type type);
std::string_view nameOf(Space space);

unsigned bitsOf(Type type);
/// The type of one half of a packed pair; any other type is its own element.
Type elementOf(Type type);
/// The format of the elements of a floating-point type.
Format formatOf(Type type);

inline bool isPacked(Type type) { return elementOf(type) != type; }
inline bool isFloat(Type type) { return type >= Type::E4M3; }
inline bool isSigned(Type type) { return type >= Type::S4 && !isFloat(type); }

/// The low `bits` of `value`, extended with zeros or with their sign.
inline uint64_t extend(uint64_t value, unsigned bits, bool withSign) {
  value <<= 64 - bits;
  return withSign ? uint64_t(int64_t(value) >> (64 - bits))
                  : value >> (64 - bits);
}

} // namespace raddle::sim
