#include "TensorFiles.h"

#include "Archives.h"

#include "raddle/Artifact/Error.h"
#include "raddle/Runtime/Npy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <deque>

using namespace raddle;
using llvm::ArrayRef;
using llvm::StringRef;

using Entries = std::vector<ArchiveEntry>;

static bool namesArchive(StringRef path) {
  return path.ends_with_insensitive(".npz") ||
         path.ends_with_insensitive(".safetensors");
}

/// What `step` gives. Its errors start with `place`.
template <typename Step>
static auto within(const std::string &place, Step step) {
  try {
    return step();
  } catch (const Error &error) {
    throw Error(place, ": ", error.what());
  }
}

//===----------------------------------------------------------------------===//
// Which tensor is which argument
//===----------------------------------------------------------------------===//

static std::string listNames(const Entries &entries) {
  constexpr size_t kMostShown = 8;
  std::vector<std::string> names;
  for (const ArchiveEntry &entry : ArrayRef(entries).take_front(kMostShown))
    names.push_back("'" + entry.name + "'");
  if (entries.size() > kMostShown)
    names.emplace_back("...");
  return names.empty() ? "none" : llvm::join(names, ", ");
}

/// The entries with the first of `names`, as far as there are any.
static Entries takeNamed(const Entries &entries, ArrayRef<std::string> names) {
  llvm::StringMap<const ArchiveEntry *> index;
  for (const ArchiveEntry &entry : entries)
    index[entry.name] = &entry;
  Entries named;
  for (const std::string &name :
       names.take_while([&](StringRef each) { return index.contains(each); }))
    named.push_back(*index[name]);
  return named;
}

/// Sorts `entries` if their names differ only in a number at the end.
static bool sortByNumber(Entries &entries) {
  auto stemOf = [](const ArchiveEntry &entry) {
    return StringRef(entry.name).rtrim("0123456789");
  };
  if (!llvm::all_equal(llvm::map_range(entries, stemOf)))
    return false;
  std::ranges::sort(entries, {}, [&](const ArchiveEntry &entry) {
    StringRef digits =
        StringRef(entry.name).substr(stemOf(entry).size()).ltrim('0');
    return std::pair(digits.size(), digits);
  });
  return true;
}

/// The one entry that fits each of `types`.
static Entries matchByType(const Entries &entries,
                           ArrayRef<ArgumentType> types) {
  std::string unused;
  auto arrays = llvm::map_to_vector(entries, [&](const ArchiveEntry &entry) {
    return within("'" + entry.name + "'", [&] { return entry.read(unused); });
  });
  std::vector<bool> isTaken(entries.size());
  Entries matched;
  for (const ArgumentType &type : types.take_front(entries.size())) {
    auto fitting =
        llvm::filter_to_vector(llvm::seq(entries.size()), [&](size_t number) {
          return arrays[number].suits(type.element) &&
                 agree(type.shape, arrays[number].shape);
        });
    if (fitting.size() != 1 || isTaken[fitting.front()])
      throw Error("cannot tell which of its tensors (", listNames(entries),
                  ") is the argument of type ", spell(type.element, type.shape),
                  "; give each as --input=FILE:NAME");
    isTaken[fitting.front()] = true;
    matched.push_back(entries[fitting.front()]);
  }
  return matched;
}

