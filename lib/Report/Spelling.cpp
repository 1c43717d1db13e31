#include "Spelling.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Unicode.h"

using namespace raddle;
using llvm::ArrayRef;
using llvm::formatv;
using llvm::StringRef;

static std::string escape(StringRef bytes, bool forJson) {
  std::string text;
  while (!bytes.empty()) {
    const llvm::UTF8 *next = bytes.bytes_begin();
    llvm::UTF32 point = 0;
    if (llvm::convertUTF8Sequence(&next, bytes.bytes_end(), &point,
                                  llvm::strictConversion) !=
        llvm::conversionOK) {
      text += formatv("{0}x{1:x-2}", forJson ? R"(\\)" : R"(\)",
                      unsigned{*bytes.bytes_begin()});
      bytes = bytes.drop_front();
      continue;
    }
    StringRef character = bytes.take_front(next - bytes.bytes_begin());
    bytes = bytes.drop_front(character.size());
    if (llvm::sys::unicode::isPrintable(static_cast<int>(point))) {
      if (forJson && (point == '"' || point == '\\'))
        text += '\\';
      text += character;
      continue;
    }
    llvm::SmallVector<llvm::UTF16> units;
    llvm::convertUTF8ToUTF16String(character, units);
    for (unsigned unit : units)
      text += formatv("\\u{0:x-4}", unit);
  }
  return text;
}

std::string report::printable(StringRef bytes) {
  return escape(bytes, /*forJson=*/false);
}

std::string report::htmlText(StringRef bytes) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::printHTMLEscaped(printable(bytes), stream);
  return text;
}

std::string report::jsonString(StringRef bytes) {
  return '"' + escape(bytes, /*forJson=*/true) + '"';
}

/// Three digits, in the first of `units` that leaves the number below 1000.
static std::string spellIn(double number, ArrayRef<StringRef> units) {
  for (; number >= 999.5 && units.size() > 1; units = units.drop_front())
    number /= 1000;
  int decimals = (number < 99.95) + (number < 9.995);
  std::string text;
  llvm::raw_string_ostream(text)
      << llvm::format("%.*f", decimals, number) << units.front();
  return text;
}

std::string report::spellCount(double count) {
  if (count < 1000 && count == std::floor(count))
    return std::to_string(static_cast<int>(count));
  return spellIn(count, {"", " k", " M", " G", " T", " P", " E"});
}

std::string report::spellSeconds(double seconds) {
  return seconds == 0 ? "0"
                      : spellIn(seconds * 1e9, {" ns", " us", " ms", " s"});
}

std::string report::spellShare(double part, double whole) {
  return formatv("{0:F1}%", whole > 0 ? 100 * part / whole : 0.0);
}

std::string report::spellNumbers(ArrayRef<size_t> numbers) {
  std::vector<std::string> runs;
  while (!numbers.empty()) {
    size_t length = 1;
    while (length < numbers.size() && numbers[length] == numbers[0] + length)
      ++length;
    runs.push_back(std::to_string(numbers[0]));
    if (length > 1)
      runs.back() += "-" + std::to_string(numbers[length - 1]);
    numbers = numbers.drop_front(length);
  }
  return llvm::join(runs, ", ");
}

std::string report::spellPlace(const Place &place) {
  std::string text = place.file;
  if (place.line)
    text += ":" + std::to_string(place.line);
  return text + (text.empty() || place.name.empty() ? "" : " ") + place.name;
}
