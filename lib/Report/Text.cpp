#include "Spelling.h"
#include "Tables.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/raw_ostream.h"

using namespace raddle::report;

static void printAligned(llvm::raw_ostream &out, Table table) {
  out << "\n" << table.title << (table.rows.empty() ? ": none\n" : "\n");
  if (table.rows.empty())
    return;
  Row &titles = *table.rows.emplace(table.rows.begin());
  for (const Column &column : table.columns)
    titles.push_back(column.title);

  // A rare long cell pushes its own row aside, and not all rows.
  constexpr size_t kWidest = 60;
  std::vector<size_t> widths(table.columns.size());
  for (const Row &row : table.rows)
    for (auto [width, cell] : llvm::zip_equal(widths, row))
      if (cell.size() <= kWidest)
        width = std::max(width, cell.size());
  for (const Row &row : table.rows) {
    std::string line;
    llvm::raw_string_ostream stream(line);
    for (auto [column, width, cell] :
         llvm::zip_equal(table.columns, widths, row))
      stream << "  "
             << (column.isNumber ? llvm::right_justify(cell, width)
                                 : llvm::left_justify(cell, width));
    out << printable(llvm::StringRef(line).rtrim(' ')) << "\n";
  }
}

std::string raddle::report::toText(const Report &report) {
  std::string text;
  llvm::raw_string_ostream out(text);
  out << printable(titleOf(report)) << "\n";
  for (const std::string &sentence : summarize(report))
    out << "  " << sentence << "\n";
  for (Table &table : tabulate(report))
    printAligned(out, std::move(table));
  return text;
}