/// The `entries` for the arguments from `first` on.
static Entries arrange(Entries entries, bool areOrdered, Subject &subject,
                       size_t first) {
  if (entries.size() == 1)
    return entries;
  std::vector<std::string> names = subject.getArgumentNames();
  if (Entries named = takeNamed(entries, ArrayRef(names).slice(first));
      !named.empty() &&
      named.size() >= std::min(entries.size(), names.size() - first))
    return named;
  if (entries.size() > names.size() - first)
    throw Error("it has ", counted(entries.size(), "tensor"), " (",
                listNames(entries), "), but @", subject.getName(), " has ",
                counted(names.size() - first, "argument"),
                " left; pick one as --input=FILE:NAME");
  if (!sortByNumber(entries) && !areOrdered)
    entries =
        matchByType(entries, ArrayRef(subject.getArguments()).slice(first));
  for (auto [entry, name] : llvm::zip(entries, ArrayRef(names).slice(first)))
    if (entry.name != name && llvm::is_contained(names, entry.name))
      throw Error("'", entry.name,
                  "' names an argument, but would go to another; give each "
                  "tensor as --input=FILE:NAME");
  return entries;
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

/// Splits `FILE:NAME`. The name is empty for a whole file.
static std::pair<StringRef, StringRef> splitName(StringRef path) {
  if (!llvm::sys::fs::exists(path))
    for (size_t at = path.find(':'); at != StringRef::npos;
         at = path.find(':', at + 1))
      if (namesArchive(path.take_front(at)))
        return {path.take_front(at), path.substr(at + 1)};
  return {path, ""};
}

/// What `file` gives for the arguments from `first` on.
static Entries select(const InputFile &file, StringRef name, Subject &subject,
                      size_t first) {
  StringRef bytes = file.text();
  bool isZip = bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
  if (!isZip && !StringRef(file.name).ends_with_insensitive(".safetensors") &&
      !bytes.substr(8).starts_with("{\"") && name.empty())
    return {{"", [=](std::string &) { return parseNpy(bytes); }}};
  Entries entries = isZip ? listNpz(bytes) : listSafetensors(bytes);
  if (name.empty())
    return arrange(entries, /*areOrdered=*/isZip, subject, first);
  Entries named = takeNamed(entries, name.str());
  if (named.empty())
    throw Error("it has no tensor '", name.str(), "', but ",
                listNames(entries));
  return named;
}

std::vector<HostTensor> raddle::readArguments(ArrayRef<std::string> paths,
                                              Subject &subject) {
  std::vector<ArgumentType> types = subject.getArguments();
  auto refuse = [&](const std::string &given) {
    throw Error("@", subject.getName(), " has ",
                counted(types.size(), "argument"), ", but got ", given);
  };
  if (paths.size() != types.size() && llvm::all_of(paths, [](StringRef path) {
        return path.ends_with(".npy");
      }))
    refuse(counted(paths.size(), "--input file"));
  std::vector<HostTensor> arguments;
  for (StringRef path : paths) {
    auto [filePath, name] = splitName(path);
    InputFile file = readFile(filePath.str());
    for (const ArchiveEntry &entry : within(file.name, [&] {
           return select(file, name, subject, arguments.size());
         })) {
      size_t number = arguments.size();
      if (number == types.size())
        refuse("more tensors");
      std::string place =
          entry.name.empty() ? file.name : file.name + ":" + entry.name;
      std::string buffer;
      arguments.push_back(within(place, [&] {
        return entry.read(buffer).convert(types[number].element);
      }));
      applyShape(place, subject.getName(), number, arguments.back().shape,
                 types[number]);
    }
  }
  if (arguments.size() != types.size())
    refuse(counted(arguments.size(), arguments.size() == paths.size()
                                         ? "--input file"
                                         : "tensor"));
  return arguments;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

void raddle::checkResultPaths(ArrayRef<std::string> paths,
                              const Subject &subject) {
  if (paths.size() != subject.getNumResults() &&
      paths.size() != (!paths.empty() && namesArchive(paths.front())))
    throw Error("@", subject.getName(), " has ",
                counted(subject.getNumResults(), "result"), ", but got ",
                counted(paths.size(), "--output file"));
}

void raddle::writeTensors(ArrayRef<HostTensor> tensors,
                          ArrayRef<std::string> paths) {
  // Results that go to the same archive share it.
  llvm::MapVector<StringRef, std::vector<NamedTensor>> archives;
  std::deque<OutputFile> files;
  for (auto [number, tensor] : llvm::enumerate(
           tensors.take_front(paths.empty() ? 0 : tensors.size()))) {
    const std::string &path = paths[paths.size() == 1 ? 0 : number];
    if (namesArchive(path))
      archives[path].push_back({concat("output", number), &tensor});
    else
      writeNpy(tensor, files.emplace_back(path));
  }
  for (const auto &[path, named] : archives)
    (path.ends_with_insensitive(".npz") ? writeNpz : writeSafetensors)(
        named, files.emplace_back(path.str()));
  for (OutputFile &file : files)
    file.commit();
}
