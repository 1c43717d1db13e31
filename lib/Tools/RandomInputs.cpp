#include "raddle/Tools/RandomInputs.h"

#include "raddle/Analysis/IndexMaps.h"
#include "raddle/Analysis/Indexing.h"
#include "raddle/Tools/ConcreteSizes.h"
#include "raddle/Tools/Source.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>
#include <numeric>
#include <random>

using namespace mlir;
using namespace raddle;

namespace {

/// The standard's distributions differ between libraries; its engines do not.
class Random {
public:
  Random(uint64_t seed, uint64_t stream) {
    std::seed_seq sequence = {seed, seed >> 32, stream};
    engine.seed(sequence);
  }

  /// In [0, count).
  int64_t below(int64_t count) { return engine() % count; }
  /// In [0, 1).
  double uniform() { return double(engine() >> 11) * 0x1p-53; }
  double normal() {
    double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

private:
  std::mt19937_64 engine;
};

struct Range {
  double low;
  double high;
};

constexpr Range positive = {0.5, 2};
constexpr Range divisor = {1, 9};
constexpr Range integers = {-100, 100};

/// What an argument's uses ask of its values.
struct Domain {
  /// Without a range, floats are normal.
  std::optional<Range> range;
  /// Multiplies floats.
  double scale = 1;
  /// Whether integers should all differ, if the range allows.
  bool isUnique = false;
  /// Whether the elements should rise.
  bool isSorted = false;
};

/// The operand of a view or a cast, or null.
Value lookThrough(Value value) {
  Operation *op = value.getDefiningOp();
  bool keepsValues = isa_and_present<ReshapeOp, TransposeOp, BroadcastOp,
                                     SliceOp, PadOp, CastOpInterface>(op) &&
                     op->getNumOperands() && !isa<arith::BitcastOp>(op);
  return keepsValues ? op->getOperand(0) : Value();
}

/// The index arrays of a matrix with uneven block rows, some of them empty.
struct SparseStructure {
  SparseStructure(int64_t rows, int64_t columns, int64_t blocks,
                  Random &random) {
    // Each block goes to a row near the start of a random order. A full row
    // passes it on, until all are full and columns must repeat.
    std::vector<int64_t> order = shuffled(rows, random), counts(rows);
    for (int64_t block = 0; block < blocks; ++block) {
      int64_t place = random.below(1 + random.below(rows));
      while (block / rows < columns && counts[order[place]] == columns)
        place = (place + 1) % rows;
      ++counts[order[place]];
    }
    for (int64_t count : counts) {
      std::vector<int64_t> choice = shuffled(columns, random);
      for (int64_t i = 0; i < count; ++i)
        col.push_back(choice[i % columns]);
      std::sort(col.begin() + crow.back(), col.end());
      crow.push_back(crow.back() + count);
    }
  }

  static std::vector<int64_t> shuffled(int64_t count, Random &random) {
    std::vector<int64_t> values(count);
    std::iota(values.begin(), values.end(), 0);
    for (int64_t i = 1; i < count; ++i)
      std::swap(values[i], values[random.below(i + 1)]);
    return values;
  }

  std::vector<int64_t> crow = {0};
  std::vector<int64_t> col;
};

class Generator {
public:
  Generator(func::FuncOp function, std::vector<ArgumentType> &types,
            uint64_t seed)
      : function(function), types(types), seed(seed), sizes(function, types),
        domains(types.size()) {}

  std::vector<HostTensor> run() {
    function.walk([&](Operation *op) { constrainOperands(op); });
    for (size_t index = 0; index < types.size(); ++index)
      inputs.push_back(draw(index));
    fillSparseIndices();
    for (auto [number, input] : llvm::enumerate(inputs))
      repeatAlongZeroStrides(number, input);
    return std::move(inputs);
  }

private:
  std::optional<unsigned> argumentNumber(Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || argument.getOwner() != &function.front())
      return std::nullopt;
    return argument.getArgNumber();
  }

  Domain *domainOf(Value value) {
    while (Value operand = lookThrough(value))
      value = operand;
    std::optional<unsigned> number = argumentNumber(value);
    return number ? &domains[*number] : nullptr;
  }

