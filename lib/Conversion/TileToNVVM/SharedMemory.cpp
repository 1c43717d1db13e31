// Accesses to swizzled shared tiles.

#include "Lowering.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::tile;

namespace {

/// A row and a column that differ between threads, each an i32 or null for 0.
using Origin = std::array<Value, 2>;

/// The addresses of the elements at constant distances from an origin.
class SharedAddresses {
public:
  SharedAddresses(Lowering &l, Value shared, Origin origin)
      : l(l), type(cast<SharedType>(shared.getType())),
        base(l.registersOf(shared).front()), origin(origin) {}

  Value at(Point point) {
    int64_t width = type.getPanelBytes();
    int64_t byte = point[type.getAxis()] * bytesOf(type.getElement());
    int64_t line = point[1 - type.getAxis()];
    // The swizzle repeats, so all but a remainder can be an immediate.
    int64_t period = kLineBytes / type.getChunk();
    Value &address = known[{byte % width, line % period}];
    if (!address) {
      address = l.sharedAddress(swizzle(byte % width, line % period), 0);
      if (base.value)
        address =
            l.advance(address, l.resize(base.value, l.getI32Type(), true), 0);
    }
    return l.advance(address, {},
                     base.offset + byte / width * panelSize() +
                         (line - line % period) * width);
  }

private:
  /// The bytes that one wavefront covers.
  static constexpr int64_t kLineBytes = 128;

  int64_t panelSize() const {
    return type.getShape()[1 - type.getAxis()] * type.getPanelBytes();
  }

  Value plus(Value value, int64_t constant) {
    return value && constant == 0 ? value : l.add(value, l.i32(constant));
  }

  Value swizzle(int64_t byteOffset, int64_t lineOffset) {
    int64_t width = type.getPanelBytes();
    Value byte =
        plus(l.scale(origin[type.getAxis()], bytesOf(type.getElement())),
             byteOffset);
    Value line = plus(origin[1 - type.getAxis()], lineOffset);
    Value within = l.bits(byte, 0, width);
    if (width > type.getChunk()) {
      Value phase = l.bits(line, llvm::Log2_64(kLineBytes / width),
                           width / type.getChunk());
      within = l.pure<LLVM::XOrOp>(within, l.scale(phase, type.getChunk()));
      if (type.getChunk() > kVectorBytes)
        within = l.pure<LLVM::XOrOp>(
            within, l.scale(l.bits(phase, 0, 2), kVectorBytes));
    }
    Value offset = l.add(l.scale(line, width), within);
    if (panelSize() == type.getBytes())
      return offset;
    Value panel = l.with<LLVM::LShrOp>(byte, llvm::Log2_64(width));
    return l.add(offset, l.scale(panel, panelSize()));
  }

  Lowering &l;
  SharedType type;
  Register base;
  Origin origin;
  DenseMap<std::pair<int64_t, int64_t>, Value> known;
};

} // namespace

static Origin threadOrigin(Lowering &l, const Distribution &distribution,
                           int64_t fromThread = 1) {
  return {l.originOf(distribution, kRows, fromThread),
          l.originOf(distribution, kCols, fromThread)};
}

static Point shifted(Point a, Point b) {
  return {a[kRows] + b[kRows], a[kCols] + b[kCols]};
}

/// The longest vector in which `tile` can be read from or written to `shared`.
static int64_t vectorWidth(RankedTensorType tile, SharedType shared) {
  return std::min({layoutOf(tile).getRun(shared.getAxis()),
                   tile.getDimSize(shared.getAxis()),
                   kVectorBytes / bytesOf(shared.getElement())});
}

/// Whether lanes hold 8 contiguous rows of 4 words along `axis`, as `ldmatrix`
/// fills them.
static bool holdsMatrices(RankedTensorType tile, int64_t axis) {
  Distribution distribution(tile);
  int64_t packed = 4 / bytesOf(tile.getElementType());
  ArrayRef<Digit> threads = distribution.threads();
  return threads.size() >= 2 && layoutOf(tile).getRun(axis) == packed &&
         threads[0] == Digit{4, axis, packed} &&
         threads[1] == Digit{8, 1 - axis, 1};
}

