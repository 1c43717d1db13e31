#include "raddle/Support/Expr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

using Kind = Atom::Kind;

static bool comesBefore(const Atom *a, const Atom *b) { return a->id < b->id; }

static Term times(ExprContext &context, const Term &a, const Term &b) {
  Term product{context.multiply(a.coefficient, b.coefficient), {}};
  std::ranges::merge(a.factors, b.factors, std::back_inserter(product.factors),
                     comesBefore);
  return product;
}

//===----------------------------------------------------------------------===//
// ExprContext
//===----------------------------------------------------------------------===//

int64_t ExprContext::add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (!llvm::AddOverflow(a, b, result) && result >= -Interval::kUnbounded)
    return result;
  overflow = true;
  return 1;
}

int64_t ExprContext::multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (!llvm::MulOverflow(a, b, result) && result >= -Interval::kUnbounded)
    return result;
  overflow = true;
  return 1;
}

/// Each op may double a formula, and all that follows walks the whole of it.
static constexpr int64_t kLongestFormula = 1 << 18;

/// Takes the terms and atoms of a formula, written out, from `budget`.
static bool fitsIn(int64_t &budget, ArrayRef<Term> terms) {
  for (const Term &term : terms) {
    budget -= 1 + std::ssize(term.factors);
    for (const Atom *atom : term.factors)
      if (budget < 0 ||
          (!atom->isSymbol() && !(fitsIn(budget, atom->lhs.terms()) &&
                                  fitsIn(budget, atom->rhs.terms()))))
        return false;
  }
  return budget >= 0;
}

Expr ExprContext::giveUp() {
  overflow = true;
  return constant(1);
}

Expr ExprContext::unique(SmallVector<Term, 2> terms) {
  if (int64_t budget = kLongestFormula; !fitsIn(budget, terms))
    return giveUp();
  SmallVector<int64_t> key;
  bool varies = false;
  for (const Term &term : terms) {
    key.append({term.coefficient, static_cast<int64_t>(term.factors.size())});
    for (const Atom *factor : term.factors) {
      key.push_back(factor->id);
      varies |= factor->varies();
    }
  }
  if (Expr known = polynomials.lookup(key))
    return known;
  return polynomials[ArrayRef(key).copy(keys)] =
             &storage.emplace_back(this, std::move(terms), varies,
                                   static_cast<unsigned>(storage.size()));
}

Expr ExprContext::makeAtom(Atom atom) {
  atom.id = atoms.size();
  Atom &stored = atoms.emplace_back(std::move(atom));
  return stored.self = unique({Term{1, {&stored}}});
}

Expr ExprContext::constant(int64_t value) {
  SmallVector<Term, 2> terms;
  if (value != 0)
    terms.push_back({add(value, 0), {}});
  return unique(std::move(terms));
}

Expr ExprContext::size(std::string name, bool mayBeNegative) {
  return makeAtom(
      {.kind = Kind::Size,
       .name = std::move(name),
       .bounds = mayBeNegative ? Interval() : Interval{.lower = 0}});
}

Expr ExprContext::variable(std::string name, Expr extent) {
  if (extent == 1)
    return constant(0);
  return makeAtom(
      {.kind = Kind::Variable, .lhs = extent, .name = std::move(name)});
}

Expr ExprContext::operation(Kind kind, Expr lhs, Expr rhs, const void *table) {
  Expr &expr = operations[{kind, lhs.id(), rhs.id(), table}];
  if (!expr)
    expr = makeAtom({.kind = kind, .lhs = lhs, .rhs = rhs, .table = table});
  return expr;
}

Expr ExprContext::product(ArrayRef<Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), constant(1),
                         std::multiplies<>());
}

void ExprContext::assume(const Atom &symbol, Interval bounds, int64_t divisor) {
  Atom &atom = atoms[symbol.id];
  atom.bounds = {std::max(atom.bounds.lower, bounds.lower),
                 std::min(atom.bounds.upper, bounds.upper)};
  atom.divisor =
      multiply(atom.divisor, divisor / std::gcd(atom.divisor, divisor));
}