  void limit(Value value, Range range) {
    Domain *domain = value ? domainOf(value) : nullptr;
    if (!domain)
      return;
    Range known = domain->range.value_or(range);
    Range both = {std::max(known.low, range.low),
                  std::min(known.high, range.high)};
    domain->range = both.low <= both.high ? both : known;
  }

  void keepSorted(Value value) {
    if (Domain *domain = domainOf(value))
      domain->isSorted = true;
  }

  /// The size of dimension `dim`, which counts from the end if negative.
  int64_t sizeOf(Value tensor, int64_t dim) {
    auto shape = sizes.shapeOf(tensor);
    return shape ? (*shape)[dim < 0 ? dim + shape->size() : dim] : 0;
  }

  /// Weights are scaled as a network's are, so that a chain of products neither
  /// overflows nor turns a softmax into an argmax.
  void scaleAsWeight(Value weight, int64_t terms) {
    if (Domain *domain = domainOf(weight); domain && terms > 0)
      domain->scale = 1 / std::sqrt(double(terms));
  }

  void constrainOperands(Operation *op) {
    using namespace arith;
    using namespace math;
    auto limitOperand = [&](unsigned number, Range range) {
      return [=, this](auto) { limit(op->getOperand(number), range); };
    };
    if (Value ends = endsOf(op)) {
      limit(ends, {0, double(sizeOf(op->getOperand(0), -2))});
      keepSorted(ends);
    }
    TypeSwitch<Operation *>(op)
        .Case<DivSIOp, DivUIOp, CeilDivSIOp, CeilDivUIOp, FloorDivSIOp, RemSIOp,
              RemUIOp>(limitOperand(1, divisor))
        .Case<ShLIOp, ShRSIOp, ShRUIOp, IPowIOp>(limitOperand(1, {0, 7}))
        .Case<FPowIOp>(limitOperand(1, {0, 3}))
        .Case<DivFOp, RemFOp>(limitOperand(1, positive))
        .Case<SqrtOp, RsqrtOp, LogOp, Log2Op, Log10Op, Log1pOp, PowFOp>(
            limitOperand(0, positive))
        .Case<FPToUIOp>(limitOperand(0, {0, integers.high}))
        .Case<AcosOp, AsinOp, AtanhOp>(limitOperand(0, {-0.9, 0.9}))
        .Case<AcoshOp>(limitOperand(0, {1, 4}))
        .Case([&](SearchOp search) { keepSorted(search.getSorted()); })
        .Case([&](SampleOp sample) {
          limit(sample.getTemperature(), positive);
          limit(sample.getTopP(), {0.5, 1.1});
        })
        .Case<BmmOp, MatmulOp, GroupedMmOp>([&](auto product) {
          scaleAsWeight(product.getRhs(), sizeOf(product.getLhs(), -1));
        })
        .Case([&](SdpaOp sdpa) {
          limit(sdpa.getLengths(), {0, double(sizeOf(sdpa.getKey(), -2))});
        })
        .Case([&](ConvOp conv) {
          scaleAsWeight(conv.getWeight(),
                        conv.getWeight().getType().getNumElements() /
                            conv.getOutputChannels());
        })
        .Case<GatherOp, ScatterOp>([&](auto) { limitIndices(op); })
        .Case([&](ScanOp scan) {
          if (scan.getKind() == ReduceKind::Prod)
            limitFactors(scan.getInput(), scan.getDimAttr().getInt());
        })
        .Case([&](AddmmBsrOp addmm) {
          scaleAsWeight(addmm.getValues(), sizeOf(addmm.getDense(), 0));
        })
        .Case([&](QuantizeFp8RowwiseOp quantize) {
          limit(quantize.getBound(), positive);
        })
        .Case([&](Fp8RowwiseMmOp product) {
          limit(product.getLhsScale(), positive);
          limit(product.getRhsScale(), positive);
          scaleAsWeight(product.getRhsScale(), sizeOf(product.getLhs(), -1));
        })
        .Case([&](QuantizedMmOp product) {
          if (getElementTypeOrSelf(product.getScales()).isInteger())
            limit(product.getScales(), {118, 124});
          else
            scaleAsWeight(product.getScales(),
                          16 * sizeOf(product.getLhs(), -1));
        })
        .Case([&](MxMmOp product) {
          if (product.getBlockSize() == 32)
            for (Value exponents : product.getOperands().drop_front(2))
              limit(exponents, {122, 127});
        })
        .Case([&](ReduceOp reduce) {
          if (reduce.getKind() == ReduceKind::Prod)
            limitFactors(reduce.getInput(), reduce.getDims());
        });
  }

