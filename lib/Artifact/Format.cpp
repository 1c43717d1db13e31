#include "raddle/Artifact/Format.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Artifact/Verify.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>
#include <utility>

static_assert(std::endian::native == std::endian::little);

namespace raddle::artifact {
namespace {

using Bytes = std::span<const std::byte>;

//===----------------------------------------------------------------------===//
// The schema
//===----------------------------------------------------------------------===//

/// The fields of a record. A field's tag is its position, from 1, so only
/// append. A field that has its default is not stored, so never change one.
template <typename Record>
constexpr auto fields = nullptr;

template <>
constexpr auto fields<Expr> = std::tuple(&Expr::op, &Expr::lhs, &Expr::rhs);
template <>
constexpr auto fields<Tensor> =
    std::tuple(&Tensor::type, &Tensor::shape, &Tensor::alignment,
               &Tensor::strides, &Tensor::inPlace, &Tensor::initialValue,
               &Tensor::takesUnsigned, &Tensor::name);
template <>
constexpr auto fields<Check> =
    std::tuple(&Check::condition, &Check::message, &Check::values);
template <>
constexpr auto fields<Buffer> = std::tuple(&Buffer::kind, &Buffer::index);
template <>
constexpr auto fields<TensorMap> =
    std::tuple(&TensorMap::buffer, &TensorMap::type, &TensorMap::offset,
               &TensorMap::sizes, &TensorMap::strides, &TensorMap::box,
               &TensorMap::swizzleBytes, &TensorMap::roundsToTf32);
template <>
constexpr auto fields<KernelArgument> =
    std::tuple(&KernelArgument::kind, &KernelArgument::index);
template <>
constexpr auto fields<Launch> =
    std::tuple(&Launch::kernel, &Launch::guard, &Launch::grid,
               &Launch::arguments, &Launch::clusterSize,
               &Launch::residentBlocks, &Launch::isDependent);
template <>
constexpr auto fields<Function> =
    std::tuple(&Function::name, &Function::exprs, &Function::arguments,
               &Function::results, &Function::checks, &Function::buffers,
               &Function::launches, &Function::workspaceBytes,
               &Function::counterBytes, &Function::tensorMaps);
template <>
constexpr auto fields<Kernel> =
    std::tuple(&Kernel::name, &Kernel::ptx, &Kernel::cubin, &Kernel::threads,
               &Kernel::sharedBytes);
template <>
constexpr auto fields<Weight> = std::tuple(&Weight::name, &Weight::data);
template <>
constexpr auto fields<Variant> =
    std::tuple(&Variant::target, &Variant::kernels, &Variant::functions,
               &Variant::statusMessages);
template <>
constexpr auto fields<Program> =
    std::tuple(&Program::target, &Program::kernels, &Program::weights,
               &Program::functions, &Program::statusMessages, &Program::source,
               &Program::variants);

template <typename T>
concept Record = !std::is_null_pointer_v<decltype(fields<T>)>;

template <typename T>
concept Enum = std::is_enum_v<T>;

constexpr auto lastValue(ElementType) { return ElementType::F32; }
constexpr auto lastValue(Expr::Op) { return Expr::Op::ArgumentStride; }
constexpr auto lastValue(Buffer::Kind) { return Buffer::Kind::Status; }
constexpr auto lastValue(KernelArgument::Kind) {
  return KernelArgument::Kind::TensorMap;
}

/// Calls `visit(tag, member)` for each field of `R`, in order.
template <Record R, typename Visitor>
void forEachField(Visitor visit) {
  uint64_t tag = 0;
  std::apply([&](auto... members) { (visit(++tag, members), ...); }, fields<R>);
}

//===----------------------------------------------------------------------===//
// The container
//===----------------------------------------------------------------------===//

/// As in PNG, these bytes show a transfer in text mode at once.
constexpr std::string_view magic = "\x89RDL\r\n\x1a\n";
constexpr uint32_t currentVersion = 1;
constexpr size_t weightAlignment = 64;

struct Header {
  char magic[8];
  uint32_t version;
  /// The CRC-32 of all that follows it.
  uint32_t checksum;
  uint64_t fileBytes;
  uint64_t programBytes;
};
constexpr size_t checksumEnd = offsetof(Header, fileBytes);

size_t paddingAfter(size_t offset) { return -offset % weightAlignment; }

/// Extends zlib's CRC-32, eight bytes a step, because weights are large.
uint32_t extendCrc(uint32_t crc, Bytes bytes) {
  static constexpr auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables = {};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (auto &table : tables) {
        for (int bit = 0; bit < 8; ++bit)
          value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
        table[byte] = value;
      }
    }
    return tables;
  }();
  crc = ~crc;
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    uint64_t word;
    std::memcpy(&word, bytes.data(), 8);
    word ^= std::exchange(crc, 0);
    for (int i = 0; i < 8; ++i)
      crc ^= tables[7 - i][word >> 8 * i & 0xff];
  }
  for (std::byte byte : bytes)
    crc = crc >> 8 ^ tables[0][(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

struct Encoder {
  void put(uint64_t value) {
    for (; value >= 0x80; value >>= 7)
      text += static_cast<char>(value | 0x80);
    text += static_cast<char>(value);
  }
  void put(uint32_t value) { put(uint64_t{value}); }
  void put(bool value) { put(static_cast<uint64_t>(value)); }
  void put(int64_t value) {
    put(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
  }
  void put(std::optional<uint32_t> value) { put(value ? *value + 1 : 0); }
  void put(Enum auto value) { put(static_cast<uint64_t>(value)); }
  void put(const std::string &value) {
    put(uint64_t{value.size()});
    text += value;
  }
  void put(Bytes weight) {
    put(uint64_t{weight.size()});
    if (!weight.empty())
      weights.push_back(weight);
  }
  template <typename T>
  void put(const std::vector<T> &values) {
    put(uint64_t{values.size()});
    for (const T &value : values)
      put(value);
  }
  template <typename T, size_t N>
  void put(const std::array<T, N> &values) {
    for (const T &value : values)
      put(value);
  }
  template <Record R>
  void put(const R &record) {
    static const R defaults;
    forEachField<R>([&](uint64_t tag, auto member) {
      Encoder unset;
      unset.put(defaults.*member);
      size_t fieldStart = text.size();
      put(tag);
      size_t valueStart = text.size();
      put(record.*member);
      if (std::string_view(text).substr(valueStart) == unset.text)
        text.resize(fieldStart);
    });
    put(uint64_t{0});
  }

  std::string text;
  std::vector<Bytes> weights;
};

template <typename... Parts>
Error corrupt(const Parts &...parts) {
  return Error("the artifact is corrupt: ", parts...);
}

template <typename... Parts>
Error newer(const Parts &...parts) {
  return Error("the artifact needs a newer Raddle: ", parts...);
}

class Decoder {
public:
  Decoder(Bytes file, size_t programBytes)
      : file(file), rest(file.subspan(sizeof(Header), programBytes)),
        weightsEnd(sizeof(Header) + programBytes) {}

  Program getProgram() {
    auto program = next<Program>();
    if (!rest.empty() || weightsEnd != file.size())
      throw corrupt("it holds bytes that belong to nothing");
    return program;
  }

private:
  Bytes take(uint64_t count) {
    if (count > rest.size())
      throw corrupt("a value runs past the end of the program");
    return std::exchange(rest, rest.subspan(count)).first(count);
  }
  template <typename T = uint64_t>
  T next() {
    T value = {};
    get(value);
    return value;
  }

  void get(uint64_t &value) {
    value = 0;
    for (int shift = 0;; shift += 7) {
      auto byte = static_cast<uint64_t>(take(1)[0]);
      if (shift == 63 && byte > 1)
        throw corrupt("a number has more than 64 bits");
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80)
        return;
    }
  }
  void get(uint32_t &value) {
    uint64_t wide = next();
    if (wide > UINT32_MAX)
      throw corrupt(wide, " does not fit a 32-bit field");
    value = wide;
  }
  void get(bool &value) {
    uint64_t number = next();
    if (number > 1)
      throw corrupt(number, " is neither false nor true");
    value = number == 1;
  }
  void get(int64_t &value) {
    uint64_t folded = next();
    value = static_cast<int64_t>(folded >> 1 ^ -(folded & 1));
  }
  void get(std::optional<uint32_t> &value) {
    if (auto number = next<uint32_t>())
      value = number - 1;
  }
  template <Enum E>
  void get(E &value) {
    uint64_t number = next();
    if (number > static_cast<uint64_t>(lastValue(value)))
      throw newer("it uses an unknown type or operation, number ", number);
    value = static_cast<E>(number);
  }
  void get(std::string &value) {
    Bytes bytes = take(next());
    value.assign(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  }
  void get(Bytes &weight) {
    uint64_t size = next();
    size_t start = weightsEnd + paddingAfter(weightsEnd);
    if (start > file.size() || size > file.size() - start)
      throw corrupt("a weight runs past the end of the file");
    weight = file.subspan(start, size);
    weightsEnd = start + size;
  }
  template <typename T>
  void get(std::vector<T> &values) {
    for (uint64_t count = next(); count; --count)
      get(values.emplace_back());
  }
  template <typename T, size_t N>
  void get(std::array<T, N> &values) {
    for (T &value : values)
      get(value);
  }
  template <Record R>
  void get(R &record) {
    uint64_t found = next();
    forEachField<R>([&](uint64_t tag, auto member) {
      if (tag == found) {
        get(record.*member);
        found = next();
      }
    });
    // To skip a field, such as strides, would be to compute something else.
    if (found > std::tuple_size_v<decltype(fields<R>)>)
      throw newer("it uses an unknown field, number ", found);
    if (found)
      throw corrupt("field ", found, " is out of order");
  }

  Bytes file;
  Bytes rest;
  size_t weightsEnd;
};

Header readHeader(const InputFile &file) {
  if (!isArtifact(file))
    throw Error("not a Raddle artifact");
  size_t size = file.bytes.size();
  if (size < sizeof(Header))
    throw Error("the artifact is cut off: it ends inside its header");
  Header header;
  std::memcpy(&header, file.bytes.data(), sizeof(Header));
  if (header.version > currentVersion)
    throw newer("it has format version ", header.version,
                ", and this one reads up to ", currentVersion);
  if (size < header.fileBytes)
    throw Error("the artifact is cut off: it has ", size, " of ",
                header.fileBytes, " bytes");
  if (size > header.fileBytes)
    throw corrupt("it has ", size, " bytes instead of ", header.fileBytes);
  if (extendCrc(0, file.bytes.subspan(checksumEnd)) != header.checksum)
    throw corrupt("its checksum does not match");
  if (header.version == 0 || header.programBytes > size - sizeof(Header))
    throw corrupt("its header is invalid");
  return header;
}

} // namespace

bool isArtifact(const InputFile &file) {
  std::string_view start = file.text().substr(0, magic.size());
  return !start.empty() && magic.starts_with(start);
}

Program read(const InputFile &file) {
  try {
    Header header = readHeader(file);
    Program program = Decoder(file.bytes, header.programBytes).getProgram();
    for (Weight &weight : program.weights)
      weight.owner = file.owner;
    verify(program);
    return program;
  } catch (const Error &error) {
    throw Error(file.name, ": ", error.what());
  }
}

void ownCopy(Weight &weight) {
  auto copy = std::make_shared<std::vector<std::byte>>(weight.data.begin(),
                                                       weight.data.end());
  weight.data = *copy;
  weight.owner = std::move(copy);
}

Program withoutGraph(Program program) {
  program.source.clear();
  for (Weight &weight : program.weights)
    weight.name.clear();
  return program;
}

template <typename Sink>
static void encode(const Program &program, Sink put) {
  verify(program);
  Encoder encoder;
  encoder.put(program);

  Header header = {.version = currentVersion,
                   .fileBytes = sizeof(Header) + encoder.text.size(),
                   .programBytes = encoder.text.size()};
  std::ranges::copy(magic, header.magic);
  Bytes headerBytes = std::as_bytes(std::span(&header, 1));
  std::vector<Bytes> checked = {headerBytes.subspan(checksumEnd),
                                std::as_bytes(std::span(encoder.text))};
  for (Bytes weight : encoder.weights) {
    static constexpr std::byte zeros[weightAlignment] = {};
    Bytes padding(zeros, paddingAfter(header.fileBytes));
    checked.insert(checked.end(), {padding, weight});
    header.fileBytes += padding.size() + weight.size();
  }
  for (Bytes piece : checked)
    header.checksum = extendCrc(header.checksum, piece);

  put(headerBytes.first(checksumEnd));
  std::ranges::for_each(checked, put);
}

void write(const Program &program, OutputFile &file) {
  encode(program, [&](Bytes piece) { file.write(piece); });
}

std::string toBytes(const Program &program) {
  std::string all;
  encode(program, [&](Bytes piece) {
    all.append(reinterpret_cast<const char *>(piece.data()), piece.size());
  });
  return all;
}

} // namespace raddle::artifact
