// Finds the algorithm and the schedule of a kernel, and emits the kernel.

#include "raddle/Kernels/Registry.h"

#include "Emit/Algorithm.h"
#include "Emit/Join.h"

namespace raddle {
#define ALGORITHM(family, variable) extern const Algorithm variable;
#include "Algorithms.def"
#undef ALGORITHM
} // namespace raddle

using namespace mlir;
using namespace raddle;

static constexpr std::pair<Family, const Algorithm *> kAlgorithms[] = {
#define ALGORITHM(family, variable) {Family::family, &(variable)},
#include "Algorithms.def"
#undef ALGORITHM
};

LogicalResult raddle::checkRunsOn(Operation *op, const Chip &chip) {
  if (chip.hasFp8 || !familyOfRoot(op) || factorsOf(op).empty() ||
      !isFp8(tensorType(factorsOf(op).front()).getElementType()))
    return success();
  return op->emitOpError() << "needs fp8 tensor cores, which " << chip.name
                           << " lacks; the targets that have them are "
                           << listChips([](const Chip &c) { return c.hasFp8; });
}

using Choice = std::pair<const Algorithm *, ScheduleAttr>;

static FailureOr<Choice> checkPinned(Problem &problem, ScheduleAttr pinned) {
  bool needsGemm = (pinned.getSplit() > 1 || pinned.getPingpong()) &&
                   problem.op.getFamily() != Family::Matmul;
  std::string fault = needsGemm ? "only a dense product takes split or pingpong"
                                : "only products and attention take tma";
  for (auto [family, algorithm] : kAlgorithms) {
    if (needsGemm || family != problem.op.getFamily() ||
        !algorithm->handles(problem.chip, pinned))
      continue;
    fault = algorithm->check(problem, pinned);
    if (fault.empty())
      return Choice(algorithm, pinned);
    break;
  }
  return emitError(problem.op.getLoc())
         << "the " << stringifyFamily(problem.op.getFamily())
         << " kernel cannot use " << pinned << ": " << fault;
}

/// The pinned schedule of a tuned kernel, or else a cost model's.
static FailureOr<Choice> choose(Problem &problem) {
  if (failed(problem.verify()) ||
      (problem.space && failed(checkRunsOn(problem.root(), problem.chip))))
    return failure();
  for (SdpaOp sdpa : problem.op.getOps<SdpaOp>())
    if (std::string why = whyNotFused(sdpa, problem.sizes, problem.chip);
        !why.empty())
      return sdpa.emitOpError() << "must be decomposed, because " << why;
  if (ScheduleAttr pinned = problem.op.getScheduleAttr();
      pinned && problem.variant == Variant::Tuned)
    return checkPinned(problem, pinned);
  for (auto [family, algorithm] : kAlgorithms) {
    if (family != problem.op.getFamily())
      continue;
    // The cost model tries out assumptions that the kernel may not need.
    Problem trial = problem;
    if (ScheduleAttr schedule = algorithm->choose(trial))
      return Choice(algorithm, schedule);
  }
  return problem.op.emitOpError()
         << "has no algorithm that chooses a schedule for it";
}

/// The same tile for the warps of a tail, if their registers hold it.
static ScheduleAttr narrowToTail(Problem problem, Choice choice) {
  constexpr int64_t kMostForThread = 64;
  auto [algorithm, schedule] = choice;
  auto narrow = ScheduleAttr::get(schedule.getContext(), schedule.getTile(),
                                  kTailWarps, /*stages=*/1);
  bool fits = !problem.fixesOrder() &&
              llvm::product_of(schedule.getTile()) <=
                  kMostForThread * kTailWarps * kWarpSize &&
              algorithm->check(problem, narrow).empty();
  return fits ? narrow : schedule;
}

LogicalResult raddle::chooseSchedule(KernelOp kernel, SizeAnalysis &sizes,
                                     const Chip &chip) {
  Problem problem(kernel, sizes, chip, Variant::Tuned);
  FailureOr<Choice> choice = choose(problem);
  if (failed(choice))
    return failure();
  auto [algorithm, schedule] = *choice;
  if (!kernel.getScheduleAttr() && mayBeTail(kernel, sizes, chip))
    schedule = narrowToTail(problem, *choice);
  if (algorithm->remark)
    algorithm->remark(problem);
  if (algorithm->alternatives && !kernel.getScheduleAttr())
    if (auto others = llvm::to_vector_of<Attribute>(
            algorithm->alternatives(problem, schedule));
        !others.empty())
      kernel->setAttr(RaddleDialect::kAlternativesAttr,
                      ArrayAttr::get(kernel.getContext(), others));
  kernel.setScheduleAttr(schedule);
  return success();
}

static FailureOr<TileKernel> emit(Problem &problem, Choice choice) {
  KernelBuilder k(problem, choice.first->name, choice.second);
  choice.first->emit(k);
  return k.finish();
}

FailureOr<TileKernel> raddle::buildTileKernel(KernelOp kernel,
                                              SizeAnalysis &sizes,
                                              const Chip &chip, Variant variant,
                                              Sharing sharing) {
  Problem problem(kernel, sizes, chip, variant);
  problem.sharing = sharing;
  FailureOr<Choice> choice = choose(problem);
  if (failed(choice))
    return failure();
  return emit(problem, *choice);
}

/// Adds a variant for each of the kernel's alternative schedules.
static LogicalResult addAlternatives(Problem &problem, Variants &variants) {
  auto schedules =
      problem.op->getAttrOfType<ArrayAttr>(RaddleDialect::kAlternativesAttr);
  if (!schedules)
    return success();
  Problem first = problem;
  FailureOr<Choice> chosen = choose(first);
  if (failed(chosen))
    return failure();
  const Algorithm *algorithm = chosen->first;
  SmallVector<ScheduleAttr> all = {chosen->second};
  SmallVector<Choice> others;
  for (ScheduleAttr schedule : schedules.getAsRange<ScheduleAttr>()) {
    Problem trial = problem;
    FailureOr<Choice> choice = checkPinned(trial, schedule);
    if (failed(choice))
      return failure();
    if (choice->first->excess != algorithm->excess || !algorithm->excess)
      return problem.op.emitOpError()
             << "cannot have the alternative " << schedule;
    all.push_back(schedule);
    others.push_back(*choice);
  }
  for (auto [own, schedule] : others) {
    Problem guarded = problem, trial = problem;
    guarded.guard.excess = algorithm->excess(trial, schedule, all);
    FailureOr<TileKernel> built = emit(guarded, {own, schedule});
    if (failed(built))
      return failure();
    variants.emplace_back(Variant::Tuned, std::move(*built));
  }
  return success();
}

FailureOr<Variants> raddle::buildVariants(KernelOp kernel, SizeAnalysis &sizes,
                                          const Chip &chip) {
  Variants variants;
  if (llvm::all_of(kernel.getResults(),
                   [&](Value result) { return sizes.elementsOf(result) == 0; }))
    return variants;
  if (Problem problem(kernel, sizes, chip, Variant::Tuned);
      failed(addAlternatives(problem, variants)))
    return failure();
  for (Variant variant : {Variant::Tuned, Variant::Short, Variant::General}) {
    if (variant == Variant::Short && variants.back().second.guard.large.empty())
      continue;
    FailureOr<TileKernel> built = buildTileKernel(kernel, sizes, chip, variant);
    if (failed(built))
      return failure();
    if (variants.emplace_back(variant, std::move(*built)).second.guard.empty())
      break;
  }
  return variants;
}