/// Whether lanes hold squares of four bytes, as `ldmatrix` transposes pairs of
/// bytes that lie along `axis`.
static bool holdsByteSquares(RankedTensorType tile, int64_t axis) {
  Distribution distribution(tile);
  ArrayRef<Digit> threads = distribution.threads();
  return bytesOf(tile.getElementType()) == 1 && threads.size() >= 2 &&
         layoutOf(tile).getRun(kRows) == 2 &&
         layoutOf(tile).getRun(kCols) == 2 &&
         threads[0] == Digit{4, 1 - axis, 2} && threads[1] == Digit{8, axis, 2};
}

/// The registers of each such square, in the order of its word.
static SmallVector<size_t> inSquares(const Distribution &distribution,
                                     int64_t axis) {
  SmallVector<size_t> order;
  for (size_t number : distribution.inRuns(1 - axis, 2)) {
    Point point = distribution.registers()[number];
    if (point[axis]++ % 2 == 0)
      order.append({number, distribution.find(point).value()});
  }
  return order;
}

/// Calls `move` with the address and the size of each group of the matrices at
/// `corners`, with as few groups as there can be.
static void forEachMatrixGroup(Lowering &l, Value shared, Origin origin,
                               ArrayRef<Point> corners,
                               function_ref<void(Value, size_t)> move) {
  int64_t across = 1 - cast<SharedType>(shared.getType()).getAxis();
  origin[across] = l.add(origin[across], l.bits(l.threadId(), 0, 8));
  // Lanes 8 to 31 address the rows of the other matrices of a group, so all
  // groups must have the same arrangement.
  size_t group = 1;
  for (; group < 4 && corners.size() % (2 * group) == 0; group *= 2) {
    Point step =
        shifted(corners[group], {-corners[0][kRows], -corners[0][kCols]});
    if (!llvm::all_of(llvm::seq(corners.size()), [&](size_t i) {
          return (i & group) != 0 ||
                 corners[i + group] == shifted(corners[i], step);
        }))
      break;
    Value chosen = l.bits(l.threadId(), 3 + llvm::Log2_64(group), 2);
    for (int64_t axis : {kRows, kCols})
      origin[axis] = l.add(origin[axis], l.scale(chosen, step[axis]));
  }

  SharedAddresses addresses(l, shared, origin);
  for (size_t first = 0; first < corners.size(); first += group)
    move(addresses.at(corners[first]), group);
}

static Values loadMatrices(Lowering &l, Value shared, Origin origin,
                           ArrayRef<Point> corners, bool transposed) {
  Values words;
  forEachMatrixGroup(
      l, shared, origin, corners, [&](Value address, size_t group) {
        Type type = l.getI32Type();
        if (group > 1)
          type = LLVM::LLVMStructType::getLiteral(
              l.getContext(), SmallVector<Type>(group, type));
        words.append(l.fields(NVVM::LdMatrixOp::create(
            l, type, address, group,
            transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
            NVVM::LdStMatrixShapeAttr::get(l.getContext(), 8, 8),
            NVVM::LdStMatrixEltType::B16)));
      });
  return words;
}

/// Writes a 16-bit tile whose lanes hold matrices along `axis`.
static void storeMatrices(Lowering &l, WriteOp op, int64_t axis) {
  Distribution distribution(op.getValue().getType());
  SmallVector<size_t> order = distribution.inRuns(axis, 2);
  SmallVector<Point> corners;
  for (size_t position = 0; position < order.size(); position += 2)
    corners.push_back(distribution.registers()[order[position]]);
  Values words = l.pack(pick(l.registersOf(op.getValue()), order),
                        l.scalarType(op.getValue().getType()));
  ArrayRef<Value> unwritten = words;
  bool transposed = axis != op.getShared().getType().getAxis();
  forEachMatrixGroup(
      l, op.getShared(), threadOrigin(l, distribution, kWarpSize), corners,
      [&](Value address, size_t group) {
        NVVM::StMatrixOp::create(
            l, address, unwritten.take_front(group),
            transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
            NVVM::LdStMatrixShapeAttr::get(l.getContext(), 8, 8),
            NVVM::LdStMatrixEltType::B16);
        unwritten = unwritten.drop_front(group);
      });
}

