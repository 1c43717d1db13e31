// `wgmma` and `setmaxnreg`.
//
// Each of four warps has 16 rows of A and D, laid out as in `mma.sync`, with
// D's columns in tiles of 8. A product's shared memory is checked when the last
// warp issues it, and read when the first one waits for it. Each warp's
// accumulators change in its own wait.

#include "Instructions/MatrixOperands.h"
#include "Instructions/Opcodes.h"
#include "Machine/Checks/AsyncRaces.h"
#include "Machine/Cluster.h"

#include <cstring>

namespace raddle::sim {
namespace {

using enum Type;

// A's type is `modes.type` and B's is `modes.sourceType`. `modes.count` is the
// number of tiles.

/// The bits of `modes.variant`.
enum WarpgroupFlag : uint8_t {
  HalfAccumulator = 1,
  Negated = 2,
  TransposedA = 4,
  TransposedB = 8,
  SharedA = 16,
};

constexpr unsigned warpRows = 16, productRows = warpRows * Warpgroup::warps;
constexpr unsigned tileColumns = 8, maxDepth = 32;

unsigned depthOf(Type type) { return depthBytes * 8 / bitsOf(type); }

/// An element of each of a warp's rows.
using Column = float __attribute__((vector_size(warpRows * sizeof(float))));

void readOperand(Product::Operand &operand, Type type, const Block &block) {
  if (!operand.values.empty())
    return;
  operand.values.resize(operand.pieces.size() * pieceBytes * 8 / bitsOf(type));
  toFloats(type, gatherPieces(block, operand.pieces).data(), operand.values);
}

using ColumnsOfA = std::array<std::array<float, warpRows>, maxDepth>;

void readA(const Warp &warp, const ProductQueue::Entry &entry, ColumnsOfA &a) {
  const Modes &modes = entry.instruction->modes;
  unsigned depth = depthOf(modes.type);
  float sign = modes.variant & Negated ? -1 : 1;
  if (modes.variant & SharedA) {
    readOperand(entry.product->a, modes.type, warp.block);
    const std::vector<float> &values = entry.product->a.values;
    unsigned top = warp.index % Warpgroup::warps * warpRows;
    unsigned rowStep = modes.variant & TransposedA ? 1 : depth;
    unsigned depthStep = modes.variant & TransposedA ? productRows : 1;
    for (unsigned k = 0; k < depth; ++k)
      for (unsigned row = 0; row < warpRows; ++row)
        a[k][row] = sign * values[(top + row) * rowStep + k * depthStep];
    return;
  }
  // A register is 8 rows of half the depth, in row-major order.
  std::array<float, size_t(warpRows) * maxDepth> values;
  toFloats(modes.type, &entry.a,
           std::span(values).first(size_t(warpRows) * depth));
  unsigned half = depth / 2;
  for (unsigned side = 0; side < 2; ++side)
    for (unsigned k = 0; k < half; ++k)
      for (unsigned row = 0; row < warpRows; ++row)
        a[side * half + k][row] =
            sign * values[(side * warpRows + row) * half + k];
}

SIM_INLINE Column weave(Column p, Column q, bool high) {
  return high ? __builtin_shufflevector(p, q, 8, 24, 9, 25, 10, 26, 11, 27, 12,
                                        28, 13, 29, 14, 30, 15, 31)
              : __builtin_shufflevector(p, q, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20,
                                        5, 21, 6, 22, 7, 23);
}

/// The sums of one tile, as its four registers hold them.
using Tile = std::array<std::array<float, warpSize>, 4>;

SIM_INLINE void multiplyTile(const ColumnsOfA &a, unsigned depth,
                             const float *b, size_t columnStep,
                             size_t depthStep, Tile &tile) {
  Column sums[tileColumns] = {};
  for (unsigned term = 0; term < depth; ++term) {
    unsigned k = depthOfTerm(term, depth);
    Column rows;
    std::memcpy(&rows, &a[k], sizeof(rows));
    for (unsigned column = 0; column < tileColumns; ++column)
      sums[column] += rows * b[k * depthStep + column * columnStep];
  }
  for (unsigned odd = 0; odd < 2; ++odd) {
    for (unsigned lower = 0; lower < 2; ++lower) {
      Column p = weave(sums[odd], sums[4 + odd], lower);
      Column q = weave(sums[2 + odd], sums[6 + odd], lower);
      Column lanes[2] = {weave(p, q, false), weave(p, q, true)};
      std::memcpy(&tile[2 * lower + odd], &lanes, sizeof(lanes));
    }
  }
}

SIM_INLINE void addTile(Warp &warp, const Instruction &instruction,
                        unsigned index, const Tile &tile, bool accumulates) {
  const Modes modes = instruction.modes;
  unsigned count = modes.variant & HalfAccumulator ? 2 : 4;
  // Sums of fp8 products keep 14 significant bits.
  uint32_t kept = bitsOf(modes.type) == 8 ? ~0U << 10 : ~0U;
  for (size_t i = 0; i < count; ++i) {
    Row &output = *warp.output(instruction, index * count + i);
    Row d = accumulates ? output : Row{};
    if (modes.variant & HalfAccumulator) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        d[lane] = narrow<f16Format, false>(widen<f16Format>(d[lane]) +
                                           tile[2 * i][lane]) |
                  narrow<f16Format, false>(widen<f16Format>(d[lane] >> 16) +
                                           tile[2 * i + 1][lane])
                      << 16;
    } else if (isFloat(modes.type)) {
      for (unsigned lane = 0; lane < warpSize; ++lane)
        d[lane] =
            std::bit_cast<uint32_t>(readLane<float>(&d, lane) + tile[i][lane]) &
            kept;
    } else {
      for (unsigned lane = 0; lane < warpSize; ++lane) {
        int64_t sum = int64_t(int32_t(d[lane])) + int32_t(tile[i][lane]);
        d[lane] = modes.saturateFinite
                      ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX)
                      : sum;
      }
    }
    output = d;
  }
}

