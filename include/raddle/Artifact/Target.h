#pragma once

#include "raddle/Artifact/Error.h"

#include <charconv>
#include <string_view>

namespace raddle::artifact {

/// What the name of a target says about the GPUs that run its code.
struct Target {
  /// Throws `Error` for a name of another form.
  explicit Target(std::string_view name)
      : isExact(name.ends_with('a')), isFamily(name.ends_with('f')) {
    const char *end = name.end() - (isExact || isFamily);
    if (!name.starts_with("sm_") ||
        std::from_chars(name.begin() + 3, end, capability).ptr != end ||
        capability <= 0)
      throw Error("the program is for an unknown target, '", name, "'");
  }

  bool runsOn(int gpu) const {
    return isExact ? gpu == capability
                   : gpu >= capability &&
                         (!isFamily || gpu / 10 == capability / 10);
  }

  /// 89 for sm_89.
  int capability = 0;
  /// Code for sm_90a runs on no later chip, and code for sm_100f only on those
  /// of its family, such as sm_103.
  bool isExact, isFamily;
};

} // namespace raddle::artifact
