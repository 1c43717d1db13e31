#include "SizeArithmetic.h"

#include "raddle/Dialect/Raddle/IR/RaddleOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

/// The constraints of one op: the dynamic side of its verifier.
class SizeAnalysis::Rules : Conditions {
public:
  Rules(SizeAnalysis &analysis, Operation *op) : Conditions(analysis, op) {}

  void apply() {
    if (isPointwise(op))
      return applyPointwise();
    TypeSwitch<Operation *>(op)
        .Case<SdpaOp, BmmOp, MatmulOp, AddmmBsrOp, QuantizeFp8RowwiseOp,
              Fp8RowwiseMmOp, ReduceOp, ReshapeOp, TransposeOp, BroadcastOp,
              SliceOp, WindowOp, PadOp, ConcatOp, GatherOp, ScatterOp, ConvOp,
              AdditiveMaskOp, AssumeOp, KernelOp, tensor::DimOp,
              tensor::CollapseShapeOp, tensor::PadOp, tensor::ConcatOp,
              tensor::ReshapeOp, linalg::LinalgOp>(
            [&](auto typed) { apply(typed); })
        .Case([&](IotaOp iota) { defineFrom(iota.getSizes()); })
        .Case<tensor::SplatOp, tensor::EmptyOp>(
            [&](auto typed) { defineFrom(typed.getDynamicSizes()); })
        .Case([&](tensor::GenerateOp generate) {
          defineFrom(generate.getDynamicExtents());
        })
        .Case(
            [&](tensor::ExtractSliceOp slice) { defineFrom(slice.getSizes()); })
        .Case<tensor::InsertOp, tensor::InsertSliceOp>(
            [&](auto insert) { define(sizes(insert.getDest())); })
        .Case([&](cf::AssertOp assertion) {
          Arithmetic(analysis, op).require(assertion);
        })
        .Case([&](tensor::ExpandShapeOp expand) {
          defineAs(getMixedValues(expand.getStaticOutputShape(),
                                  expand.getOutputShape(), op->getContext()));
        })
        .Case<SoftmaxOp, ScanOp, linalg::SoftmaxOp, tensor::CastOp>([&](auto) {
          if (op->getNumResults() == 1 &&
              isa<RankedTensorType>(op->getOperand(0).getType()) &&
              isa<RankedTensorType>(op->getResult(0).getType()))
            define(sizes(op->getOperand(0)));
        })
        .Default([&](Operation *) {
          if (op->getNumResults() == 1 && op->getResult(0).getType().isIndex())
            analysis.integerOf(op->getResult(0));
        });
  }

  void learnFrom(AssumeOp assume) {
    Interval bounds;
    if (IntegerAttr least = assume.getMinAttr())
      bounds.lower = least.getInt();
    if (IntegerAttr most = assume.getMaxAttr())
      bounds.upper = most.getInt();
    learn(analysis.valueOf(assume.getSize()), bounds, divisorOf(assume));
  }

private:
  Exprs sizes(Value tensor) { return analysis.sizesOf(tensor); }

  static int64_t divisorOf(AssumeOp assume) {
    return static_cast<int64_t>(assume.getMultipleOf().value_or(1));
  }

  void apply(AssumeOp assume) {
    Expr size = analysis.valueOf(assume.getSize());
    auto require = [&](Expr a, Relation relation, Expr b, StringRef usual,
                       const Exprs &values) {
      std::optional<StringRef> own = assume.getMessage();
      check(a, relation, b, own ? "failed: " + *own : Twine(usual),
            own ? Exprs() : values);
    };
    if (IntegerAttr least = assume.getMinAttr())
      require(constant(least.getInt()), Relation::AtMost, size,
              "needs a size of at least {0}, but it is {1}",
              {constant(least.getInt()), size});
    if (IntegerAttr most = assume.getMaxAttr())
      require(size, Relation::AtMost, constant(most.getInt()),
              "needs a size of at most {1}, but it is {0}",
              {size, constant(most.getInt())});
    Expr divisor = constant(divisorOf(assume));
    require(mod(size, divisor), Relation::Equal, constant(0),
            "needs a multiple of {0}, but has {1}", {divisor, size});
  }