/// Turns `m * (x mod d) + m * d * (x / d)` into `m * x`, which undoes the split
/// of an index by a reshape. Null if `sum` has no such pair.
static Expr rejoinDivision(Expr sum) {
  ExprContext &context = sum.context();
  auto contains = [&](const Term &wanted) {
    return llvm::any_of(sum.terms(), [&](const Term &term) {
      return term.coefficient == wanted.coefficient &&
             term.factors == wanted.factors;
    });
  };
  for (const Term &term : sum.terms()) {
    for (auto [position, atom] : llvm::enumerate(term.factors)) {
      if (atom->kind != Kind::Mod || !atom->varies() || sum.terms().size() < 2)
        continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + position);
      Expr quotient = context.operation(Kind::Div, atom->lhs, atom->rhs);
      Expr partner = context.sum(scale) * atom->rhs * quotient;
      if (!llvm::all_of(partner.terms(), contains))
        continue;
      Expr joined = context.sum(scale) * atom->lhs;
      SmallVector<Term> terms(sum.terms());
      terms.push_back({-term.coefficient, term.factors});
      for (const Term &part : partner.terms())
        terms.push_back({-part.coefficient, part.factors});
      llvm::append_range(terms, joined.terms());
      return context.sum(terms);
    }
  }
  return {};
}

Expr ExprContext::sum(ArrayRef<Term> unsorted) {
  SmallVector<Term> sorted(unsorted);
  llvm::sort(sorted, [](const Term &a, const Term &b) {
    return std::ranges::lexicographical_compare(a.factors, b.factors,
                                                comesBefore);
  });
  SmallVector<Term, 2> terms;
  for (Term &term : sorted) {
    if (!terms.empty() && terms.back().factors == term.factors)
      terms.back().coefficient =
          add(terms.back().coefficient, term.coefficient);
    else
      terms.push_back(std::move(term));
  }
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
  Expr expr = unique(std::move(terms));
  Expr rejoined = rejoinDivision(expr);
  return rejoined ? rejoined : expr;
}

//===----------------------------------------------------------------------===//
// Ranges
//===----------------------------------------------------------------------===//

static bool isUnbounded(int64_t bound) {
  return std::abs(bound) == Interval::kUnbounded;
}

static int64_t saturate(__int128 value) {
  return static_cast<int64_t>(
      std::clamp<__int128>(value, -Interval::kUnbounded, Interval::kUnbounded));
}

static Interval rangeOfSum(Interval a, Interval b) {
  constexpr int64_t kNone = Interval::kUnbounded;
  return {std::min(a.lower, b.lower) == -kNone
              ? -kNone
              : saturate(static_cast<__int128>(a.lower) + b.lower),
          std::max(a.upper, b.upper) == kNone
              ? kNone
              : saturate(static_cast<__int128>(a.upper) + b.upper)};
}

static Interval rangeOfProduct(Interval a, Interval b) {
  auto corner = [](__int128 x, int64_t y) { return saturate(x * y); };
  auto [lower, upper] =
      std::minmax({corner(a.lower, b.lower), corner(a.lower, b.upper),
                   corner(a.upper, b.lower), corner(a.upper, b.upper)});
  return {lower, upper};
}

static Interval rangeOf(const Atom &atom) {
  if (atom.kind == Kind::Size)
    return atom.bounds;
  auto below = [](int64_t limit) -> Interval {
    return {0, isUnbounded(limit) ? limit : std::max<int64_t>(limit - 1, 0)};
  };
  Interval a = atom.lhs.range();
  if (atom.kind == Kind::Variable)
    return below(a.upper);
  Interval b = atom.rhs.range();
  switch (atom.kind) {
  case Kind::Div: {
    int64_t divisor = std::max<int64_t>(b.lower, 1);
    int64_t upper = isUnbounded(a.upper) ? a.upper : a.upper / divisor;
    return {a.lower < 0 ? a.lower : 0, std::max<int64_t>(upper, 0)};
  }
  case Kind::Mod:
  case Kind::Lookup:
    return below(b.upper);
  case Kind::Min:
    return {std::min(a.lower, b.lower), std::min(a.upper, b.upper)};
  default:
    return {std::max(a.lower, b.lower), std::max(a.upper, b.upper)};
  }
}

Interval Expr::range() const {
  Interval total{0, 0};
  for (const Term &term : terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const Atom *factor : term.factors)
      product = rangeOfProduct(product, rangeOf(*factor));
    total = rangeOfSum(total, product);
  }
  return total;
}

/// Splits `a` into `quotient * b + rest`, by the terms that `b` divides.
static std::pair<Expr, Expr> divideTerms(Expr a, Expr b) {
  ExprContext &context = a.context();
  if (a == b)
    return {context.constant(1), context.constant(0)};
  if (b.terms().size() != 1)
    return {context.constant(0), a};
  const Term &divisor = b.terms().front();
  SmallVector<Term> quotient;
  SmallVector<Term> rest;
  for (const Term &term : a.terms()) {
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, comesBefore)) {
      rest.push_back(term);
      continue;
    }
    Term &part = quotient.emplace_back();
    part.coefficient = term.coefficient / divisor.coefficient;
    std::ranges::set_difference(term.factors, divisor.factors,
                                std::back_inserter(part.factors), comesBefore);
  }
  return {context.sum(quotient), context.sum(rest)};
}

