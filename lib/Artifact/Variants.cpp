#include "raddle/Artifact/Variants.h"

#include "raddle/Artifact/Error.h"

#include <map>

namespace raddle::artifact {

void addVariant(Program &program, Program other) {
  auto keyOf = [](const Weight &weight) {
    const auto *start = reinterpret_cast<const char *>(weight.data.data());
    return std::pair(weight.name, std::string_view(start, weight.data.size()));
  };
  std::map<std::pair<std::string, std::string_view>, uint32_t> known;
  for (uint32_t index = 0; index < program.weights.size(); ++index)
    known.emplace(keyOf(program.weights[index]), index);
  std::vector<uint32_t> places;
  for (const Weight &weight : other.weights) {
    auto [entry, isNew] = known.emplace(keyOf(weight), program.weights.size());
    if (isNew)
      program.weights.push_back(weight);
    places.push_back(entry->second);
  }
  for (Function &function : other.functions) {
    for (Buffer &buffer : function.buffers)
      if (buffer.kind == Buffer::Kind::Weight)
        buffer.index = places[buffer.index];
    for (Tensor &argument : function.arguments)
      if (argument.initialValue)
        argument.initialValue = places[*argument.initialValue];
  }
  program.variants.push_back({std::move(other.target), std::move(other.kernels),
                              std::move(other.functions),
                              std::move(other.statusMessages)});
}

std::vector<std::string> targetsOf(const Program &program) {
  std::vector<std::string> targets = {program.target};
  for (const Variant &variant : program.variants)
    targets.push_back(variant.target);
  return targets;
}

Program onlyFor(const Program &program, std::string_view target) {
  auto take = [&](const auto &code) {
    return Program{code.target,    code.kernels,        program.weights,
                   code.functions, code.statusMessages, program.source};
  };
  if (program.target == target)
    return take(program);
  for (const Variant &variant : program.variants)
    if (variant.target == target)
      return take(variant);
  throw Error("the program has no kernels for ", target);
}

std::string listTargets(const Program &program) {
  std::string list = program.target;
  for (const Variant &variant : program.variants)
    list += "," + variant.target;
  return list;
}

} // namespace raddle::artifact