  /// Matches `tensor` against the last of `to`, but for its static 1s.
  void broadcasts(Value tensor, ArrayRef<Expr> to, const Twine &what) {
    RankedTensorType type = tensorType(tensor);
    for (auto [declared, from, size] : llvm::zip_equal(
             type.getShape(), sizes(tensor), to.take_back(type.getRank())))
      if (declared != 1)
        equal(from, size, what);
  }

  void define(Exprs shape, unsigned resultNumber = 0) {
    Value result = op->getResult(resultNumber);
    for (auto [size, declared] :
         llvm::zip_equal(shape, tensorType(result).getShape())) {
      if (ShapedType::isDynamic(declared))
        continue;
      equal(size, constant(declared), "computed and declared result sizes");
      size = constant(declared);
    }
    analysis.known[result] = std::move(shape);
  }

  Exprs defineFrom(ValueRange dynamicSizes) {
    return defineAs(getMixedValues(tensorType(op->getResult(0)).getShape(),
                                   dynamicSizes, op->getContext()));
  }

  Exprs defineAs(ArrayRef<OpFoldResult> mixedSizes) {
    Exprs shape;
    for (OpFoldResult size : mixedSizes) {
      shape.push_back(analysis.valueOf(size));
      atMost(constant(0), shape.back(), "has the negative size or offset {1}");
      learn(shape.back(), {.lower = 0});
    }
    return analysis.known[op->getResult(0)] = shape;
  }

  static Exprs withLast(Exprs shape, Expr last) {
    shape.back() = last;
    return shape;
  }

  void applyPointwise() {
    std::optional<Exprs> shape;
    for (Value operand : op->getOperands()) {
      if (!isa<RankedTensorType>(operand.getType()))
        continue;
      if (shape)
        equal(*shape, sizes(operand), "operand sizes");
      else
        shape = sizes(operand);
    }
    if (shape)
      define(*shape);
  }

  void apply(tensor::DimOp dim) {
    std::optional<int64_t> index = dim.getConstantIndex();
    auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
    if (type && index && *index >= 0 && *index < type.getRank()) {
      Expr size = analysis.sizeOf(dim.getSource(), *index);
      analysis.known[dim] = {size};
    }
  }

  void apply(tensor::CollapseShapeOp collapse) {
    Exprs from = sizes(collapse.getSrc());
    Exprs shape;
    for (const ReassociationIndices &group : collapse.getReassociationIndices())
      shape.push_back(analysis.exprs.product(
          ArrayRef(from).slice(group.front(), group.size())));
    define(shape);
  }

  void apply(tensor::PadOp pad) {
    Exprs shape = sizes(pad.getSource());
    for (auto [size, low, high] :
         llvm::zip_equal(shape, pad.getMixedLowPad(), pad.getMixedHighPad()))
      size = size + analysis.valueOf(low) + analysis.valueOf(high);
    define(shape);
  }

  void apply(tensor::ReshapeOp reshape) {
    auto list = reshape.getShape().getDefiningOp<tensor::FromElementsOp>();
    if (!list || !isa<RankedTensorType>(reshape.getType()))
      return;
    Exprs shape(llvm::map_range(list.getElements(), [&](Value size) {
      return analysis.integerOf(size);
    }));
    if (!llvm::is_contained(shape, Expr()))
      define(shape);
  }

