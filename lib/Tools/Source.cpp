#include "raddle/Tools/Source.h"

#include "Nesting.h"
#include "raddle/Artifact/Error.h"
#include "raddle/InitAll.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace raddle;

std::unique_ptr<llvm::MemoryBuffer>
raddle::makeSourceBuffer(const InputFile &file) {
  // Bytecode is used where it lies, weights and all, if it starts on a page as
  // its resources may require. The text parser needs a copy with a final zero.
  constexpr llvm::Align page = llvm::Align::Constant<4096>();
  StringRef text = file.text();
  if (isBytecode({text, file.name})) {
    if (llvm::isAddrAligned(page, text.data()))
      return llvm::MemoryBuffer::getMemBuffer(text, file.name, false);
    auto copy = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
        text.size(), file.name, page);
    llvm::copy(text, copy->getBufferStart());
    return copy;
  }
  text.consume_front("\xef\xbb\xbf");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw Error(file.name, ": the text is in UTF-16; save it as UTF-8");
  checkNesting(text, file.name);
  return llvm::MemoryBuffer::getMemBufferCopy(text, file.name);
}

Source::Source(InputFile input, raw_ostream &log)
    : file(std::move(input)), sources(std::make_shared<llvm::SourceMgr>()),
      handler(*sources, &context, log) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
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
}

Source::Source(const artifact::Program &program)
    : Source(InputFile{"<graph in the artifact>",
                       std::as_bytes(std::span(program.source))}) {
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
