#include "raddle/Runtime/Npy.h"

#include "raddle/Artifact/Error.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

namespace raddle {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's letter for the family of `type`.
char kindOf(ElementType type) {
  return isFloat(type) ? 'f' : type == ElementType::I1 ? 'b' : 'i';
}

bool hasNumpyType(ElementType type) {
  return !isFloat(type) || type == ElementType::F16 || type == ElementType::F32;
}

struct Header {
  char kind = 0;
  unsigned width = 0;
  bool isBigEndian = false;
  bool isFortranOrder = false;
  std::vector<int64_t> shape;

  std::string spellType() const {
    if (kind == 'b')
      return "bool";
    return concat(kind == 'f'   ? "float"
                  : kind == 'u' ? "uint"
                                : "int",
                  8 * width);
  }
};

/// Parses the Python dictionary that describes an array.
class HeaderParser {
public:
  explicit HeaderParser(std::string_view text) : rest(text) {}

  Header parse() {
    Header header;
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

  void parseType(Header &header) {
    if (consume("["))
      throw Error("structured arrays are not supported");
    std::string_view name = parseString();
    constexpr std::string_view known[] = {"b1", "i1", "i2", "i4", "i8", "u1",
                                          "u2", "u4", "u8", "f2", "f4", "f8"};
    if (name.find_first_of("<>|=") != 0 ||
        !std::ranges::count(known, name.substr(1)))
      throw Error("the element type '", name,
                  "' is not supported; save floats, integers or booleans");
    header.isBigEndian = name[0] == '>';
    header.kind = name[1];
    header.width = name[2] - '0';
  }

  std::string_view rest;
};

/// Reads the header and leaves the data in `rest`.
Header takeHeader(std::string_view &rest) {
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

/// Stores the elements of a file in a tensor of another type or byte order.
class Converter {
public:
  Converter(const Header &header, HostTensor &tensor)
      : header(header), tensor(tensor) {}

  void store(int64_t index, const char *source) {
    uint64_t bits = 0;
    std::memcpy(&bits, source, header.width);
    if (header.isBigEndian)
      bits = __builtin_bswap64(bits) >> (64 - 8 * header.width);
    if (header.kind == 'f')
      tensor.setFloat(index, toFloat(bits));
    else
      tensor.setInteger(index, toInteger(bits));
  }

private:
  double toFloat(uint64_t bits) {
    if (header.width == 8)
      return std::bit_cast<double>(bits);
    if (header.width == 4)
      return std::bit_cast<float>(static_cast<uint32_t>(bits));
    half.setInteger(0, static_cast<int64_t>(bits));
    return half.getFloat(0);
  }

  int64_t toInteger(uint64_t bits) const {
    if (header.kind == 'b')
      return bits != 0;
    auto signExtend = [](uint64_t value, unsigned bytes) {
      return static_cast<int64_t>(value << (64 - 8 * bytes)) >>
             (64 - 8 * bytes);
    };
    unsigned width = byteWidth(tensor.type);
    bool isSigned = header.kind == 'i';
    int64_t value = signExtend(bits, isSigned ? header.width : 8);
    // Integer types are signless: an unsigned array may use all of their bits.
    if (isSigned ? signExtend(value, width) != value
                 : std::bit_width(bits) > 8 * width)
      throw Error("the array holds ", isSigned ? concat(value) : concat(bits),
                  ", which does not fit ", spell(tensor.type));
    return value;
  }

  const Header &header;
  HostTensor &tensor;
  HostTensor half = HostTensor::zeros(ElementType::F16, {});
};

HostTensor parseNpy(std::string_view data, ElementType type) {
  Header header = takeHeader(data);
  if ((header.kind == 'u' ? 'i' : header.kind) != kindOf(type))
    throw Error("expected elements of type ", spell(type),
                ", but the array holds ", header.spellType());
  int64_t count = byteSize(ElementType::I8, header.shape);
  if (std::cmp_less(data.size() / header.width, count))
    throw Error("the .npy file is cut off: it has ", data.size() / header.width,
                " of ", count, " elements");
  if (data.size() != static_cast<size_t>(count) * header.width)
    throw Error("the .npy file has more data than its shape holds");

  HostTensor tensor = HostTensor::zeros(type, header.shape);
  if (count == 0)
    return tensor;
  if (hasNumpyType(type) && type != ElementType::I1 && !header.isBigEndian &&
      !header.isFortranOrder && header.width == byteWidth(type)) {
    std::memcpy(tensor.data.data(), data.data(), data.size());
    return tensor;
  }
  Converter converter(header, tensor);
  for (int64_t stored = 0; stored < count; ++stored) {
    int64_t index = stored;
    if (header.isFortranOrder) {
      int64_t remaining = std::exchange(index, 0);
      for (int64_t size : header.shape) {
        index = index * size + remaining % size;
        remaining /= size;
      }
    }
    converter.store(index, &data[stored * header.width]);
  }
  return tensor;
}

} // namespace

HostTensor readNpy(const InputFile &file, ElementType type) {
  try {
    return parseNpy(file.text(), type);
  } catch (const Error &error) {
    throw Error(file.name, ": ", error.what());
  }
}

void writeNpy(const HostTensor &tensor, OutputFile &file) {
  if (!hasNumpyType(tensor.type)) {
    HostTensor wide = HostTensor::zeros(ElementType::F32, tensor.shape);
    for (int64_t i = 0, end = tensor.numElements(); i < end; ++i)
      wide.setFloat(i, tensor.getFloat(i));
    return writeNpy(wide, file);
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
  file.write(concat(magic, '\1', '\0', static_cast<char>(header.size()),
                    static_cast<char>(header.size() >> 8), header));
  file.write(tensor.data);
}

} // namespace raddle