  void apply(linalg::LinalgOp structured) {
    Exprs loops(structured.getNumLoops());
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isa<RankedTensorType>(operand.get().getType()))
        continue;
      for (auto [index, size] : llvm::zip_equal(
               structured.getMatchingIndexingMap(&operand).getResults(),
               sizes(operand.get()))) {
        if (auto loop = dyn_cast<AffineDimExpr>(index)) {
          Expr &known = loops[loop.getPosition()];
          known = known ? known : size;
          equal(known, size, "sizes along one loop");
        }
      }
    }
    for (OpResult result : op->getResults())
      define(sizes(structured.getDpsInits()[result.getResultNumber()]),
             result.getResultNumber());
  }

  void apply(SdpaOp sdpa) {
    Exprs query = sizes(sdpa.getQuery());
    Exprs key = sizes(sdpa.getKey());
    Exprs value = sizes(sdpa.getValue());
    size_t heads = query.size() - 3;
    for (Value cache : {sdpa.getKey(), sdpa.getValue()}) {
      Exprs shape = sizes(cache);
      for (size_t dim = 0; dim < heads; ++dim)
        if (tensorType(cache).getDimSize(dim) != 1)
          equal(shape[dim], query[dim], "leading sizes");
      atMost(min(query[heads], constant(1)), shape[heads],
             "needs a key and a value head");
      // With no heads at all, the check must not divide by 0.
      if (shape[heads] != query[heads])
        divides(
            max(shape[heads], constant(1)), query[heads],
            "has {0} key or value heads, which must divide the {1} of query");
    }
    equal(query.back(), key.back(), "head sizes of query and key");
    equal(key[heads + 1], value[heads + 1], "lengths of key and value");
    if (sdpa.getMask())
      broadcasts(sdpa.getMask(), withLast(query, key[heads + 1]),
                 "sizes of the mask and the scores");
    for (Value input : sdpa.getScoreInputs())
      broadcasts(input, withLast(query, key[heads + 1]),
                 "sizes of a score input and the scores");
    if (sdpa.getLengths())
      broadcasts(sdpa.getLengths(), ArrayRef(query).take_front(heads),
                 "sizes of lengths and the batch");
    define(withLast(query, value.back()));
  }

  void apply(BmmOp bmm) {
    Exprs lhs = sizes(bmm.getLhs());
    Exprs rhs = sizes(bmm.getRhs());
    equal(ArrayRef(lhs).drop_back(2), ArrayRef(rhs).drop_back(2),
          "batch sizes");
    equal(lhs.back(), rhs.end()[-2], "contracted sizes");
    define(withLast(lhs, rhs.back()));
  }

  void apply(MatmulOp matmul) {
    Exprs lhs = sizes(matmul.getLhs());
    Exprs rhs = sizes(matmul.getRhs());
    equal(lhs.back(), rhs[0], "contracted sizes");
    define(withLast(lhs, rhs[1]));
  }

  void apply(AddmmBsrOp addmm) {
    Expr crow = sizes(addmm.getCrow())[0];
    Exprs values = sizes(addmm.getValues());
    Exprs dense = sizes(addmm.getDense());
    atMost(constant(1), crow, "needs at least one element in crow");
    equal(values[0], sizes(addmm.getCol())[0], "lengths of values and col");
    atMost(constant(1), values[1] * values[2], "blocks must not be empty");
    divides(values[2], dense[0],
            "the block width {0} must divide the {1} rows of dense");
    define({(crow - 1) * values[1], dense[1]});
    broadcasts(addmm.getInput(), sizes(addmm), "sizes of input and result");
  }

  void apply(QuantizeFp8RowwiseOp quantize) {
    Exprs input = sizes(quantize.getInput());
    define(input);
    input.pop_back();
    define(input, /*resultNumber=*/1);
  }

  void apply(Fp8RowwiseMmOp product) {
    Exprs lhs = sizes(product.getLhs());
    Exprs rhs = sizes(product.getRhs());
    equal(lhs.back(), rhs[1], "contracted sizes");
    equal(ArrayRef(lhs).drop_back(), sizes(product.getLhsScale()),
          "sizes of lhs and its scale");
    equal(rhs[0], sizes(product.getRhsScale())[0],
          "sizes of rhs and its scale");
    if (product.getBias())
      equal(rhs[0], sizes(product.getBias())[0], "sizes of rhs and bias");
    define(withLast(lhs, rhs[0]));
  }

  void apply(ReduceOp reduce) {
    Exprs shape;
    for (auto [dim, size] : llvm::enumerate(sizes(reduce.getInput()))) {
      if (!reduce.reduces(static_cast<int64_t>(dim))) {
        shape.push_back(size);
        continue;
      }
      if (reduce.needsElements())
        atMost(constant(1), size,
               reduce.describeEmpty(static_cast<int64_t>(dim)));
      if (reduce.getKeepdim())
        shape.push_back(constant(1));
    }
    define(shape);
  }

  void apply(ReshapeOp reshape) {
    defineFrom(reshape.getSizes());
    equal(analysis.elementsOf(reshape.getInput()), analysis.elementsOf(reshape),
          "element counts");
  }

  void apply(TransposeOp transpose) {
    define(Exprs(applyPermutation(ArrayRef<Expr>(sizes(transpose.getInput())),
                                  transpose.getPermutation())));
  }

  void apply(BroadcastOp broadcast) {
    broadcasts(broadcast.getInput(), defineFrom(broadcast.getSizes()),
               "sizes of input and result");
  }

  void apply(SliceOp slice) {
    Exprs shape = defineFrom(slice.getSizes());
    for (auto [dim, start, size, limit] : llvm::enumerate(
             slice.getMixedOffsets(), shape, sizes(slice.getInput()))) {
      Expr offset = analysis.valueOf(start);
      int64_t step = slice.getStep(static_cast<int64_t>(dim));
      atMost(constant(0), offset, "has the negative size or offset {1}");
      atMost(offset + (size - 1) * step + 1, limit,
             "reaches {0} elements into dimension " + Twine(dim) +
                 ", which has {1}");
    }
  }

  /// How many windows fit in `size`, each reaching `reach` past its start.
  Expr countWindows(Expr size, int64_t reach, int64_t step) {
    atMost(constant(reach + 1), size,
           "has a window of {0} elements, which does not fit in {1}");
    return floorDiv(size - (reach + 1), constant(step)) + 1;
  }

  void apply(WindowOp window) {
    Exprs shape = sizes(window.getInput());
    size_t first = shape.size() - window.getShape().size();
    for (auto [axis, taps] : llvm::enumerate(window.getShape())) {
      shape[first + axis] = countWindows(
          shape[first + axis], window.getReach(axis), window.getStep(axis));
      shape.push_back(constant(taps));
    }
    define(shape);
  }

  void apply(ConvOp conv) {
    Exprs shape = sizes(conv.getInput());
    equal(shape[1], constant(conv.getInputChannels()),
          "channels of input and weight");
    shape[1] = constant(conv.getOutputChannels());
    for (auto [size, axis] :
         llvm::zip_equal(llvm::drop_begin(shape, 2), conv.getAxes())) {
      if (!conv.getTransposed()) {
        size = countWindows(size + 2 * axis.padding, axis.reach(), axis.step);
        continue;
      }
      size = (size - 1) * axis.step + (axis.reach() - 2 * axis.padding) +
             (axis.outputPadding + 1);
      atMost(constant(1), size, "would give a size of {1}");
    }
    define(shape);
  }

  void apply(PadOp pad) {
    for (auto [dim, from, to] :
         llvm::enumerate(sizes(pad.getInput()), defineFrom(pad.getSizes())))
      atMost(from + pad.getStart(dim), to, "cannot shrink {0} to {1}");
  }

  void apply(ConcatOp concat) { join(concat.getDim()); }
  void apply(tensor::ConcatOp concat) { join(concat.getDim()); }

  void join(uint64_t along) {
    if (op->getNumOperands() == 0)
      return;
    Exprs shape = sizes(op->getOperand(0));
    for (Value input : op->getOperands().drop_front())
      for (auto [dim, total, size] : llvm::enumerate(shape, sizes(input)))
        if (dim == along)
          total = total + size;
        else
          equal(total, size, "sizes of the inputs");
    define(shape);
  }

  void apply(GatherOp gather) {
    Exprs shape = sizes(gather.getSource());
    for (int64_t dim : gather.getDims()) {
      shape[dim] = constant(1);
      for (Value index : gather.getIndices())
        if (tensorType(index).getDimSize(dim) != 1)
          shape[dim] = sizes(index)[dim];
    }
    for (Value index : gather.getIndices())
      broadcasts(index, shape, "sizes of an index and the result");
    define(shape);
  }

  void apply(ScatterOp scatter) {
    Exprs dest = sizes(scatter.getDest());
    Exprs updates = sizes(scatter.getUpdates());
    for (int64_t dim : llvm::seq(std::ssize(dest)))
      if (!llvm::is_contained(scatter.getDims(), dim))
        equal(dest[dim], updates[dim], "sizes of dest and updates");
    for (Value index : op->getOperands().drop_front(2))
      broadcasts(index, updates, "sizes of an index or mask and updates");
    define(dest);
  }

  void apply(AdditiveMaskOp additive) {
    Exprs shape = defineFrom(additive.getSizes());
    if (additive.getMask())
      broadcasts(additive.getMask(), shape, "sizes of mask and result");
  }

  void apply(KernelOp kernel) {
    for (auto [number, value] :
         llvm::enumerate(kernel.getBody()->back().getOperands()))
      define(sizes(value), number);
  }
};

