#pragma once

#include "Emit/ElementwiseEmitter.h"

#include <set>

namespace raddle {

/// Evaluates an i1 mask on whole tiles of keys without computing its elements.
///
/// The mask is a conjunction of terms. A term is *indexed* if the key enters it
/// only through integer ops that interval arithmetic can follow, from a
/// `raddle.iota` or from *labels*. Those are integers that depend on the key
/// but not on the query, such as the number of its document. What does not
/// depend on the key may be anything.
class IndexMask {
public:
  using Element = TensorElement;
  /// Inclusive bounds. For an i1, they say whether it is always true, and
  /// whether it may be true.
  struct Extremes {
    Val least, most;
  };

  /// A value that `mask` compares the key's position with, and below which it
  /// keeps the keys. It is a guess at the length of a sequence.
  static std::optional<Element> findLimit(Problem &problem, const Element &mask,
                                          Expr key);

  /// `mask.tensor` is null for no mask. The tile's queries are the `rows`,
  /// which lie along the lanes of a warp.
  IndexMask(KernelBuilder &k, const Element &mask, Expr key, Val rows);

  /// The conjunction of the indexed terms, for the tile's queries and the keys
  /// `first` to `last`. Those are scalars, or tiles of several key ranges.
  /// With `readsLabels`, a range has at most `kLabelsAtOnce` keys. Without,
  /// labels may be anything.
  Extremes judge(Val first, Val last, bool readsLabels) const;
  static constexpr int64_t kLabelsAtOnce = 8;

  llvm::SmallVector<Element> indexed, opaque, labels;
  /// Whether hidden keys are likely between visible ones.
  bool hasGaps = false;

private:
  void addTerms(const Element &mask);
  bool uses(const Element &element, Expr variable);
  bool follows(const Element &element);
  Extremes measureLabel(const Element &label, Val first, Val last) const;
  bool isIndexed(const Element &element);
  void measureLeaves(const Element &element, ElementwiseEmitter &queries);
  Extremes extremesOf(const Element &element, Extremes keys,
                      std::map<ElementKey, Extremes> &known) const;

  KernelBuilder &k;
  Expr key;
  std::map<std::pair<ElementKey, unsigned>, bool> users;
  std::map<ElementKey, bool> followed;
  /// The bounds, over the tile's queries, of values that do not depend on the
  /// key.
  std::map<ElementKey, Extremes> leaves;
  std::set<ElementKey> measured;
};

} // namespace raddle
