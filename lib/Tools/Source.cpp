#include "raddle/Tools/Source.h"

#include "Nesting.h"
#include "raddle/Artifact/Error.h"
#include "raddle/InitAll.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace raddle;

/// Takes a number in bytecode's encoding: as many bytes follow the first as
/// that has trailing zeros.
static uint64_t takeNumber(StringRef &bytes) {
  size_t extra = bytes.empty() ? 0 : llvm::countr_zero<uint8_t>(bytes.front());
  StringRef digits = bytes.substr(extra / 8, std::min<size_t>(extra + 1, 8));
  uint64_t number = 0;
  llvm::copy(digits, reinterpret_cast<char *>(&number));
  bytes = bytes.substr(extra + 1);
  return extra == 8 ? number : number >> (extra + 1);
}

/// What the section of the resources, the only one that can, asks for.
static llvm::Align alignmentOf(StringRef bytecode) {
  constexpr uint64_t kLeast = 4096, kMost = 1 << 30;
  StringRef rest = bytecode.substr(4);
  takeNumber(rest);
  for (rest = rest.split('\0').second; !rest.empty();) {
    bool isAligned = static_cast<int8_t>(rest.front()) < 0;
    rest = rest.drop_front();
    uint64_t length = takeNumber(rest);
    if (isAligned)
      return llvm::Align(
          llvm::bit_floor(std::clamp(takeNumber(rest), kLeast, kMost)));
    rest = rest.substr(length);
  }
  return llvm::Align(kLeast);
}

std::unique_ptr<llvm::MemoryBuffer>
raddle::makeSourceBuffer(const InputFile &file) {
  // Bytecode is used where it lies, weights and all, if that is aligned as its
  // resources require. The text parser needs a copy with a final zero.
  StringRef text = file.text();
  if (isBytecode({text, file.name})) {
    llvm::Align alignment = alignmentOf(text);
    if (llvm::isAddrAligned(alignment, text.data()))
      return llvm::MemoryBuffer::getMemBuffer(text, file.name, false);
    auto copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
        text.size(), file.name, alignment);
    llvm::copy(text, copy->getBufferStart());
    return copy;
  }
  text.consume_front("\xef\xbb\xbf");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw Error(file.name, ": the text is in UTF-16; save it as UTF-8");
  checkNesting(text, file.name);
  return llvm::MemoryBuffer::getMemBufferCopy(text, file.name);
}

/// The parser forgets the names of values. Those of a public function's
/// arguments go into their locations, where an artifact keeps them too.
static void keepArgumentNames(ModuleOp module, llvm::SourceMgr &sources,
                              StringRef file) {
  for (auto function : module.getOps<FunctionOpInterface>()) {
    if (!function.isPublic() || function.isExternal())
      continue;
    for (BlockArgument argument : function.getArguments()) {
      auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
      if (!place || place.getFilename() != file)
        continue;
      // Given the column, this would scan the line again for each argument.
      const char *line =
          sources.FindLocForLineAndColumn(1, place.getLine(), 1).getPointer();
      if (!line)
        continue;
      StringRef whole = sources.getMemoryBuffer(1)->getBuffer();
      StringRef text =
          whole.substr(line - whole.data() + place.getColumn() - 1);
      if (text.consume_front("%"))
        argument.setLoc(NameLoc::get(
            StringAttr::get(module.getContext(),
                            text.substr(0, text.find_first_of(": \t\r\n"))),
            place));
    }
  }
}

Source::Source(InputFile input, raw_ostream &log, bool allowsUnregistered)
    : file(std::move(input)), sources(std::make_shared<llvm::SourceMgr>()),
      handler(*sources, &context, log) {
  DialectRegistry registry;
  registerDialects(registry);
  // A host's code may have these.
  registry.insert<bufferization::BufferizationDialect, memref::MemRefDialect>();
  context.appendDialectRegistry(registry);
  context.allowUnregisteredDialects(allowsUnregistered);
  context.printOpOnDiagnostic(false);
  // A bad flag or a missing tool has no place in the source.
  context.getDiagEngine().registerHandler([&log](Diagnostic &diagnostic) {
    if (!isa<UnknownLoc>(diagnostic.getLocation()) ||
        diagnostic.getSeverity() != DiagnosticSeverity::Error ||
        !diagnostic.getNotes().empty())
      return failure();
    llvm::WithColor::error(log) << diagnostic << "\n";
    return success();
  });
  sources->AddNewSourceBuffer(makeSourceBuffer(file), SMLoc());
  module = parseSourceFile<ModuleOp>(sources, &context);
  orThrow(success(module.get() != nullptr));
  if (isBytecode({file.text(), file.name}))
    checkNesting(module.get(), file.name);
  else
    keepArgumentNames(*module, *sources, file.name);
}

Source::Source(const artifact::Program &program)
    : Source(InputFile{"<graph in the artifact>",
                       std::as_bytes(std::span(program.source))},
             llvm::errs(), /*allowsUnregistered=*/true) {
  borrow(program.weights);
}

void Source::borrow(std::span<const artifact::Weight> weights) {
  DialectResourceBlobManager &blobs =
      DenseResourceElementsHandle::getManagerInterface(&context)
          .getBlobManager();
  for (const artifact::Weight &weight : weights)
    if (DialectResourceBlobManager::BlobEntry *entry =
            blobs.lookup(weight.name))
      entry->setBlob(UnmanagedAsmResourceBlob::allocateWithAlign(
          {reinterpret_cast<const char *>(weight.data.data()),
           weight.data.size()},
          alignof(int64_t)));
}