SizeAnalysis::SizeAnalysis(Operation *root) {
  // Equal sizes are named after the first argument that has them.
  root->walk<WalkOrder::PreOrder>([&](Block *block) {
    for (Value argument : block->getArguments())
      declare(argument);
  });
  SmallVector<AssumeOp> assumptions;
  root->walk([&](Operation *op) {
    if (auto assume = dyn_cast<AssumeOp>(op))
      assumptions.push_back(assume);
    Rules(*this, op).apply();
  });
  std::optional<Exprs> differences = std::exchange(postponed, std::nullopt);
  for (Expr difference : *differences)
    unify(resolve(difference), exprs.constant(0));
  // Last, so that the facts reach the symbols that unification kept.
  for (AssumeOp assume : assumptions)
    Rules(*this, assume).learnFrom(assume);
}

void SizeAnalysis::add(Operation *op) { Rules(*this, op).apply(); }

void SizeAnalysis::forget(Operation *op) {
  for (Value result : op->getResults()) {
    for (Expr size : known.lookup(result))
      if (auto *origin = origins.find(size.asAtom());
          origin != origins.end() && origin->second.value == result)
        origin->second.value = nullptr;
    known.erase(result);
  }
}

Expr SizeAnalysis::integerOf(Value scalar) {
  return Arithmetic::read(*this, scalar);
}

