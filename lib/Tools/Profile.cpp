#include "raddle/Tools/Profile.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/File.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <cstdlib>

using namespace raddle;
using llvm::StringMap;
using llvm::StringRef;
namespace fs = llvm::sys::fs;
namespace json = llvm::json;

namespace {

constexpr const char *variable = "RADDLE_SIM_PROFILE";

struct Column {
  StringRef title;
  StringRef counter;
  /// If given, the column shows `counter` divided by this one.
  StringRef ideal;
};

constexpr Column columns[] = {
    {"warp instructions", "warp_instructions"},
    {"tensor FLOPs", "tensor_flops"},
    {"global bytes", "unique_global_bytes"},
    {"sectors", "global_sectors"},
    {"x ideal", "global_sectors", "global_sectors_ideal"},
    {"shared wavefronts", "shared_wavefronts"},
    {"x ideal", "shared_wavefronts", "shared_wavefronts_ideal"}};

using Row = std::vector<std::string>;

Row makeRow(StringRef name, const StringMap<int64_t> &counters) {
  Row row = {name.str()};
  for (const Column &column : columns) {
    int64_t count = counters.lookup(column.counter);
    if (column.ideal.empty())
      row.push_back(llvm::formatv("{0:N}", count));
    else if (int64_t ideal = counters.lookup(column.ideal))
      row.push_back(llvm::formatv("{0:F2}", double(count) / double(ideal)));
    else
      row.emplace_back("-");
  }
  return row;
}

} // namespace

Profile::Profile() {
  if (const char *own = std::getenv(variable); own && *own) {
    path = own;
    if (fs::file_size(path, skippedBytes))
      skippedBytes = 0;
    return;
  }
  llvm::SmallString<128> temporary;
  if (auto error = fs::createTemporaryFile("raddle", "jsonl", temporary))
    throw Error("cannot create a temporary file: ", error.message());
  path = temporary.str();
  remover.setFile(path);
  setenv(variable, path.c_str(), /*overwrite=*/1);
}

void Profile::print(llvm::raw_ostream &out) const {
  std::vector<Row> rows = {{"kernel"}};
  for (const Column &column : columns)
    rows[0].push_back(column.title.str());

  InputFile file = fs::exists(path) ? readFile(path) : InputFile();
  StringMap<int64_t> totals;
  for (StringRef line :
       llvm::split(StringRef(file.text()).substr(skippedBytes), '\n')) {
    if (line.empty())
      continue;
    std::optional<json::Value> value =
        llvm::expectedToOptional(json::parse(line));
    const json::Object *launch = value ? value->getAsObject() : nullptr;
    if (!launch)
      throw Error(path, ": a line of the profile is not a JSON object");
    StringMap<int64_t> counters;
    for (const auto &[key, field] : *launch)
      totals[key] += counters[key] = field.getAsInteger().value_or(0);
    rows.push_back(makeRow(launch->getString("kernel").value_or(""), counters));
  }
  rows.push_back(makeRow("total", totals));

  std::vector<size_t> widths(rows[0].size());
  for (const Row &row : rows)
    for (auto [width, cell] : llvm::zip_equal(widths, row))
      width = std::max(width, cell.size());
  out << "profile (counted by the simulator; these are not times):\n";
  for (const Row &row : rows) {
    for (auto [index, width, cell] : llvm::enumerate(widths, row))
      out << "  "
          << (index ? llvm::right_justify(cell, width)
                    : llvm::left_justify(cell, width));
    out << "\n";
  }
}
