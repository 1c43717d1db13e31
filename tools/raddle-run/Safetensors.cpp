// A .safetensors file has the length of a JSON header in eight bytes, that
// header, and then the data.

#include "Archives.h"

#include "raddle/Artifact/Error.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

#include <map>

using namespace raddle;
namespace json = llvm::json;

namespace {

struct DataType {
  llvm::StringLiteral name;
  char kind;
  unsigned width;
  ElementType narrow = ElementType::F16;
};

} // namespace

static constexpr DataType kTypes[] = {
    {"BOOL", 'b', 1},
    {"I8", 'i', 1},
    {"I16", 'i', 2},
    {"I32", 'i', 4},
    {"I64", 'i', 8},
    {"U8", 'u', 1},
    {"U16", 'u', 2},
    {"U32", 'u', 4},
    {"U64", 'u', 8},
    {"F8_E4M3", 'f', 1, ElementType::F8E4M3FN},
    {"F8_E5M2", 'f', 1, ElementType::F8E5M2},
    {"F16", 'f', 2},
    {"BF16", 'f', 2, ElementType::BF16},
    {"F32", 'f', 4},
    {"F64", 'f', 8}};

static StoredArray readDescribed(const json::Value &description,
                                 std::string_view data) {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<uint64_t> offsets;
  json::Path::Root root;
  json::ObjectMapper fields(description, root);
  if (!fields || !fields.map("dtype", name) || !fields.map("shape", shape) ||
      !fields.map("data_offsets", offsets))
    throw Error("its description is malformed: ", toString(root.getError()));
  const DataType *type = llvm::find_if(
      kTypes, [&](const DataType &each) { return each.name == name; });
  if (type == std::end(kTypes))
    throw Error("the element type '", name, "' is not supported");
  uint64_t bytes = llvm::SaturatingMultiply<uint64_t>(
      byteSize(ElementType::I8, shape), type->width);
  if (offsets.size() != 2 || offsets[0] > offsets[1] ||
      offsets[1] - offsets[0] != bytes)
    throw Error("its offsets do not span the ", bytes, " bytes of its shape");
  if (offsets[1] > data.size())
    throw Error("the file is cut off before its end");
  return {.kind = type->kind,
          .width = type->width,
          .narrow = type->narrow,
          .shape = shape,
          .data = data.substr(offsets[0], bytes)};
}

/// The parser recurses, and a header needs three levels.
static bool isShallow(llvm::StringRef text) {
  constexpr int kMostLevels = 64;
  bool isQuoted = false;
  int level = 0;
  for (size_t at = 0; at < text.size() && level <= kMostLevels; ++at) {
    isQuoted ^= text[at] == '"';
    if (isQuoted)
      at += text[at] == '\\';
    else
      level += llvm::StringRef("[{").count(text[at]) -
               llvm::StringRef("]}").count(text[at]);
  }
  return level <= kMostLevels;
}

std::vector<ArchiveEntry> raddle::listSafetensors(std::string_view bytes) {
  if (bytes.size() < 8 ||
      llvm::support::endian::read64le(bytes.data()) > bytes.size() - 8)
    throw Error(
        "not a .safetensors file, or one that is cut off inside its header");
  std::string_view text =
      bytes.substr(8, llvm::support::endian::read64le(bytes.data()));
  std::string_view data = bytes.substr(8 + text.size());
  llvm::Expected<json::Value> header =
      isShallow(text) ? json::parse(text) : json::Value(nullptr);
  if (!header)
    throw Error("the .safetensors header is malformed: ",
                toString(header.takeError()));
  if (!header->getAsObject())
    throw Error("the .safetensors header is malformed");
  std::vector<ArchiveEntry> entries;
  for (auto &[name, description] : *header->getAsObject())
    if (name != "__metadata__")
      entries.push_back({name.str(), [description, data](std::string &) {
                           return readDescribed(description, data);
                         }});
  std::ranges::sort(entries, {}, &ArchiveEntry::name);
  return entries;
}

void raddle::writeSafetensors(std::span<const NamedTensor> tensors,
                              OutputFile &file) {
  // The widest go first, so that each is aligned.
  std::multimap<unsigned, NamedTensor, std::greater<>> ordered;
  for (const NamedTensor &named : tensors)
    ordered.emplace(byteWidth(named.tensor->type), named);
  json::Object header;
  uint64_t offset = 0;
  for (const auto &[name, tensor] : llvm::make_second_range(ordered)) {
    const DataType *type = llvm::find_if(kTypes, [&](const DataType &each) {
      return each.kind == kindOf(tensor->type) &&
             each.width == byteWidth(tensor->type) &&
             (each.kind != 'f' || each.width == 4 ||
              each.narrow == tensor->type);
    });
    uint64_t start = std::exchange(offset, offset + tensor->data.size());
    header[name] = json::Object{{"dtype", type->name},
                                {"shape", tensor->shape},
                                {"data_offsets", json::Array{start, offset}}};
  }
  std::string text(8, '\0');
  llvm::raw_string_ostream(text) << json::Value(std::move(header));
  text.append(-text.size() % 8, ' ');
  llvm::support::endian::write64le(text.data(), text.size() - 8);
  file.write(text);
  for (const NamedTensor &named : llvm::make_second_range(ordered))
    file.write(named.tensor->data);
}
