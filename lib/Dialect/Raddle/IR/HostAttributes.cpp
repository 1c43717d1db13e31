#include "raddle/Dialect/Raddle/IR/HostAttributes.h"

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

using namespace mlir;
using namespace raddle;

static SmallVector<NamedAttribute, 0> hostAttributesOf(Operation *op) {
  return llvm::filter_to_vector<0>(
      op->getDiscardableAttrs(), [&](NamedAttribute attribute) {
        auto [prefix, rest] = attribute.getName().strref().split('.');
        return prefix.starts_with("_") ||
               (!rest.empty() &&
                prefix != RaddleDialect::getDialectNamespace() &&
                prefix != op->getName().getDialectNamespace());
      });
}

static void addMissing(ArrayRef<NamedAttribute> attributes, Operation *op) {
  for (NamedAttribute attribute : attributes)
    if (!op->hasAttr(attribute.getName()))
      op->setDiscardableAttr(attribute.getName(), attribute.getValue());
}

void raddle::handOnAttributes(Operation *from, Operation *to) {
  addMissing(hostAttributesOf(from), to);
}

Inheritance::Inheritance(Operation *op)
    : attributes(hostAttributesOf(op)), block(op->getBlock()),
      before(op->getPrevNode()), after(op->getNextNode()) {}

Inheritance::~Inheritance() {
  if (attributes.empty())
    return;
  for (Operation &heir : llvm::make_range(
           before ? std::next(before->getIterator()) : block->begin(),
           after ? after->getIterator() : block->end()))
    if (llvm::any_of(heir.getResults(), isTensor) &&
        !heir.hasTrait<OpTrait::ConstantLike>())
      addMissing(attributes, &heir);
}