SIM_INLINE void multiply(Warp &warp, const ProductQueue::Entry &entry,
                         const ColumnsOfA &a) {
  const Modes &modes = entry.instruction->modes;
  unsigned depth = depthOf(modes.type);
  size_t columnStep = modes.variant & TransposedB ? 1 : depth;
  size_t depthStep =
      modes.variant & TransposedB ? modes.count * tileColumns : 1;
  for (size_t index = 0; index < modes.count; ++index) {
    Tile tile;
    multiplyTile(a, depth,
                 &entry.product->b.values[index * tileColumns * columnStep],
                 columnStep, depthStep, tile);
    addTile(warp, *entry.instruction, index, tile, entry.lanes);
  }
}

void complete(Warp &warp, const ProductQueue::Entry &entry) {
  const Instruction &instruction = *entry.instruction;
  if (!entry.product)
    return instruction.execute(warp, instruction, entry.lanes);
  readOperand(entry.product->b, instruction.modes.sourceType, warp.block);
  alignas(Column) ColumnsOfA a;
  readA(warp, entry, a);
  static const auto run = vectorized<multiply>();
  run(warp, entry, a);
}

/// Finds the pieces of a matrix with `extent` rows of A or columns of B.
void locate(Product::Operand &operand, unsigned extent, bool transposed) {
  SharedMatrix matrix(
      operand.descriptor,
      std::array{16U, 128U, 64U, 32U}[operand.descriptor >> 62]);
  operand.pieces = transposed ? matrix.locate(depthBytes / 2, extent * 2, true)
                              : matrix.locate(extent, depthBytes, false);
}

Warpgroup &warpgroupOf(Warp &warp, const Instruction &instruction) {
  if (warp.index / Warpgroup::warps >= warp.block.warpgroups.size())
    warp.fault("barrier_divergence", instruction, 0,
               "the warp is not in a whole warpgroup");
  return warp.block.warpgroups[warp.index / Warpgroup::warps];
}

uint64_t readDescriptor(Warp &warp, const Instruction &instruction,
                        unsigned position) {
  const Row *rows = warp.input(instruction, position);
  auto descriptor = readLane<uint64_t>(rows, 0);
  uint32_t strays = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    strays |= (rows[0][lane] ^ rows[0][0]) | (rows[1][lane] ^ rows[1][0]);
  if (strays || descriptor >> 49 & 7)
    warp.fault(
        "invalid_operand", instruction, 0,
        strays ? "the lanes of the warp have different descriptors"
               : "the simulator does not support a descriptor's base offset");
  return descriptor;
}

/// All four warps have issued the product.
void start(Warp &warp, Product &product, Agent &agent) {
  const Instruction &instruction = *product.instruction;
  const Modes &modes = instruction.modes;
  Block &block = warp.block;
  unsigned columns = modes.count * tileColumns;
  if (modes.variant & SharedA)
    locate(product.a, productRows, modes.variant & TransposedA);
  locate(product.b, columns, modes.variant & TransposedB);
  block.cluster.enlist(agent, warp, instruction);
  AsyncAccess access(warp, instruction, 0, product.known, agent, product.number,
                     Event::Read);
  for (const Product::Operand *operand : {&product.a, &product.b})
    if (!operand->pieces.empty())
      access.readMatrix(block, operand->pieces, pieceBytes);
  block.counters.tensorFlops +=
      uint64_t(2 * productRows) * columns * depthOf(modes.type);
}