  /// A long product of ordinary numbers is 0, which would hide any fault.
  void limitFactors(Value factors, ArrayRef<int64_t> dims) {
    if (!isa<FloatType>(getElementTypeOrSelf(factors)))
      return;
    double count = 1;
    for (int64_t dim : dims)
      count *= double(sizeOf(factors, dim));
    double spread = 1 / std::sqrt(count + 1);
    limit(factors, {1 - spread, 1 + spread});
  }

  void limitIndices(Operation *op) {
    Indexing indexing = Indexing::of(op).value();
    auto scatter = dyn_cast<ScatterOp>(op);
    for (auto [dim, index] : llvm::zip_equal(indexing.dims, indexing.indices)) {
      auto size = double(sizeOf(indexing.table->get(), dim));
      bool isUnique = scatter && scatter.getUnique();
      limitIndex(index.get(),
                 {indexing.wraps && !isUnique ? -size : 0, size - 1});
      if (Domain *domain = domainOf(index.get()))
        domain->isUnique |= isUnique;
    }
  }

  /// Limits what `index` is picked from, or the start of `start + iota`.
  void limitIndex(Value index, Range range) {
    auto source = [](Value value) {
      while (Value operand = lookThrough(value))
        value = operand;
      return value.getDefiningOp();
    };
    Operation *op = source(index);
    if (!op)
      return limit(index, range);
    if (isa<GatherOp>(op))
      limitIndex(op->getOperand(0), range);
    if (isa<ConcatOp, arith::SelectOp>(op))
      for (Value choice :
           op->getOperands().drop_front(isa<arith::SelectOp>(op)))
        limitIndex(choice, range);
    if (!isa<arith::AddIOp>(op))
      return;
    for (unsigned side : {0, 1}) {
      Operation *other = source(op->getOperand(side));
      auto iota = dyn_cast_if_present<IotaOp>(other);
      APInt reach(64, iota
                          ? std::max<int64_t>(
                                sizeOf(iota, iota.getDimAttr().getInt()) - 1, 0)
                          : 0);
      if (iota || (other && matchPattern(other, m_ConstantInt(&reach))))
        limitIndex(op->getOperand(1 - side),
                   {std::max(range.low, 0.0),
                    range.high - reach.signedRoundToDouble()});
    }
  }

  /// Elements that share their memory must be equal.
  void repeatAlongZeroStrides(unsigned number, HostTensor &input) {
    auto layout = function.getArgAttrOfType<StridedLayoutAttr>(
        number, RaddleDialect::kStridesAttr);
    if (!layout)
      return;
    size_t inner = byteWidth(input.type);
    for (auto [size, stride] :
         llvm::reverse(llvm::zip_equal(input.shape, layout.getStrides()))) {
      for (size_t byte = 0; stride == 0 && byte < input.data.size(); ++byte)
        input.data[byte] = input.data[byte - byte / inner % size * inner];
      inner *= size;
    }
  }

