// Where the work of one function goes, and what the compiler made of it.
// docs/guide/reports.md defines the figures. None of them is measured.

#pragma once

#include "raddle/Target/ScheduleFields.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace raddle::report {

/// A place in the user's model. Its strings may hold any bytes.
struct Place {
  std::string file;
  /// 0 if it is not known.
  unsigned line = 0;
  /// The location's name; from PyTorch, the path of the module.
  std::string name;
};

struct Work {
  int64_t flops = 0;
  /// Those of `flops` that causal attention never needs.
  int64_t maskedFlops = 0;
  int64_t bytesRead = 0;
  int64_t bytesWritten = 0;
  /// What the needed FLOPs, and the bytes, would take at the card's peaks.
  double computeSeconds = 0;
  double memorySeconds = 0;

  int64_t neededFlops() const { return flops - maskedFlops; }
  int64_t bytes() const { return bytesRead + bytesWritten; }
  double intensity() const {
    return bytes() ? double(neededFlops()) / double(bytes()) : 0;
  }
  bool isComputeBound() const { return computeSeconds > memorySeconds; }
  double boundSeconds() const {
    return isComputeBound() ? computeSeconds : memorySeconds;
  }
};

/// The least time that a kernel's schedule allows: how long its busiest SM
/// needs each of its parts, and what the bytes take.
struct Floor {
  double tensorSeconds = 0, sharedSeconds = 0, issueSeconds = 0,
         memorySeconds = 0;
  /// Whether the data decides how much work there is.
  bool dependsOnData = false;

  /// The longest of the four, and its name.
  std::pair<double, std::string_view> limit() const {
    return std::max<std::pair<double, std::string_view>>(
        {{tensorSeconds, "tensor"},
         {sharedSeconds, "shared"},
         {issueSeconds, "issue"},
         {memorySeconds, "memory"}});
  }
  double seconds() const { return limit().first; }
};

struct Op {
  std::string name;
  /// Of its first result.
  std::string type;
  Place place;
  /// If it ran alone.
  Work work;
  bool isView = false;
  /// Positions in `Report::kernels`.
  std::vector<size_t> kernels;
};

/// One of the compiled forms of a kernel.
struct Variant {
  std::string name;
  /// "tuned", "short" or "general".
  std::string kind;
  /// A call takes the first variant whose conditions all hold.
  std::vector<std::string> conditions;
  /// Such as "multistage GEMM (wgmma)".
  std::string algorithm;
  ScheduleFields schedule;
  int64_t threads = 0;
  int64_t sharedBytes = 0;
  /// For each thread, from ptxas; nothing without it.
  std::optional<int64_t> registers, spillBytes;
};

struct Kernel {
  std::string family;
  Place place;
  Work work;
  /// Positions in `Report::ops`.
  std::vector<size_t> ops;
  /// The earlier kernels whose results it takes.
  std::vector<size_t> after;
  std::vector<Variant> variants;
  /// The variant for the report's sizes, and its grid.
  size_t taken = 0;
  int64_t blocks = 0;
  Floor floor;

  const Variant &launched() const { return variants[taken]; }
};

struct SlowPath {
  std::string reason;
  Place place;
  std::vector<size_t> kernels;
};

struct Argument {
  std::string element;
  std::vector<int64_t> shape;
  /// The dimensions that are dynamic, and those of them that nobody gave.
  std::vector<size_t> dynamic, assumed;
};

/// The peak of one way to multiply.
struct Roof {
  std::string name;
  double flopsPerSecond = 0;
};

struct Report {
  std::string function, target, card;
  double bytesPerSecond = 0;
  std::vector<Roof> roofs;
  bool hasPtxas = false;
  std::vector<Argument> arguments;
  /// The sums over the kernels.
  Work total;
  double boundSeconds = 0, floorSeconds = 0;
  /// In the order of their launches.
  std::vector<Kernel> kernels;
  std::vector<Op> ops;
  std::vector<SlowPath> slowPaths;
};

std::string toText(const Report &report);
std::string toJson(const Report &report);
std::string toHtml(const Report &report);

} // namespace raddle::report
