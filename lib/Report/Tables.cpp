#include "Tables.h"

#include "Spelling.h"

#include "raddle/Artifact/Error.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace raddle;
using namespace raddle::report;

/// Keeps its keys in the order in which they came.
template <typename Key, typename Value>
using Groups = llvm::MapVector<Key, Value, std::map<Key, unsigned>,
                               std::vector<std::pair<Key, Value>>>;

static std::string spellSizes(llvm::ArrayRef<int64_t> sizes) {
  return llvm::join(
      llvm::map_range(sizes, [](int64_t size) { return concat(size); }), "x");
}

/// Such as "12.3 MB".
static std::string withUnit(double count, const char *unit) {
  std::string number = spellCount(count);
  return number + (llvm::isDigit(number.back()) ? " " : "") + unit;
}

std::string report::titleOf(const Report &report) {
  return concat("@", report.function, " on ", report.target);
}

static void describeSizes(const Report &report,
                          std::vector<std::string> &sentences) {
  std::vector<std::string> shapes;
  std::vector<std::string> assumed;
  for (auto [number, argument] : llvm::enumerate(report.arguments)) {
    if (!argument.dynamic.empty())
      shapes.push_back(
          concat("arg", number, " is ", spellSizes(argument.shape)));
    for (size_t dim : argument.assumed)
      assumed.push_back(concat("arg", number, ".dim", dim));
  }
  if (!shapes.empty())
    sentences.push_back("Sizes are dynamic. Here " + llvm::join(shapes, ", ") +
                        ".");
  if (!assumed.empty())
    sentences.push_back("Assumed, since no shape gave them: " +
                        llvm::join(assumed, ", ") + ".");
}

std::vector<std::string> report::summarize(const Report &report) {
  const Work &total = report.total;
  std::string peaks = withUnit(report.bytesPerSecond, "B/s");
  for (const Roof &roof : report.roofs)
    peaks += ", " + roof.name + " " + withUnit(roof.flopsPerSecond, "FLOP/s");
  std::vector<std::string> sentences = {
      concat(counted(report.ops.size(), "op"), " in ",
             counted(report.kernels.size(), "kernel"), ": ",
             withUnit(double(total.flops), "FLOP"), " in products, ",
             withUnit(double(total.bytesRead), "B"), " read, ",
             withUnit(double(total.bytesWritten), "B"),
             " written. Roofline bound: ", spellSeconds(report.boundSeconds),
             "."),
      "A bound is not a measured time. It is what the FLOPs or the bytes "
      "would take at the card's peak.",
      concat("The floor, which is the bound that these schedules allow, is ",
             spellSeconds(report.floorSeconds), "."),
      concat("Peaks of the ", report.card, ": ", peaks, ".")};
  if (total.maskedFlops)
    sentences.push_back("Intensities and bounds leave out the " +
                        withUnit(double(total.maskedFlops), "FLOP") +
                        " that causal attention masks.");
  describeSizes(report, sentences);
  if (!report.hasPtxas)
    sentences.emplace_back(
        "Registers are unknown, because ptxas was not found.");
  return sentences;
}

std::string report::spellFused(const Report &report, const Kernel &kernel) {
  bool hasOnlyViews = llvm::all_of(
      kernel.ops, [&](size_t number) { return report.ops[number].isView; });
  Groups<std::string, int> counts;
  for (size_t number : kernel.ops) {
    const report::Op &op = report.ops[number];
    // "raddle.reduce sum" is "sum".
    if (!op.isView || hasOnlyViews)
      ++counts[op.name.substr(op.name.find_last_of(". ") + 1)];
  }
  std::vector<std::string> names;
  for (const auto &[name, count] : counts)
    names.push_back(count > 1 ? concat(name, "*", count) : name);
  return names.empty() ? "(a copy)" : llvm::join(names, " ");
}

static Table tabulateLines(const Report &report) {
  struct Sums {
    double flops = 0, bytes = 0, seconds = 0;
    size_t kernels = 0;
  };
  Groups<std::string, Sums> byLine;
  for (const Kernel &kernel : report.kernels) {
    // Layers share their lines, and differ in their names.
    Place line = kernel.place;
    if (line.line)
      line.name.clear();
    Sums &sums = byLine[spellPlace(line)];
    sums.flops += double(kernel.work.flops);
    sums.bytes += double(kernel.work.bytes());
    sums.seconds += kernel.work.boundSeconds();
    ++sums.kernels;
  }
  auto lines = byLine.takeVector();
  std::ranges::sort(lines, std::greater(), [](const auto &line) {
    return std::tie(line.second.seconds, line.first);
  });
  Table table = {"lines",
                 "Where the work goes, by the line of each kernel's main op",
                 {{"share", true},
                  {"bound", true},
                  {"FLOPs", true},
                  {"bytes", true},
                  {"kernels", true},
                  {"source"}}};
  for (const auto &[line, sums] : lines)
    table.rows.push_back({spellShare(sums.seconds, report.boundSeconds),
                          spellSeconds(sums.seconds), spellCount(sums.flops),
                          spellCount(sums.bytes), concat(sums.kernels), line});
  return table;
}

