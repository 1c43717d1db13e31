#include "Nesting.h"

#include "raddle/Artifact/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using namespace raddle;
using llvm::StringRef;

namespace {

constexpr size_t maxDepth = 256;
constexpr size_t maxAliasUses = 1 << 20;

/// What an alias stands for, with the aliases in it written out.
struct Extent {
  size_t depth = 0;
  size_t aliasUses = 0;
};

class NestingScanner {
public:
  NestingScanner(StringRef text, StringRef name)
      : text(text), name(name), rest(text) {}

  void run() {
    while (!rest.empty()) {
      char next = rest.front();
      if (rest.starts_with("//"))
        rest = rest.substr(rest.find('\n'));
      else if (hasResources && rest.starts_with("\"0x00000000"))
        refuse("a resource must start with its alignment in four bytes, such "
               "as 04000000");
      else if (next == '"')
        skipString();
      else if (rest.consume_front("{-#"))
        hasResources = true;
      else if (hasUnrankedOperand()) // MLIR 22 crashes on it.
        refuse("an operand of a linalg op must have a rank");
      else if (hasBadDimensions()) // And on this.
        refuse("expected a list of dimensions, such as [0, 1]");
      else if (next == '#' || next == '!')
        scanAlias();
      else if (rest.consume_front("affine_map<") ||
               rest.consume_front("affine_set<"))
        reach(affineDepth = ++depth);
      else if (rest.starts_with("array<index")) // MLIR 22 crashes on it.
        refuse("an array cannot hold 'index'; use i64");
      else if (!rest.consume_front("->") && !rest.consume_front(">="))
        scanCharacter(next);
    }
  }

private:
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    StringRef before = text.drop_back(rest.size());
    throw Error(name.str(), ":", before.count('\n') + 1, ":",
                before.size() - before.rfind('\n'), ": ", parts...);
  }

  void reach(size_t level) {
    if (level > maxDepth)
      refuse("the text is nested more than ", maxDepth, " deep");
    if (defined)
      defined->depth = std::max(defined->depth, level);
  }

  void scanCharacter(char next) {
    if (StringRef("([{<").contains(next) && !rest.starts_with("<=")) {
      reach(++depth);
    } else if (StringRef(")]}>").contains(next) && depth) {
      if (--depth < affineDepth)
        affineDepth = operators = 0;
    } else if (affineDepth && StringRef("+-*").contains(next)) {
      reach(depth + ++operators);
    } else if (next == ',') {
      operators = 0;
    } else if (next == '\n' && !depth) {
      defined = nullptr;
    }
    rest = rest.drop_front();
  }

  bool hasUnrankedOperand() const {
    StringRef list = rest;
    return (list.consume_front(" ins(") || list.consume_front(" outs(")) &&
           list.take_until([](char c) { return c == ')' || c == '('; })
               .contains("<*x");
  }

  bool hasBadDimensions() const {
    StringRef list = rest;
    return (list.consume_front(") dimensions = [") ||
            list.consume_front(") permutation = [")) &&
           !list.ltrim("-0123456789, \t\r\n").starts_with("]");
  }

  void skipString() {
    size_t end = 0;
    auto isEscaped = [&] {
      return (end - rest.take_front(end).rtrim('\\').size()) % 2;
    };
    do
      end = rest.find('"', end + 1);
    while (end != StringRef::npos && isEscaped());
    rest = rest.substr(end).substr(1);
  }

  void scanAlias() {
    StringRef word = rest.take_front(1 + rest.drop_front()
                                             .take_while([](char c) {
                                               return llvm::isAlnum(c) ||
                                                      c == '_' || c == '$' ||
                                                      c == '.';
                                             })
                                             .size());
    bool defines = !depth && rest.substr(word.size()).ltrim().starts_with("=");
    if (defines) {
      defined = &(aliases[word] = {});
    } else if (auto found = aliases.find(word); found != aliases.end()) {
      reach(depth + found->second.depth);
      if (defined)
        defined->aliasUses += found->second.aliasUses + 1;
      if (defined && defined->aliasUses > maxAliasUses)
        refuse("an alias stands for more than ", maxAliasUses, " others");
    }
    rest = rest.substr(word.size());
  }

  StringRef text;
  StringRef name;
  StringRef rest;
  size_t depth = 0;
  bool hasResources = false;
  /// Each operator of an affine expression is a level. 0 outside such a map.
  size_t affineDepth = 0;
  size_t operators = 0;
  llvm::StringMap<Extent> aliases;
  /// The alias whose definition this is, or null.
  Extent *defined = nullptr;
};

class NestingWalker {
public:
  explicit NestingWalker(StringRef name) : name(name) {}

  void visit(mlir::Operation *op, size_t level) {
    reach(level);
    measure(op->getAttrDictionary(), level);
    measure(mlir::LocationAttr(op->getLoc()), level);
    for (mlir::Type type : op->getResultTypes())
      measure(type, level);
    for (mlir::Region &region : op->getRegions())
      for (mlir::Block &block : region) {
        for (mlir::BlockArgument argument : block.getArguments()) {
          measure(argument.getType(), level);
          measure(mlir::LocationAttr(argument.getLoc()), level);
        }
        for (mlir::Operation &inner : block)
          visit(&inner, level + 1);
      }
  }

private:
  /// Of an attribute or a type, with all that it shares written out.
  struct Size {
    size_t depth = 0;
    size_t parts = 1;
  };

  void reach(size_t level) const {
    // Some levels that text leaves implicit count here.
    if (level > 2 * maxDepth)
      throw Error(name.str(), ": the bytecode is nested more than ",
                  2 * maxDepth, " deep");
  }

  template <typename Element>
  Size measure(Element element, size_t level) {
    constexpr size_t maxParts = 1 << 26;
    auto [entry, isNew] = sizes.try_emplace(element.getAsOpaquePointer());
    Size size = entry->second;
    reach(level + size.depth);
    if (!isNew)
      return size;
    auto include = [&](auto part) {
      Size inner = measure(part, level + 1);
      size = {std::max(size.depth, inner.depth + 1), size.parts + inner.parts};
      if (size.parts > maxParts)
        throw Error(name.str(),
                    ": an attribute or a type stands for more than ", maxParts,
                    " others");
    };
    element.walkImmediateSubElements(include, include);
    return sizes[element.getAsOpaquePointer()] = size;
  }

  StringRef name;
  llvm::DenseMap<const void *, Size> sizes;
};

} // namespace

void raddle::checkNesting(mlir::Operation *root, StringRef name) {
  NestingWalker(name).visit(root, 0);
}

void raddle::checkNesting(StringRef text, StringRef name) {
  NestingScanner(text, name).run();
}
