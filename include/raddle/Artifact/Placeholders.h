#ifndef RADDLE_ARTIFACT_PLACEHOLDERS_H
#define RADDLE_ARTIFACT_PLACEHOLDERS_H

#include <span>
#include <string>

namespace raddle {

/// The `message` of a check, with `{0}`, `{1}`, ... replaced by `values`.
inline std::string formatCheck(std::string message,
                               std::span<const std::string> values) {
  for (size_t number = 0; number < values.size(); ++number) {
    std::string placeholder = "{" + std::to_string(number) + "}";
    for (size_t at = 0;
         (at = message.find(placeholder, at)) != std::string::npos;
         at += values[number].size())
      message.replace(at, placeholder.size(), values[number]);
  }
  return message;
}

} // namespace raddle

#endif // RADDLE_ARTIFACT_PLACEHOLDERS_H