/// Adds the warp to its warpgroup's next product.
std::shared_ptr<Product> join(Warp &warp, const Instruction &instruction) {
  Warpgroup &group = warpgroupOf(warp, instruction);
  uint64_t b = readDescriptor(warp, instruction, DescriptorOfB);
  uint64_t a = instruction.modes.variant & SharedA
                   ? readDescriptor(warp, instruction, FirstOfA)
                   : 0;
  uint32_t number = warp.products.issued++;
  size_t place = group.open.empty() ? 0 : number - group.open.front()->number;
  if (place == group.open.size())
    group.open.push_back(std::make_shared<Product>(Product{
        .instruction = &instruction, .number = number, .a = {a}, .b = {b}}));
  std::shared_ptr<Product> product = group.open[place];
  if (product->instruction != &instruction)
    warp.fault(
        "barrier_divergence", instruction, 0,
        concat("another warp of the warpgroup issues the wgmma at PTX line ",
               product->instruction->line));
  if (product->a.descriptor != a || product->b.descriptor != b)
    warp.fault("invalid_operand", instruction, 0,
               "the warps of the warpgroup have different descriptors");
  if (warp.block.launch.checks != Checks::Off) {
    Clock known = warp.order.snapshot(allLanes);
    if (product->issuedBy)
      known.intersect(product->known);
    product->known = std::move(known);
  }
  if (++product->issuedBy == Warpgroup::warps) {
    group.open.pop_front();
    start(warp, *product, group.agent);
  }
  return product;
}

void issueProduct(Warp &warp, const Instruction &instruction, Mask) {
  ProductQueue &queue = warp.products;
  if (queue.uses.empty())
    warp.fault("missing_wgmma_fence", instruction, 0,
               "the warp has run no wgmma.fence");
  Mask accumulates = trueLanes(*warp.input(instruction, ScaleOfD));
  if (accumulates && accumulates != allLanes)
    warp.fault("invalid_operand", instruction, 0,
               "the lanes of the warp disagree on scale-d");
  uint32_t group = queue.committed + 1;
  ProductQueue::Entry &entry = queue.entries.emplace_back(
      &instruction, join(warp, instruction), group, accumulates);
  for (unsigned i = 0;
       !(instruction.modes.variant & SharedA) && i < entry.a.size(); ++i) {
    entry.a[i] = *warp.input(instruction, FirstOfA + i);
    queue.uses[instruction.inputs[FirstOfA + i]].read = group;
  }
  for (Slot slot : instruction.outputs)
    queue.uses[slot].written = group;
}

void fenceProducts(Warp &warp, const Instruction &, Mask) {
  warp.products.uses.resize(warp.kernel.rows);
}

void commitProducts(Warp &warp, const Instruction &, Mask) {
  ++warp.products.committed;
}

/// Completes the groups up to `due`, unless another warp has yet to issue them.
bool tryToComplete(Warp &warp, uint32_t due) {
  ProductQueue &queue = warp.products;
  auto isDue = [&](const ProductQueue::Entry &entry) {
    return entry.group <= due;
  };
  const Product *last = nullptr;
  for (const ProductQueue::Entry &entry : queue.entries)
    if (isDue(entry) && entry.product)
      last = entry.product.get();
  if (last && last->issuedBy < Warpgroup::warps)
    return false;
  if (last) {
    Agent agent = warpgroupOf(warp, *last->instruction).agent;
    warp.order.learn(allLanes, Agent{agent.entry, last->number + 1});
  }
  for (const ProductQueue::Entry &entry : queue.entries)
    if (isDue(entry))
      complete(warp, entry);
  std::erase_if(queue.entries, isDue);
  queue.completed = std::max(queue.completed, due);
  return true;
}

void awaitProducts(Warp &warp, const Instruction &instruction, Mask) {
  uint32_t committed = warp.products.committed;
  uint32_t due =
      committed - std::min(committed, (*warp.input(instruction, 0))[0]);
  warp.waitUntil(instruction,
                 [&warp, due] { return tryToComplete(warp, due); });
}

/// Emits an instruction for the whole warp that may block it.
void emitBlocking(Decoder &d, Handler handler, uint64_t operand) {
  emitForWholeWarp(d, handler, {}, {d.literal(operand)}, Flow::MeetAligned);
}

