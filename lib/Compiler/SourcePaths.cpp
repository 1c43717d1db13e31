#include "raddle/Compiler/SourcePaths.h"

#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "llvm/Support/Path.h"

using namespace mlir;

StringRef raddle::shortenPath(StringRef path) {
  using namespace llvm::sys::path;
  // A graph may come from any system, and this style knows both separators.
  constexpr Style kStyle = Style::windows;
  bool leavesStart =
      has_root_directory(path, kStyle) ||
      llvm::is_contained(llvm::make_range(begin(path, kStyle), end(path)),
                         "..");
  return leavesStart ? filename(path, kStyle) : path;
}

void raddle::shortenPaths(Operation *root) {
  MLIRContext *context = root->getContext();
  auto shorten = [&](StringAttr path) {
    return StringAttr::get(context, shortenPath(path));
  };
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FileLineColRange place) -> Attribute {
    if (shorten(place.getFilename()) == place.getFilename())
      return place;
    if (isStrictFileLineColLoc(place))
      return FileLineColLoc::get(shorten(place.getFilename()),
                                 place.getStartLine(), place.getStartColumn());
    return FileLineColRange::get(shorten(place.getFilename()),
                                 place.getStartLine(), place.getStartColumn(),
                                 place.getEndLine(), place.getEndColumn());
  });
  replacer.addReplacement([&](LLVM::DIFileAttr file) -> Attribute {
    return LLVM::DIFileAttr::get(context, shortenPath(file.getName()), "");
  });
  replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/true);
}