static Expr upperBoundOf(const Atom &atom) {
  if (!atom.varies())
    return atom.self;
  if (atom.kind == Kind::Variable)
    return atom.lhs - 1;
  if (atom.rhs.varies())
    return {};
  if (atom.kind == Kind::Mod || atom.kind == Kind::Lookup)
    return atom.rhs - 1;
  Expr lhs = upperBound(atom.lhs);
  if (!lhs || atom.kind != Kind::Div)
    return {};
  auto [quotient, rest] = divideTerms(lhs + 1, atom.rhs);
  return rest == 0 ? quotient - 1 : floorDiv(lhs, atom.rhs);
}

Expr raddle::upperBound(Expr a) {
  ExprContext &context = a.context();
  if (!a.varies())
    return a;
  SmallVector<Term> total;
  for (const Term &term : a.terms()) {
    if (!term.varies()) {
      total.push_back(term);
      continue;
    }
    if (llvm::any_of(term.factors, [](const Atom *factor) {
          return rangeOf(*factor).lower < 0;
        }))
      return {};
    if (term.coefficient < 0)
      continue;
    Expr product = context.constant(term.coefficient);
    for (const Atom *factor : term.factors) {
      Expr bound = upperBoundOf(*factor);
      if (!bound)
        return {};
      product = product * bound;
    }
    llvm::append_range(total, product.terms());
  }
  return context.sum(total);
}