Exprs &SizeAnalysis::declare(Value value) {
  auto [entry, isNew] = known.try_emplace(value);
  if (!isNew)
    return entry->second;
  auto symbol = [&](const Twine &suffix, int64_t dim) {
    auto argument = dyn_cast<BlockArgument>(value);
    // An index may be negative until an op takes it as a size.
    Expr size = exprs.size(
        argument ? ("arg" + Twine(argument.getArgNumber()) + suffix).str()
                 : "size" + std::to_string(origins.size()),
        /*mayBeNegative=*/value.getType().isIndex());
    origins[size.asAtom()] = {value, dim};
    return size;
  };
  if (auto type = dyn_cast<RankedTensorType>(value.getType())) {
    for (auto [dim, size] : llvm::enumerate(type.getShape()))
      entry->second.push_back(
          ShapedType::isStatic(size)
              ? exprs.constant(size)
              : symbol(".dim" + Twine(dim), static_cast<int64_t>(dim)));
  } else if (value.getType().isIndex()) {
    std::optional<int64_t> number = getConstantIntValue(value);
    entry->second = {number ? exprs.constant(*number) : symbol("", 0)};
  }
  return entry->second;
}

Exprs SizeAnalysis::sizesOf(Value tensor) {
  Exprs sizes = declare(tensor);
  for (Expr &size : sizes)
    size = resolve(size);
  return sizes;
}

