// An .npz file is a zip archive of .npy files. The layout of its records is
// that of PKWARE's APPNOTE, section 4.3.

#include "Archives.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Runtime/Npy.h"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstring>

using namespace raddle;
using std::string_view;

static constexpr string_view kEntry = "PK\3\4", kListing = "PK\1\2",
                             kEnd = "PK\5\6", kWideEnd = "PK\6\6",
                             kWideLocator = "PK\6\7";
/// Stands for a number that the zip64 field holds.
static constexpr uint32_t kWide = UINT32_MAX;

static uint32_t crcOf(string_view bytes, uint32_t before = 0) {
  return bytes.empty()
             ? before
             : crc32_z(before, reinterpret_cast<const Bytef *>(bytes.data()),
                       bytes.size());
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

static void expectIntact(bool condition) {
  if (!condition)
    throw Error("the .npz file is cut off or damaged");
}

static string_view partOf(string_view bytes, uint64_t start, uint64_t count) {
  expectIntact(start <= bytes.size() && count <= bytes.size() - start);
  return bytes.substr(start, count);
}

static uint64_t numberAt(string_view bytes, uint64_t start, size_t width) {
  uint64_t number = 0;
  std::memcpy(&number, partOf(bytes, start, width).data(), width);
  return number;
}

static string_view recordAt(string_view bytes, uint64_t start,
                            string_view signature) {
  expectIntact(partOf(bytes, start, signature.size()) == signature);
  return bytes.substr(start);
}

static void unpack(string_view packed, uint64_t size, std::string &buffer) {
  constexpr uint64_t kBestRatio = 1032;
  expectIntact(size / kBestRatio <= packed.size());
  buffer.resize(size);
  z_stream stream = {
      .next_in = reinterpret_cast<Bytef *>(const_cast<char *>(packed.data())),
      .next_out = reinterpret_cast<Bytef *>(buffer.data())};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    stream.avail_in =
        std::min<uint64_t>(packed.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  expectIntact(status == Z_STREAM_END && stream.total_out == size);
}

/// The array that `listing` describes, whose further fields are `extra`.
static StoredArray readEntry(string_view bytes, string_view listing,
                             string_view extra, std::string &buffer) {
  while (!extra.empty() && numberAt(extra, 0, 2) != 1)
    extra.remove_prefix(partOf(extra, 0, 4 + numberAt(extra, 2, 2)).size());
  uint64_t wideAt = 4;
  auto field = [&](uint64_t start) {
    uint64_t number = numberAt(listing, start, 4);
    return number == kWide
               ? numberAt(extra, std::exchange(wideAt, wideAt + 8), 8)
               : number;
  };
  uint64_t size = field(24);
  uint64_t packedSize = field(20);
  string_view entry = recordAt(bytes, field(42), kEntry);
  string_view data = partOf(
      entry, 30 + numberAt(entry, 26, 2) + numberAt(entry, 28, 2), packedSize);
  uint64_t method = numberAt(listing, 10, 2);
  if (numberAt(listing, 8, 2) % 2 || (method != 0 && method != Z_DEFLATED))
    throw Error(
        "it is encrypted, or compressed in a way that NumPy does not use");
  if (method == Z_DEFLATED) {
    unpack(data, size, buffer);
    data = buffer;
  }
  expectIntact(crcOf(data) == numberAt(listing, 16, 4));
  return parseNpy(data);
}

std::vector<ArchiveEntry> raddle::listNpz(string_view bytes) {
  size_t end = bytes.rfind(kEnd);
  uint64_t count = numberAt(recordAt(bytes, end, kEnd), 10, 2);
  uint64_t next = numberAt(bytes, end + 16, 4);
  if (end >= 20 && bytes.substr(end - 20).starts_with(kWideLocator)) {
    string_view wide = recordAt(bytes, numberAt(bytes, end - 12, 8), kWideEnd);
    count = numberAt(wide, 32, 8);
    next = numberAt(wide, 48, 8);
  }
  std::vector<ArchiveEntry> entries;
  while (entries.size() < count) {
    string_view listing = recordAt(bytes, next, kListing);
    string_view name = partOf(listing, 46, numberAt(listing, 28, 2));
    string_view extra =
        partOf(listing, 46 + name.size(), numberAt(listing, 30, 2));
    next += 46 + name.size() + extra.size() + numberAt(listing, 32, 2);
    name.remove_suffix(name.ends_with(".npy") ? 4 : 0);
    entries.push_back({std::string(name), [=](std::string &buffer) {
                         return readEntry(bytes, listing, extra, buffer);
                       }});
  }
  return entries;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

/// Each number in as many bytes as its type has.
template <typename... Numbers>
static std::string packed(Numbers... numbers) {
  return (
      std::string(reinterpret_cast<const char *>(&numbers), sizeof numbers) +
      ...);
}

// Like NumPy, it always writes zip64, so that no size is special.
void raddle::writeNpz(std::span<const NamedTensor> tensors, OutputFile &file) {
  constexpr uint16_t kVersion = 45, kNone = 0, kZip64 = 1, kFirstDay = 0x21;
  std::string listings;
  uint64_t offset = 0;
  for (const NamedTensor &named : tensors) {
    std::string name = named.name + ".npy";
    encodeNpy(*named.tensor, [&](string_view header,
                                 std::span<const std::byte> data) {
      uint64_t size = header.size() + data.size();
      uint32_t crc =
          crcOf({reinterpret_cast<const char *>(data.data()), data.size()},
                crcOf(header));
      std::string common =
          packed(kVersion, kNone, kNone, kNone, kFirstDay, crc, kWide, kWide,
                 static_cast<uint16_t>(name.size()));
      std::string entry =
          concat(kEntry, common, packed(uint16_t{20}), name,
                 packed(kZip64, uint16_t{16}, size, size), header);
      listings +=
          concat(kListing, packed(kVersion), common,
                 packed(uint16_t{28}, kNone, kNone, kNone, uint32_t{0}, kWide),
                 name, packed(kZip64, uint16_t{24}, size, size, offset));
      file.write(entry);
      file.write(data);
      offset += entry.size() + data.size();
    });
  }
  uint64_t count = tensors.size();
  uint64_t size = listings.size();
  file.write(concat(listings, kWideEnd,
                    packed(uint64_t{44}, kVersion, kVersion, uint64_t{0}, count,
                           count, size, offset),
                    kWideLocator,
                    packed(uint32_t{0}, offset + size, uint32_t{1}), kEnd,
                    packed(uint32_t{0}, kWide, kWide, kWide, kNone)));
}
