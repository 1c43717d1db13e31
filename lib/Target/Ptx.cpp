#include "raddle/Target/Ptx.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace mlir;
using namespace raddle;

void raddle::registerPtxTranslation(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

void raddle::preparePtxTranslation(MLIRContext *context) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  DialectRegistry registry;
  registerPtxTranslation(registry);
  context->appendDialectRegistry(registry);
}

static std::unique_ptr<llvm::TargetMachine> makeMachine(const Chip &chip,
                                                        std::string &error) {
  llvm::Triple triple("nvptx64-nvidia-cuda");
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return nullptr;
  // Shared addresses fit 32 bits, but LLVM 22 has only a global switch for
  // that. A machine reads it once, so a host compiler gets its own value back.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  auto *shortPointers = static_cast<llvm::cl::opt<bool> *>(
      llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr"));
  std::optional<llvm::SaveAndRestore<bool>> restore;
  if (shortPointers)
    restore.emplace(shortPointers->getValue(), true);
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, chip.name, "+ptx" + std::to_string(chip.ptxVersion), {},
      std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Less));
}

FailureOr<std::string> raddle::translateToPtx(Operation *module,
                                              const Chip &chip) {
  std::string error;
  std::unique_ptr<llvm::TargetMachine> machine = makeMachine(chip, error);
  if (!machine)
    return emitError(module->getLoc(), error);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> translated = translateModuleToLLVMIR(
      module, context, "raddle", /*disableVerification=*/true);
  if (!translated)
    return failure();
  translated->setTargetTriple(machine->getTargetTriple());
  translated->setDataLayout(machine->createDataLayout());

  // The code is already as the schedule wants it, and ptxas optimises it again,
  // so only the code generator runs.
  SmallString<0> ptx;
  llvm::raw_svector_ostream stream(ptx);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile))
    return emitError(module->getLoc(), "LLVM cannot write PTX");
  passes.run(*translated);
  return std::string(ptx);
}
