#include "KernelTable.h"

#include "raddle/Dialect/Tile/TileOps.h"

using namespace mlir;
using namespace raddle;

static size_t hashBody(gpu::GPUFuncOp function) {
  llvm::hash_code hash = 0;
  function.getBody().walk([&](Operation *op) {
    hash =
        llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                     op, OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::IgnoreLocations));
  });
  return hash;
}

static bool areIdentical(gpu::GPUFuncOp a, gpu::GPUFuncOp b) {
  return a->getDiscardableAttrDictionary() ==
             b->getDiscardableAttrDictionary() &&
         a.getKnownBlockSize() == b.getKnownBlockSize() &&
         OperationEquivalence::isRegionEquivalentTo(
             &a.getBody(), &b.getBody(), OperationEquivalence::IgnoreLocations);
}

StringAttr KernelTable::add(OwningOpRef<gpu::GPUFuncOp> function,
                            StringRef stem) {
  size_t hash = hashBody(*function);
  for (auto [known, end] = functions.equal_range(hash); known != end; ++known) {
    function->setName(known->second.getName());
    if (areIdentical(known->second, *function))
      return known->second.getNameAttr();
  }
  OpBuilder b(function->getContext());
  auto module = gpu::GPUModuleOp::create(
      b, function->getLoc(), (stem + "_" + Twine(functions.size())).str());
  module->setAttr(tile::TileDialect::kTargetAttr, b.getStringAttr(chip.name));
  StringAttr name = symbols.insert(module);
  function->setName(name);
  functions.emplace(hash, *function);
  module.getBody()->push_back(function.release());
  return name;
}
