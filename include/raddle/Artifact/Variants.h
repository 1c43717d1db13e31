// Programs for several targets.

#pragma once

#include "raddle/Artifact/Artifact.h"

#include <string_view>

namespace raddle::artifact {

/// Makes `other`, which is the same graph for one more target, a variant of
/// `program`. A weight that both have is kept once.
void addVariant(Program &program, Program other);

/// The program's own target, then those of its variants.
std::vector<std::string> targetsOf(const Program &program);
/// The same, as `--target` spells them.
std::string listTargets(const Program &program);

/// What `program` holds for `target` alone. Throws `Error` if that is nothing.
Program onlyFor(const Program &program, std::string_view target);

} // namespace raddle::artifact