void raddle::tile::lower(Lowering &l, ReadOp op) {
  RankedTensorType tile = op.getType();
  SharedType shared = op.getShared().getType();
  Distribution distribution(tile);
  Type element = l.scalarType(tile);

  int64_t axis = shared.getAxis();
  bool squares = holdsByteSquares(tile, axis);
  bool transposed =
      squares || (bytesOf(element) == 2 && holdsMatrices(tile, 1 - axis));
  bool matrices = transposed || holdsMatrices(tile, axis);
  int64_t width = matrices ? 4 / bytesOf(element) : vectorWidth(tile, shared);
  SmallVector<size_t> order =
      squares ? inSquares(distribution, axis)
              : distribution.inRuns(transposed ? 1 - axis : axis, width);

  Origin origin = threadOrigin(l, distribution, matrices ? kWarpSize : 1);
  Point corner = {};
  for (auto [along, offset] :
       llvm::enumerate(std::array<Value, 2>{op.getRow(), op.getCol()})) {
    Register start = l.registersOf(offset).front();
    corner[along] = start.offset;
    if (start.value)
      origin[along] =
          l.add(origin[along], l.resize(start.value, l.getI32Type(), true));
  }
  SmallVector<Point> starts;
  for (size_t position = 0; position < order.size(); position += width)
    starts.push_back(
        shifted(corner, distribution.registers()[order[position]]));

  Values words;
  if (matrices) {
    words = loadMatrices(l, op.getShared(), origin, starts, transposed);
  } else {
    SharedAddresses addresses(l, op.getShared(), origin);
    for (Point start : starts)
      words.append(l.loadWords(addresses.at(start), element, width,
                               /*invariant=*/false));
  }
  Registers registers(order.size());
  for (auto [number, reg] : llvm::zip_equal(order, l.unpack(words, element)))
    registers[number] = reg;
  l.define(op, registers);
}

/// Calls `write` with the address and the register numbers of each run, in one
/// of the threads that hold it.
static void forEachRun(Lowering &l, Type tile, Value shared, int64_t width,
                       function_ref<void(Value, ArrayRef<size_t>)> write) {
  Distribution distribution(tile);
  SmallVector<size_t> order =
      distribution.inRuns(cast<SharedType>(shared.getType()).getAxis(), width);
  l.when(l.isFirstCopy(distribution), [&] {
    SharedAddresses addresses(l, shared, threadOrigin(l, distribution));
    for (size_t position = 0; position < order.size(); position += width)
      write(addresses.at(distribution.registers()[order[position]]),
            ArrayRef(order).slice(position, width));
  });
}

void raddle::tile::lower(Lowering &l, WriteOp op) {
  RankedTensorType tile = op.getValue().getType();
  if (l.chip.hasStmatrix && bytesOf(tile.getElementType()) == 2 &&
      !l.isFirstCopy(Distribution(tile)))
    for (int64_t axis : {kRows, kCols})
      if (holdsMatrices(tile, axis))
        return storeMatrices(l, op, axis);
  forEachRun(
      l, tile, op.getShared(), vectorWidth(tile, op.getShared().getType()),
      [&](Value address, ArrayRef<size_t> run) {
        l.storeWords(address, l.pack(pick(l.registersOf(op.getValue()), run),
                                     l.scalarType(tile)));
      });
}

void raddle::tile::lower(Lowering &l, CopyAsyncOp op) {
  int64_t width = op.getWidthAttr() ? op.getWidthAttr().getInt() : 1;
  int64_t bytes = width * bytesOf(op.getDestination().getType().getElement());
  // Only 16-byte copies can bypass L1.
  auto cache = bytes == kVectorBytes ? NVVM::LoadCacheModifierKind::CG
                                     : NVVM::LoadCacheModifierKind::CA;
  auto copy = [&](Value destination, ArrayRef<size_t> run) {
    Value source = globalAddress(l, op.getBuffer(),
                                 l.registersOf(op.getOffsets())[run.front()]);
    Value sourceBytes;
    if (op.getMask())
      sourceBytes = l.select(l.read(l.registersOf(op.getMask())[run.front()]),
                             l.i32(bytes), l.i32(0));
    NVVM::CpAsyncOp::create(l, destination, source, bytes, cache, sourceBytes);
  };
  // Neighbouring rows each have a swizzle of their own. A branch around a copy
  // is nearly always taken, so those are computed ahead of it and of the loop.
  Type tile = op.getOffsets().getType();
  if (int64_t across = 1 - op.getDestination().getType().getAxis();
      layoutOf(tile).getRun(across) > 1) {
    llvm::SaveAndRestore hoist(l.leavesBranches, true);
    Distribution distribution(tile);
    SharedAddresses addresses(l, op.getDestination(),
                              threadOrigin(l, distribution));
    for (Point point : distribution.registers())
      if (point[1 - across] % width == 0)
        addresses.at(point);
  }
  forEachRun(l, tile, op.getDestination(), width, copy);
}