static Table tabulateSlowPaths(const Report &report) {
  Groups<std::pair<std::string, std::string>, std::vector<size_t>> same;
  for (const SlowPath &path : report.slowPaths)
    llvm::append_range(
        same[{path.reason, spellPlace({path.place.file, path.place.line})}],
        path.kernels);
  Table table = {"slow", "Slow paths", {{"kernels"}, {"reason"}}};
  for (auto &[key, kernels] : same) {
    llvm::sort(kernels);
    kernels.erase(llvm::unique(kernels), kernels.end());
    const auto &[reason, line] = key;
    table.rows.push_back(
        {spellNumbers(kernels), line.empty() ? reason : line + ": " + reason});
  }
  return table;
}

/// `before`, the columns of a `Work`, and `after`.
static std::vector<Column> aroundWork(std::vector<Column> before,
                                      llvm::ArrayRef<Column> after) {
  before.insert(before.end(), {{"FLOPs", true},
                               {"bytes", true},
                               {"FLOP/B", true},
                               {"bound", true},
                               {"by"}});
  llvm::append_range(before, after);
  return before;
}

static Row aroundWork(Row before, const Work &work, const Row &after) {
  const char *limit = work.isComputeBound() ? "compute" : "memory";
  before.insert(before.end(),
                {spellCount(double(work.flops)),
                 spellCount(double(work.bytes())), spellCount(work.intensity()),
                 spellSeconds(work.boundSeconds()),
                 work.boundSeconds() > 0 ? limit : ""});
  llvm::append_range(before, after);
  return before;
}

static Table tabulateKernels(const Report &report) {
  Table table = {
      "kernels", "Kernels, in the order of their launches",
      aroundWork({{"#", true}, {"code"}, {"blocks", true}}, {{"floor", true},
                                                             {"by"},
                                                             {"share", true},
                                                             {"fused ops"},
                                                             {"source"}})};
  for (auto [number, kernel] : llvm::enumerate(report.kernels))
    table.rows.push_back(aroundWork(
        {concat(number), kernel.launched().name, concat(kernel.blocks)},
        kernel.work,
        {spellSeconds(kernel.floor.seconds()),
         std::string(kernel.floor.limit().second),
         spellShare(kernel.work.boundSeconds(), report.boundSeconds),
         spellFused(report, kernel), spellPlace(kernel.place)}));
  return table;
}

static std::string spellSchedule(const ScheduleFields &schedule) {
  std::string text = concat("tile ", spellSizes(schedule.tile), ", warps ",
                            spellSizes(schedule.warps));
  if (schedule.stages > 1)
    text += concat(", stages ", schedule.stages);
  if (schedule.cluster > 1)
    text += concat(", cluster ", schedule.cluster);
  if (schedule.split > 1)
    text += concat(", split ", schedule.split);
  if (schedule.pingpong)
    text += ", pingpong";
  return schedule.tma ? text + ", tma" : text;
}

static std::string spellWhen(const report::Variant &variant, bool isFirst) {
  if (variant.conditions.empty())
    return isFirst ? "always" : "else";
  return (isFirst ? "if " : "else if ") + llvm::join(variant.conditions, "; ");
}

static Table tabulateCode(const Report &report) {
  Groups<std::vector<Row>, std::vector<size_t>> same;
  for (auto [number, kernel] : llvm::enumerate(report.kernels)) {
    auto known = [](std::optional<int64_t> n) { return n ? concat(*n) : "?"; };
    std::vector<Row> rows;
    rows.reserve(kernel.variants.size());
    for (const report::Variant &variant : kernel.variants)
      rows.push_back({variant.name, variant.algorithm,
                      spellSchedule(variant.schedule), concat(variant.threads),
                      known(variant.registers), known(variant.spillBytes),
                      concat(variant.sharedBytes),
                      spellWhen(variant, rows.empty())});
    same[rows].push_back(number);
  }
  Table table = {"code",
                 "The code of each kernel, and when a call takes it",
                 {{"kernels"},
                  {"code"},
                  {"algorithm"},
                  {"schedule"},
                  {"threads", true},
                  {"registers", true},
                  {"spill B", true},
                  {"shared B", true},
                  {"taken"}}};
  for (auto &[rows, kernels] : same.takeVector())
    for (auto [position, row] : llvm::enumerate(rows)) {
      row.insert(row.begin(), position ? "" : spellNumbers(kernels));
      table.rows.push_back(std::move(row));
    }
  return table;
}

static Table tabulateOps(const Report &report) {
  Table table = {
      "ops", "Ops but views, each as if it ran alone",
      aroundWork({{"#", true}, {"op"}, {"result"}}, {{"kernels"}, {"source"}})};
  for (auto [number, op] : llvm::enumerate(report.ops))
    if (!op.isView)
      table.rows.push_back(
          aroundWork({concat(number), op.name, op.type}, op.work,
                     {spellNumbers(op.kernels), spellPlace(op.place)}));
  return table;
}

std::vector<Table> report::tabulate(const Report &report) {
  return {tabulateLines(report), tabulateSlowPaths(report),
          tabulateKernels(report), tabulateCode(report), tabulateOps(report)};
}
