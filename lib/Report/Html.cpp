#include "Plots.h"
#include "Spelling.h"
#include "Tables.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <set>

using namespace raddle::report;
using llvm::formatv;

/// The page has no script, and its policy lets it load nothing.
static constexpr const char *kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
:root { color-scheme: light dark }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1500px; margin: 2em auto; padding: 0 2em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 2em 0 .4em }
p { margin: .3em 0 }
.legend span { margin-right: 1.2em; white-space: nowrap }
.scroll { max-height: 80vh; overflow: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 2px 8px; text-align: left; vertical-align: top; border-bottom: 1px solid #8884 }
th { position: sticky; top: 0; background: Canvas }
td:last-child { overflow-wrap: anywhere; min-width: 24em }
tr { scroll-margin-top: 3em }
tr:target { background: #fc04 }
.number { text-align: right; white-space: nowrap }
svg { font-size: 12px; fill: currentColor; max-width: 100% }
.middle { text-anchor: middle } .end { text-anchor: end }
.grid { stroke: #8884; fill: none }
.roof { stroke: CanvasText; stroke-width: 1.5; fill: none }
.edge { stroke: #888; fill: none }
.dot { fill-opacity: .7; stroke: Canvas }
svg a { color: inherit }
svg .matmul, .legend .matmul { color: #0072b2 }
svg .attention, .legend .attention { color: #d55e00 }
svg .reduction, .legend .reduction { color: #009e73 }
svg .pointwise, .legend .pointwise { color: #e69f00 }
svg .block_sparse, .legend .block_sparse { color: #cc79a7 }
svg .scan, .legend .scan { color: #56b4e9 }
</style>
)";

static void printSection(llvm::raw_ostream &out, const Table &table) {
  out << formatv("<h2 id=\"{0}\">{1}</h2>\n", table.id, htmlText(table.title));
  if (table.rows.empty()) {
    out << "<p>None.</p>\n";
    return;
  }
  auto printCell = [&](const char *tag, const Column &column,
                       const std::string &text) {
    out << formatv("<{0}{1}>{2}</{0}>", tag,
                   column.isNumber ? " class=\"number\"" : "", htmlText(text));
  };
  out << "<div class=\"scroll\"><table>\n<tr>";
  for (const Column &column : table.columns)
    printCell("th", column, column.title);
  out << "</tr>\n";
  for (auto [number, row] : llvm::enumerate(table.rows)) {
    out << formatv("<tr id=\"{0}-{1}\">", table.id, number);
    for (auto [column, cell] : llvm::zip_equal(table.columns, row))
      printCell("td", column, cell);
    out << "</tr>\n";
  }
  out << "</table></div>\n";
}

static void printPlots(llvm::raw_ostream &out, const Report &report) {
  out << "<h2>Roofline</h2>\n<p>Each kernel lies on the roof that bounds it, "
         "since nothing is measured. A dot's area is its kernels' share of the "
         "bound.</p>\n<p class=\"legend\">";
  std::set<std::string> families;
  for (const Kernel &kernel : report.kernels)
    if (families.insert(kernel.family).second)
      out << formatv("<span><b class=\"{0}\">&#9679;</b> {0}</span> ",
                     kernel.family);
  out << "</p>\n";
  drawRoofline(out, report);
  out << "<h2>Kernel graph</h2>\n<p>Kernels run from the top down. A line "
         "joins "
         "each to those whose results it takes, and its bar is its bound.</p>\n"
         "<div class=\"scroll\">";
  drawKernelGraph(out, report);
  out << "</div>\n";
}

std::string raddle::report::toHtml(const Report &report) {
  std::string text = kHead;
  llvm::raw_string_ostream out(text);
  out << formatv("<title>{0}</title>\n<h1>{0}</h1>\n",
                 htmlText(titleOf(report)));
  for (const std::string &sentence : summarize(report))
    out << "<p>" << htmlText(sentence) << "</p>\n";
  printPlots(out, report);
  for (const Table &table : tabulate(report))
    printSection(out, table);
  return text + "</html>\n";
}
