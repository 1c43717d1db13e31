#include "raddle/Target/Tuning.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"

#include <cmath>

using namespace raddle;
using llvm::StringRef;
namespace json = llvm::json;

static constexpr int64_t kVersion = 1;

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

/// The line where `text` first nests deeper than any tuning file, or 0. LLVM's
/// parser recurses without a limit.
static size_t findDeepLine(StringRef text) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    char c = text[at];
    if (c == '"')
      inString = !inString;
    else if (inString)
      at += c == '\\';
    else if (c == ']' || c == '}')
      --depth;
    else if ((c == '[' || c == '{') && ++depth > kDeepest)
      return 1 + text.take_front(at).count('\n');
  }
  return 0;
}

/// Whether `value` is an object that has no fields but `known`.
static bool hasOnly(const json::Value &value, llvm::ArrayRef<StringRef> known,
                    json::Path path) {
  if (!json::ObjectMapper(value, path))
    return false;
  for (const auto &field : *value.getAsObject())
    if (!llvm::is_contained(known, StringRef(field.first))) {
      path.field(field.first).report("unknown field");
      return false;
    }
  return true;
}

// LLVM's mappers find these through their arguments.
namespace raddle {

static bool fromJSON(const json::Value &value, Tuning::Schedule &schedule,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  return hasOnly(
             value,
             {"tile", "warps", "stages", "tma", "cluster", "split", "pingpong"},
             path) &&
         fields.map("tile", schedule.tile) &&
         fields.map("warps", schedule.warps) &&
         fields.mapOptional("stages", schedule.stages) &&
         fields.mapOptional("tma", schedule.tma) &&
         fields.mapOptional("cluster", schedule.cluster) &&
         fields.mapOptional("split", schedule.split) &&
         fields.mapOptional("pingpong", schedule.pingpong);
}

static bool fromJSON(const json::Value &value, Tuning::Entry &entry,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  auto mapTime = [&](llvm::StringLiteral name, double &time) {
    if (!fields.mapOptional(name, time))
      return false;
    if (std::isfinite(time) && time >= 0)
      return true;
    path.field(name).report("expected a time from 0 up");
    return false;
  };
  return hasOnly(value, {"kernel", "schedule", "device", "us", "untuned_us"},
                 path) &&
         fields.map("schedule", entry.schedule) &&
         fields.mapOptional("kernel", entry.kernel) &&
         fields.mapOptional("device", entry.device) &&
         mapTime("us", entry.microseconds) &&
         mapTime("untuned_us", entry.untunedMicroseconds);
}

} // namespace raddle

llvm::Expected<Tuning> Tuning::parse(StringRef text, StringRef name) {
  auto refuse = [&](const llvm::Twine &why) {
    return llvm::createStringError(name + ": " + why);
  };
  text.consume_front("\xef\xbb\xbf");
  if (size_t line = findDeepLine(text))
    return refuse("not a tuning file: line " + llvm::Twine(line) +
                  " nests too deeply");
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    return refuse("not a tuning file: " + toString(value.takeError()));

  const json::Object *object = value->getAsObject();
  int64_t version =
      object ? object->getInteger("raddle_tuning").value_or(0) : 0;
  if (version < 1)
    return refuse("not a tuning file: it has no version in \"raddle_tuning\"");
  if (version > kVersion)
    return refuse(llvm::formatv("the tuning file has version {0}, but this "
                                "Raddle reads only up to {1}",
                                version, kVersion));
  Tuning tuning;
  json::Path::Root root;
  if (hasOnly(*value, {"raddle_tuning", "chips"}, root) &&
      json::ObjectMapper(*value, root).map("chips", tuning.chips))
    return tuning;
  std::string why = toString(root.getError());
  auto [what, where] = StringRef(why).split("(root).");
  return refuse(what + where);
}

llvm::Expected<Tuning> Tuning::read(StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return llvm::createStringError(
        path + ": cannot read: " + file.getError().message());
  llvm::Expected<Tuning> tuning = parse((*file)->getBuffer(), path);
  if (tuning)
    tuning->path = path;
  return tuning;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

/// On one line.
static std::string spell(const Tuning::Schedule &schedule) {
  std::string text = llvm::formatv(
      R"({{"tile": [{0}], "warps": [{1}], "stages": {2}, )"
      R"("tma": {3}, "cluster": {4})",
      llvm::iterator_range(schedule.tile), llvm::iterator_range(schedule.warps),
      schedule.stages, schedule.tma, schedule.cluster);
  if (schedule.split != 1)
    text += R"(, "split": )" + std::to_string(schedule.split);
  return text + (schedule.pingpong ? R"(, "pingpong": true})" : "}");
}

static void write(json::OStream &out, const Tuning::Entry &entry) {
  auto writeRaw = [&](StringRef name, const std::string &value) {
    out.attributeBegin(name);
    out.rawValue(value);
    out.attributeEnd();
  };
  auto writeText = [&](StringRef name, StringRef text) {
    if (!text.empty())
      out.attribute(name,
                    json::isUTF8(text) ? text.str() : json::fixUTF8(text));
  };
  auto writeTime = [&](StringRef name, double time) {
    if (time > 0)
      writeRaw(name, llvm::formatv("{0:F2}", time));
  };
  writeText("kernel", entry.kernel);
  writeRaw("schedule", spell(entry.schedule));
  writeText("device", entry.device);
  writeTime("us", entry.microseconds);
  writeTime("untuned_us", entry.untunedMicroseconds);
}

std::string Tuning::print() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  json::OStream out(stream, /*IndentSize=*/2);
  out.object([&] {
    out.attribute("raddle_tuning", kVersion);
    out.attributeObject("chips", [&] {
      for (const auto &chip : chips)
        out.attributeObject(chip.first, [&] {
          for (const auto &kernel : chip.second)
            out.attributeObject(kernel.first,
                                [&] { write(out, kernel.second); });
        });
    });
  });
  return text + "\n";
}

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

const Tuning::Entry *Tuning::find(StringRef chip,
                                  const std::string &fingerprint) const {
  auto kernels = chips.find(chip.str());
  if (kernels == chips.end())
    return nullptr;
  auto entry = kernels->second.find(fingerprint);
  return entry == kernels->second.end() ? nullptr : &entry->second;
}

void Tuning::merge(const Tuning &newer) {
  for (const auto &[chip, kernels] : newer.chips)
    for (const auto &[fingerprint, entry] : kernels)
      chips[chip][fingerprint] = entry;
}
