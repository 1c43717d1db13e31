#include "Spelling.h"

#include "llvm/Support/JSON.h"

using namespace raddle::report;

namespace {

/// Raised when a field goes or changes its meaning, and not for a new field.
constexpr int kVersion = 1;

class Writer {
public:
  explicit Writer(llvm::raw_ostream &stream) : out(stream, /*IndentSize=*/1) {}

  template <typename T>
  void write(const T &value) {
    if constexpr (std::is_arithmetic_v<T>)
      out.value(value);
    else
      out.object([&] { fieldsOf(value); });
  }

private:
  void write(const std::string &text) { out.rawValue(jsonString(text)); }
  void write(const std::optional<int64_t> &number) { out.value(number); }
  template <typename T>
  void write(const std::vector<T> &values) {
    out.array([&] {
      for (const T &value : values)
        write(value);
    });
  }
  template <typename T>
  void field(llvm::StringRef name, const T &value) {
    out.attributeBegin(name);
    write(value);
    out.attributeEnd();
  }

  void fieldsOf(const Place &place) {
    field("file", place.file);
    field("line", place.line);
    field("name", place.name);
  }

  void countsOf(const Work &work) {
    field("flops", work.flops);
    field("masked_flops", work.maskedFlops);
    field("bytes_read", work.bytesRead);
    field("bytes_written", work.bytesWritten);
    field("intensity", work.intensity());
  }

  void fieldsOf(const Work &work) {
    countsOf(work);
    field("bound_seconds", work.boundSeconds());
    out.attribute("bound_by", work.isComputeBound() ? "compute" : "memory");
  }

  void fieldsOf(const raddle::report::Op &op) {
    field("name", op.name);
    field("type", op.type);
    field("source", op.place);
    fieldsOf(op.work);
    field("kernels", op.kernels);
  }

  void fieldsOf(const raddle::ScheduleFields &schedule) {
    field("tile", schedule.tile);
    field("warps", schedule.warps);
    field("stages", schedule.stages);
    field("tma", schedule.tma);
    field("cluster", schedule.cluster);
    field("split", schedule.split);
    field("pingpong", schedule.pingpong);
  }

  void fieldsOf(const raddle::report::Variant &variant) {
    field("name", variant.name);
    field("kind", variant.kind);
    field("conditions", variant.conditions);
    field("algorithm", variant.algorithm);
    field("schedule", variant.schedule);
    field("threads", variant.threads);
    field("shared_bytes", variant.sharedBytes);
    field("registers", variant.registers);
    field("spill_bytes", variant.spillBytes);
  }

  void fieldsOf(const Floor &floor) {
    field("tensor", floor.tensorSeconds);
    field("shared", floor.sharedSeconds);
    field("issue", floor.issueSeconds);
    field("memory", floor.memorySeconds);
  }

  void fieldsOf(const Kernel &kernel) {
    field("family", kernel.family);
    field("source", kernel.place);
    fieldsOf(kernel.work);
    field("floor_seconds", kernel.floor.seconds());
    field("floor_by", std::string(kernel.floor.limit().second));
    field("floors", kernel.floor);
    field("ops", kernel.ops);
    field("after", kernel.after);
    field("variants", kernel.variants);
    field("taken", kernel.taken);
    field("blocks", kernel.blocks);
  }

  void fieldsOf(const SlowPath &path) {
    field("reason", path.reason);
    field("source", path.place);
    field("kernels", path.kernels);
  }

  void fieldsOf(const Argument &argument) {
    field("element", argument.element);
    field("shape", argument.shape);
    field("dynamic", argument.dynamic);
    field("assumed", argument.assumed);
  }

  void fieldsOf(const Report &report) {
    field("version", kVersion);
    field("function", report.function);
    field("target", report.target);
    out.attributeObject("peaks", [&] {
      field("card", report.card);
      field("bytes_per_second", report.bytesPerSecond);
      out.attributeObject("flops_per_second", [&] {
        for (const Roof &roof : report.roofs)
          field(roof.name, roof.flopsPerSecond);
      });
    });
    field("ptxas", report.hasPtxas);
    field("arguments", report.arguments);
    out.attributeObject("total", [&] {
      countsOf(report.total);
      field("bound_seconds", report.boundSeconds);
      field("floor_seconds", report.floorSeconds);
    });
    field("slow_paths", report.slowPaths);
    field("kernels", report.kernels);
    field("ops", report.ops);
  }

  llvm::json::OStream out;
};

} // namespace

std::string raddle::report::toJson(const Report &report) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  Writer(stream).write(report);
  return text + "\n";
}