Exprs SizeAnalysis::stridesOf(Value tensor) {
  auto argument = dyn_cast<BlockArgument>(tensor);
  auto function =
      argument
          ? dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp())
          : nullptr;
  if (!function || !argument.getOwner()->isEntryBlock())
    return {};
  auto [entry, isNew] = strides.try_emplace(tensor);
  auto layout = function.getArgAttrOfType<StridedLayoutAttr>(
      argument.getArgNumber(), RaddleDialect::kStridesAttr);
  if (!isNew || !layout)
    return entry->second;
  for (auto [dim, stride] : llvm::enumerate(layout.getStrides())) {
    if (ShapedType::isStatic(stride)) {
      entry->second.push_back(exprs.constant(stride));
      continue;
    }
    Expr symbol = exprs.size(
        ("arg" + Twine(argument.getArgNumber()) + ".stride" + Twine(dim))
            .str());
    origins[symbol.asAtom()] = {tensor, static_cast<int64_t>(dim),
                                /*isStride=*/true};
    entry->second.push_back(symbol);
  }
  return entry->second;
}

Expr SizeAnalysis::valueOf(OpFoldResult index) {
  if (auto value = dyn_cast<Value>(index))
    return resolve(declare(value).front());
  return exprs.constant(cast<IntegerAttr>(cast<Attribute>(index)).getInt());
}

Expr SizeAnalysis::resolve(Expr expr) {
  if (!hasLearnt)
    return expr;
  auto hasBoundSymbol = [&](Expr formula) {
    bool found = false;
    formula.substitute([&](const Atom &symbol) {
      found |= bindings.contains(&symbol);
      return Expr();
    });
    return found;
  };
  return expr.substitute([&](const Atom &symbol) {
    // Chains of sizes may be too long to recurse along. Remembering each answer
    // keeps them short.
    SmallVector<const Atom *> pending;
    if (bindings.contains(&symbol))
      pending.push_back(&symbol);
    while (!pending.empty()) {
      Expr &bound = bindings[pending.back()];
      size_t depth = pending.size();
      Expr next = bound.substitute([&](const Atom &inner) {
        Expr further = bindings.lookup(&inner);
        if (further && hasBoundSymbol(further))
          pending.push_back(&inner);
        return pending.size() == depth ? further : Expr();
      });
      if (pending.size() == depth) {
        bound = next;
        pending.pop_back();
      }
    }
    return bindings.lookup(&symbol);
  });
}

void SizeAnalysis::unify(Expr a, Expr b) {
  Expr difference = a - b;
  if (postponed && llvm::any_of(difference.terms(), [](const Term &term) {
        return !llvm::all_of(term.factors, std::mem_fn(&Atom::isSymbol));
      }))
    return postponed->push_back(difference);
  for (const Term &term : llvm::reverse(difference.terms())) {
    if (term.factors.size() != 1 || !term.factors.front()->isSymbol())
      continue;
    const Atom *symbol = term.factors.front();
    Expr rest = exprs.sum(term) - difference;
    if (rest.dependsOn(symbol->self))
      continue;
    SmallVector<Term> solution(rest.terms());
    if (llvm::any_of(solution, [&](const Term &other) {
          return other.coefficient % term.coefficient != 0;
        }))
      continue;
    for (Term &other : solution)
      other.coefficient /= term.coefficient;
    // A solution that may be negative would lose what is known about a size.
    if (Expr solved = exprs.sum(solution); solved.range().lower >= 0) {
      bindings[symbol] = solved;
      hasLearnt = true;
      if (const Atom *kept = solved.asAtom(); kept && kept->isSymbol())
        exprs.assume(*kept, symbol->bounds, symbol->divisor);
      return;
    }
  }
}
