// The tuning file: schedules that were timed on a GPU.

#pragma once

#include "raddle/Target/ScheduleFields.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <map>
#include <string>
#include <vector>

namespace raddle {

struct Tuning {
  using Schedule = ScheduleFields;

  /// The compiler reads only the schedule; the rest is for people.
  struct Entry {
    Schedule schedule;
    std::string kernel;
    std::string device;
    double microseconds = 0;
    double untunedMicroseconds = 0;
  };

  /// An error starts with `name`, and says where in `text` it is.
  static llvm::Expected<Tuning> parse(llvm::StringRef text,
                                      llvm::StringRef name);
  static llvm::Expected<Tuning> read(llvm::StringRef path);
  std::string print() const;

  /// Null if there is none.
  const Entry *find(llvm::StringRef chip, const std::string &fingerprint) const;
  /// Adds the entries of `newer`, which replace those for the same kernels.
  void merge(const Tuning &newer);

  /// By the chip's name, then by the kernel's fingerprint.
  std::map<std::string, std::map<std::string, Entry>> chips;
  /// The file that `read` took it from.
  std::string path;
};

} // namespace raddle
