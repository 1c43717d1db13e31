#include "raddle/Runtime/Npy.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace raddle {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

bool hasNumpyType(ElementType type) {
  return !isFloat(type) || type == ElementType::F16 || type == ElementType::F32;
}

/// Parses the Python dictionary that describes an array.
class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest(text) {}

  StoredArray parse() {
    StoredArray header;
    bool hasOrder = false, hasShape = false;
    expect(consume("{"));
    parseList("}", [&] {
      std::string_view key = parseString();
      expect(consume(":"));
      if (key == "descr") {
        parseType(header);
      } else if (key == "fortran_order") {
        header.isFortranOrder = consume("True");
        hasOrder = header.isFortranOrder || consume("False");
      } else {
        expect(key == "shape" && !std::exchange(hasShape, true) &&
               consume("("));
        parseList(")", [&] { header.shape.push_back(parseSize()); });
      }
    });
    expect(header.kind && hasOrder && hasShape);
    return header;
  }

private:
  static void expect(bool condition) {
    if (!condition)
      throw Error("the .npy header is malformed");
  }

  void skipSpaces() {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size()));
  }

  bool consume(std::string_view token) {
    skipSpaces();
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  template <typename ParseItem>
  void parseList(std::string_view closer, ParseItem parseItem) {
    while (!consume(closer)) {
      parseItem();
      if (!consume(","))
        return expect(consume(closer));
    }
  }

  std::string_view parseString() {
    char quote = consume("'") ? '\'' : '"';
    expect(quote == '\'' || consume("\""));
    size_t end = rest.find(quote);
    expect(end != std::string_view::npos);
    return std::exchange(rest, rest.substr(end + 1)).substr(0, end);
  }

  int64_t parseSize() {
    skipSpaces();
    int64_t size = -1;
    const char *end = std::from_chars(rest.begin(), rest.end(), size).ptr;
    expect(size >= 0);
    rest = {end, rest.end()};
    consume("L"); // Python 2 marked its long integers.
    return size;
  }

  void parseType(StoredArray &header) {
    if (consume("["))
      throw Error("structured arrays are not supported");
    std::string_view name = parseString();
    constexpr std::string_view known[] = {"b1", "i1", "i2", "i4", "i8",
                                          "u1", "u2", "u4", "u8", "f1",
                                          "f2", "f4", "f8", "V1", "V2"};
    if (name.find_first_of("<>|=") != 0 ||
        !std::ranges::count(known, name.substr(1)))
      throw Error("the element type '", name,
                  "' is not supported; save floats, integers or booleans");
    header.isBigEndian = name[0] == '>';
    header.kind = name[1];
    header.width = name[2] - '0';
    // NumPy saves the types of ml_dtypes without their names.
    if (header.kind == 'V')
      header.narrow =
          header.width == 1 ? ElementType::F8E4M3FN : ElementType::BF16;
    else if (name.substr(1) == "f1")
      header.narrow = ElementType::F8E5M2;
  }

  std::string_view rest;
};

/// Reads the header and leaves the data in `rest`.
StoredArray takeHeader(std::string_view &rest) {
  auto take = [&](size_t count) {
    if (count > rest.size())
      throw Error("the .npy file is cut off: it ends inside its header");
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  if (!magic.starts_with(rest.substr(0, magic.size())))
    throw Error("not a .npy file");
  int version = static_cast<uint8_t>(take(magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3)
    throw Error("version ", version, " of the .npy format is not supported");
  std::string_view lengthBytes = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::ranges::copy(lengthBytes, reinterpret_cast<char *>(&length));
  return HeaderParser(take(length)).parse();
}

} // namespace

StoredArray parseNpy(std::string_view bytes) {
  StoredArray array = takeHeader(bytes);
  int64_t count = byteSize(ElementType::I8, array.shape);
  if (std::cmp_less(bytes.size() / array.width, count))
    throw Error("the .npy file is cut off: it has ", bytes.size() / array.width,
                " of ", count, " elements");
  if (bytes.size() != static_cast<size_t>(count) * array.width)
    throw Error("the .npy file has more data than its shape holds");
  array.data = bytes;
  return array;
}

HostTensor readNpy(const InputFile &file, ElementType type) {
  try {
    return parseNpy(file.text()).convert(type);
  } catch (const Error &error) {
    throw Error(file.name, ": ", error.what());
  }
}

void encodeNpy(const HostTensor &tensor, const NpyWriter &write) {
  if (!hasNumpyType(tensor.type)) {
    HostTensor wide = HostTensor::zeros(ElementType::F32, tensor.shape);
    for (int64_t i = 0, end = tensor.numElements(); i < end; ++i)
      wide.setFloat(i, tensor.getFloat(i));
    return encodeNpy(wide, write);
  }
  unsigned width = byteWidth(tensor.type);
  std::string header =
      concat("{'descr': '", width == 1 ? "|" : "<", kindOf(tensor.type), width,
             "', 'fortran_order': False, 'shape': (");
  for (int64_t size : tensor.shape)
    header += concat(size, ",");
  header += ")}";
  // The data starts on a multiple of 64 bytes.
  constexpr size_t prefixBytes = magic.size() + 4;
  header.append(-(prefixBytes + header.size() + 1) % 64, ' ') += '\n';
  write(concat(magic, '\1', '\0', static_cast<char>(header.size()),
               static_cast<char>(header.size() >> 8), header),
        tensor.data);
}

void writeNpy(const HostTensor &tensor, OutputFile &file) {
  encodeNpy(tensor,
            [&](std::string_view header, std::span<const std::byte> data) {
              file.write(header);
              file.write(data);
            });
}

} // namespace raddle