bool raddle::isAtMost(Expr a, Expr b) {
  Expr excess = upperBound(a - b);
  return excess && excess.range().upper <= 0;
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Expr raddle::operator+(Expr a, Expr b) {
  // Most sizes are static, and then this is most of the compiler's arithmetic.
  if (auto x = a.asConstant(), y = b.asConstant(); x && y)
    return a.context().constant(a.context().add(*x, *y));
  SmallVector<Term> terms(a.terms());
  llvm::append_range(terms, b.terms());
  return a.context().sum(terms);
}

Expr raddle::operator*(Expr a, Expr b) {
  if (auto x = a.asConstant(), y = b.asConstant(); x && y)
    return a.context().constant(a.context().multiply(*x, *y));
  SmallVector<Term> terms;
  int64_t budget = kLongestFormula;
  for (const Term &left : a.terms()) {
    for (const Term &right : b.terms()) {
      terms.push_back(times(a.context(), left, right));
      if (budget -= 1 + std::ssize(terms.back().factors); budget < 0)
        return a.context().giveUp();
    }
  }
  return a.context().sum(terms);
}

static std::pair<Expr, Expr> divMod(Expr a, Expr b) {
  ExprContext &context = a.context();
  Expr zero = context.constant(0);
  if (b == 0)
    return {zero, a};
  std::optional<int64_t> divisor = b.asConstant();
  if (std::optional<int64_t> dividend = a.asConstant(); dividend && divisor) {
    Expr quotient =
        context.constant(llvm::divideFloorSigned(*dividend, *divisor));
    return {quotient, a - quotient * b};
  }
  auto [quotient, rest] = divideTerms(a, b);
  // Kernels divide unsigned numbers, so what is left must not be negative.
  if (rest.range().lower < 0)
    std::tie(quotient, rest) = std::pair(zero, a);
  if (rest == 0 || (rest.range().lower >= 0 && isAtMost(rest + 1, b)))
    return {quotient, rest};
  if (divisor && rest.asConstant())
    return {quotient + floorDiv(rest, b), mod(rest, b)};
  bool exact = divisor && rest.knownDivisor() % *divisor == 0;
  return {quotient + context.operation(Kind::Div, rest, b),
          exact ? zero : context.operation(Kind::Mod, rest, b)};
}

Expr raddle::floorDiv(Expr a, Expr b) { return divMod(a, b).first; }

Expr raddle::mod(Expr a, Expr b) { return divMod(a, b).second; }

static Expr extreme(Kind kind, Expr a, Expr b) {
  for (auto [whole, part] : {std::pair(a, b), std::pair(b, a)})
    if (const Atom *atom = whole.asAtom();
        atom && (atom->kind == Kind::Min || atom->kind == Kind::Max) &&
        (atom->lhs == part || atom->rhs == part))
      return atom->kind == kind ? whole : part;
  if (isAtMost(a, b))
    return kind == Kind::Min ? a : b;
  if (isAtMost(b, a))
    return kind == Kind::Min ? b : a;
  if (a.id() > b.id())
    std::swap(a, b);
  return a.context().operation(kind, a, b);
}

Expr raddle::min(Expr a, Expr b) { return extreme(Kind::Min, a, b); }

Expr raddle::max(Expr a, Expr b) { return extreme(Kind::Max, a, b); }

//===----------------------------------------------------------------------===//
// Expr
//===----------------------------------------------------------------------===//

bool Term::varies() const {
  return llvm::any_of(factors, std::mem_fn(&Atom::varies));
}

std::optional<int64_t> Expr::asConstant() const {
  if (terms().empty())
    return 0;
  if (terms().size() == 1 && terms().front().factors.empty())
    return terms().front().coefficient;
  return std::nullopt;
}

const Atom *Expr::asAtom() const {
  if (terms().size() != 1)
    return nullptr;
  const Term &term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1
             ? term.factors.front()
             : nullptr;
}

bool Expr::dependsOn(Expr symbol) const {
  for (const Term &term : terms())
    for (const Atom *atom : term.factors)
      if (atom->isSymbol()
              ? atom->self == symbol
              : atom->lhs.dependsOn(symbol) || atom->rhs.dependsOn(symbol))
        return true;
  return false;
}

int64_t Expr::knownDivisor() const {
  int64_t common = 0;
  for (const Term &term : terms()) {
    int64_t divisor = term.coefficient;
    for (const Atom *atom : term.factors) {
      int64_t factor = atom->divisor;
      if (!atom->isSymbol() && atom->kind != Kind::Div &&
          atom->kind != Kind::Lookup)
        factor = std::gcd(atom->lhs.knownDivisor(), atom->rhs.knownDivisor());
      if (int64_t larger = 0; !llvm::MulOverflow(divisor, factor, larger))
        divisor = larger;
    }
    common = std::gcd(common, divisor);
  }
  return common;
}

Expr Expr::substitute(function_ref<Expr(const Atom &)> replace) const {
  auto rebuild = [&](const Atom &atom) {
    if (atom.isSymbol()) {
      Expr replacement = replace(atom);
      return replacement ? replacement : atom.self;
    }
    Expr lhs = atom.lhs.substitute(replace);
    Expr rhs = atom.rhs.substitute(replace);
    if (atom.kind == Kind::Lookup)
      return context().operation(atom.kind, lhs, rhs, atom.table);
    if (atom.kind == Kind::Div)
      return floorDiv(lhs, rhs);
    return atom.kind == Kind::Mod ? mod(lhs, rhs)
                                  : extreme(atom.kind, lhs, rhs);
  };
  if (asConstant())
    return *this;
  SmallVector<Term> total;
  for (const Term &term : terms()) {
    Expr product = context().constant(term.coefficient);
    for (const Atom *factor : term.factors)
      product = product * rebuild(*factor);
    llvm::append_range(total, product.terms());
  }
  return context().sum(total);
}

static std::string show(const Atom &atom) {
  static constexpr const char *kNames[] = {"",    "",    "div",   "mod",
                                           "min", "max", "lookup"};
  if (atom.isSymbol())
    return atom.name;
  return std::string(kNames[static_cast<int>(atom.kind)]) + "(" +
         atom.lhs.str() + ", " + atom.rhs.str() + ")";
}

std::string Expr::str() const {
  // The constant sorts first but reads best last.
  SmallVector<Term> ordered(terms());
  if (!ordered.empty() && ordered.front().factors.empty())
    std::ranges::rotate(ordered, ordered.begin() + 1);
  std::string text;
  for (const Term &term : ordered) {
    if (term.coefficient < 0)
      text += text.empty() ? "-" : " - ";
    else if (!text.empty())
      text += " + ";
    SmallVector<std::string> parts;
    if (std::abs(term.coefficient) != 1 || term.factors.empty())
      parts.push_back(std::to_string(std::abs(term.coefficient)));
    for (const Atom *factor : term.factors)
      parts.push_back(show(*factor));
    text += llvm::join(parts, "*");
  }
  return text.empty() ? "0" : text;
}

Expr raddle::linearize(ExprContext &context, ArrayRef<Expr> index,
                       ArrayRef<Expr> sizes) {
  Expr position = context.constant(0);
  for (auto [coordinate, size] : llvm::zip_equal(index, sizes))
    position = position * size + coordinate;
  return position;
}

Exprs raddle::delinearize(Expr position, ArrayRef<Expr> sizes) {
  Exprs index(sizes.size(), position.context().constant(0));
  const auto *outermost =
      llvm::find_if(sizes, [](Expr size) { return size != 1; });
  for (const auto *size = sizes.end(); size-- > outermost;) {
    index[size - sizes.begin()] =
        size == outermost ? position : mod(position, *size);
    position = floorDiv(position, *size);
  }
  return index;
}