  HostTensor draw(size_t index) {
    auto tensor = HostTensor::zeros(types[index].element, types[index].shape);
    Random random(seed, index);
    auto [range, scale, isUnique, isSorted] = domains[index];
    int64_t count = tensor.numElements();
    auto fill = [&](auto next, auto set) {
      std::vector<decltype(next(0))> numbers;
      for (int64_t i = 0; i < count; ++i)
        isSorted ? numbers.push_back(next(i)) : (tensor.*set)(i, next(i));
      llvm::sort(numbers);
      for (auto [i, number] : llvm::enumerate(numbers))
        (tensor.*set)(static_cast<int64_t>(i), number);
      return std::move(tensor);
    };
    if (isFloat(tensor.type))
      return fill(
          [&](int64_t) {
            return scale *
                   (range ? std::lerp(range->low, range->high, random.uniform())
                          : random.normal());
          },
          &HostTensor::setFloat);
    Range bounds = range.value_or(integers);
    auto low = static_cast<int64_t>(std::ceil(bounds.low));
    auto high = std::max(low, static_cast<int64_t>(bounds.high));
    if (tensor.type == ElementType::I1) {
      low = std::clamp<int64_t>(low, 0, 1);
      high = 1;
    }
    int64_t choices = high - low + 1;
    std::vector<int64_t> order =
        SparseStructure::shuffled(isUnique ? choices : 0, random);
    return fill(
        [&](int64_t i) {
          return low + (isUnique ? order[i % choices] : random.below(choices));
        },
        &HostTensor::setInteger);
  }

  void fillSparseIndices() {
    // Widest first: where products share indices, the narrowest's suit them
    // all.
    std::multimap<int64_t, AddmmBsrOp, std::greater<>> byColumns;
    function.walk([&](AddmmBsrOp addmm) {
      int64_t width = std::max<int64_t>(sizeOf(addmm.getValues(), 2), 1);
      byColumns.emplace(sizeOf(addmm.getDense(), 0) / width, addmm);
    });
    Random random(seed, types.size());
    for (auto [columns, addmm] : byColumns) {
      int64_t rows = std::max<int64_t>(sizeOf(addmm.getCrow(), 0) - 1, 0);
      int64_t blocks = rows && columns ? sizeOf(addmm.getCol(), 0) : 0;
      SparseStructure structure(rows, columns, blocks, random);
      for (auto [position, value] : llvm::enumerate(structure.crow))
        store(addmm.getCrow(), position, value);
      for (auto [position, value] : llvm::enumerate(structure.col))
        store(addmm.getCol(), position, value);
    }
  }

  /// Sets the element of an argument that is at row-major `position` in `view`.
  void store(Value view, int64_t position, int64_t value) {
    if (std::optional<unsigned> number = argumentNumber(view)) {
      HostTensor &input = inputs[*number];
      if (position < 0 || position >= input.numElements())
        return;
      if (isFloat(input.type))
        input.setFloat(position, double(value));
      else
        input.setInteger(position, value);
    } else if (Value operand = lookThrough(view)) {
      store(operand, positionInOperand(view.getDefiningOp(), position), value);
    }
  }

  /// -1 for an element that the operand does not hold.
  int64_t positionInOperand(Operation *view, int64_t position) {
    if (isa<ReshapeOp, CastOpInterface>(view))
      return position;
    auto from = sizes.shapeOf(view->getOperand(0));
    auto to = sizes.shapeOf(view->getResult(0));
    if (!from || !to || position < 0 || position >= computeProduct(*to))
      return -1;
    Exprs index = delinearize(sizes.analysis.context().constant(position),
                              sizes.analysis.sizesOf(view->getResult(0)));
    int64_t result = 0;
    for (auto [size, at] :
         llvm::zip_equal(*from, operandIndex(sizes.analysis,
                                             view->getOpOperand(0), index))) {
      int64_t coordinate = sizes.evaluate(at).value_or(-1);
      if (coordinate < 0 || coordinate >= size)
        return -1;
      result = result * size + coordinate;
    }
    return result;
  }

  func::FuncOp function;
  const std::vector<ArgumentType> &types;
  uint64_t seed;
  ConcreteSizes sizes;
  std::vector<Domain> domains;
  std::vector<HostTensor> inputs;
};

} // namespace

std::vector<HostTensor>
raddle::makeRandomInputs(func::FuncOp function, std::vector<ArgumentType> types,
                         uint64_t seed) {
  OwningOpRef<ModuleOp> inlined;
  if (!function.getOps<func::CallOp>().empty()) {
    inlined = function->getParentOfType<ModuleOp>().clone();
    PassManager passes(function.getContext());
    passes.addPass(createInlinerPass({}, [](OpPassManager &) {}));
    orThrow(passes.run(*inlined));
    function = inlined->lookupSymbol<func::FuncOp>(function.getName());
  }
  return Generator(function, types, seed).run();
}