/// Takes the shape and the types, and returns the accumulators' type.
Type takeProductForm(Decoder &d) {
  Modes &modes = d.modes;
  Type result = d.takeType({F16, F32, S32});
  Types operands = {U8, S8, E4M3, E5M2, F16, BF16, TF32};
  Type a = modes.type = d.takeType(operands);
  Type b = modes.sourceType = d.takeType(operands);
  if ((bitsOf(a) == 8 ? bitsOf(b) != 8 || isFloat(a) != isFloat(b) : a != b) ||
      isFloat(a) != isFloat(result) ||
      (result == F16 && (a == BF16 || a == TF32)))
    d.unsupported();
  modes.variant = result == F16 ? HalfAccumulator : 0;
  modes.saturateFinite = result == S32 && d.take("satfinite");
  for (modes.count = 1; modes.count <= 32; ++modes.count)
    if ((isFloat(a) || modes.count <= 4 || modes.count % 2 == 0) &&
        d.take(concat("m64n", modes.count * tileColumns, "k", depthOf(a))))
      return result;
  d.fail("there is no such shape for these types");
}

/// Whether an immediate operand is `set` rather than `clear`.
bool isSet(Decoder &d, unsigned position, int64_t clear, int64_t set) {
  auto value = int64_t(d.immediate(position));
  if (value != clear && value != set)
    d.fail(concat("operand ", position + 1, " must be ", clear, " or ", set));
  return value == set;
}

void decodeWarpgroupProduct(Decoder &d) {
  if (d.has("sp"))
    d.unsupported();
  Type result = takeProductForm(d);
  Modes &modes = d.modes;
  bool sharedA = d.operand(1).kind != syntax::Operand::List;
  modes.variant |= sharedA ? SharedA : 0;
  if (result != S32 && isSet(d, 4, 1, -1) != isSet(d, 5, 1, -1))
    modes.variant |= Negated;
  if (bitsOf(modes.type) == 16) {
    modes.variant |= sharedA && isSet(d, 6, 0, 1) ? TransposedA : 0;
    modes.variant |= isSet(d, 6 + sharedA, 0, 1) ? TransposedB : 0;
  }
  std::vector<Slot> inputs = {d.use(2, B64), d.use(3, Pred)};
  std::ranges::copy(sharedA ? d.uses(1, 1, B64) : d.uses(1, 4, B32),
                    std::back_inserter(inputs));
  std::vector<Slot> outputs =
      d.defs(0, modes.count * (result == F16 ? 2 : 4), B32);
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  d.takeOne({"sync"});
  d.takeOne({"aligned"});
  Instruction &instruction = d.emit(issueProduct, outputs, inputs).instruction;
  instruction.flow = Flow::MeetComplete;
  instruction.reads = Reads::Accumulate;
}

void decodeWarpgroup(Decoder &d) {
  d.requireSpecificHopper(false);
  if (d.take("mma_async"))
    decodeWarpgroupProduct(d);
  else if (d.take("wait_group"))
    emitBlocking(d, awaitProducts, d.immediate(0));
  else
    emitForWholeWarp(d,
                     d.takeOne({"fence", "commit_group"}) ? commitProducts
                                                          : fenceProducts,
                     {}, {});
}

/// What each thread starts with: `.maxnreg`, or else the most that could fit.
unsigned initialRegisters(const Launch &launch) {
  const syntax::LaunchBounds &bounds = launch.kernel.bounds;
  uint64_t threads = uint64_t(launch.warpsPerBlock()) * warpSize *
                     std::max(bounds.minBlocks.value_or(1), 1U);
  return bounds.maxRegisters.value_or(
      std::min<uint64_t>(Chip::registersPerBlock / threads, 256) & ~7U);
}

template <bool Increases>
void setRegisters(Warp &warp, const Instruction &instruction, Mask) {
  unsigned wanted = (*warp.input(instruction, 0))[0];
  if (!warp.registers)
    warp.registers = initialRegisters(warp.block.launch);
  if (warp.kernel.bounds.maxRegisters &&
      (Increases ? wanted < warp.registers : wanted > warp.registers))
    warp.fault("invalid_operand", instruction, 0,
               concat("cannot ", Increases ? "raise " : "lower ",
                      warp.registers, " registers to ", wanted));
  warp.waitUntil(instruction, [&warp, wanted] {
    unsigned available = warp.block.spareRegisters + warp.registers;
    if (available < wanted)
      return false;
    warp.block.spareRegisters = available - wanted;
    warp.registers = wanted;
    return true;
  });
}

void decodeSetRegisters(Decoder &d) {
  d.requireSpecificHopper(true);
  d.takeType({U32});
  uint64_t count = d.immediate(0);
  if (count < 24 || count > 256 || count % 8)
    d.fail("the count must be a multiple of 8 from 24 to 256");
  emitBlocking(
      d, d.takeOne({"dec", "inc"}) ? setRegisters<true> : setRegisters<false>,
      count);
}

} // namespace

void addWarpgroupOpcodes(OpcodeTable &table) {
  table.general.insert({
      {"wgmma", decodeWarpgroup},
      {"setmaxnreg", decodeSetRegisters},
  });
}

} // namespace raddle::sim
