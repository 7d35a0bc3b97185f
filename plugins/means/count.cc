#include "plugins/means/count.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace geartrain::means {
namespace {

// In float64, since a sum of many parts' counts may not fit the type of one.
Tensor RepeatGuard(Node guard, const Tensors& operands) {
  const Tensor x = operands[0];
  if (guard.Has(GT_TRAIT_VIEW | GT_TRAIT_IDENTITY)) return x;
  if (!guard.Is("convert")) return x.emitter().Clone(guard, operands);
  const gt_dtype dtype = guard.result().dtype();
  if (dtype == GT_BOOL) return x.To(GT_BOOL);
  return IsFloat(dtype) ? x.To(GT_F64) : x.To(GT_F64).Op("trunc");
}

}  // namespace

std::optional<Count> Count::Of(const Analysis& analysis, InlinedCases& cases, Value value) {
  const Facts& facts = analysis[value];
  if (facts.form != Form::kTotal || facts.divisions.empty() || !value.fixed()) return std::nullopt;
  Count count;
  count.cases_ = &cases;
  count.divisions_ = facts.divisions;
  Degree degree;
  bool has_dynamic_mean = false;
  for (const Node division : facts.divisions) {
    if (division.Is("reduce")) {
      has_dynamic_mean = true;
      count.sizes_.push_back(ReducedCount(division));
      continue;
    }
    const Facts& divisor = analysis[division.operand(1)];
    degree = degree + divisor.degree.value_or(Degree());
    if (divisor.size) {
      count.sizes_.push_back(*divisor.size);
    } else {
      count.divisors_.push_back(division.operand(1));
      count.divisor_keys_.emplace_back(divisor.number,
                                       cases.BranchThatConfines(division.operand(1)));
    }
  }
  const bool is_sum_over_sum = degree.sums == 1 && degree.means == 0 && !has_dynamic_mean;
  const bool is_mean_over_mean = degree.sums == 0 && degree.means == 1 && facts.is_averaged;
  if (degree.sums + degree.means > 0 && !is_sum_over_sum && !is_mean_over_mean) return std::nullopt;
  if (is_sum_over_sum && degree.sizes + degree.inputs == 0) count.TraceGuards(analysis);
  return count;
}

void Count::TraceGuards(const Analysis& analysis) {
  absl::flat_hash_set<Value> seen;
  for (std::vector<Value> open = divisors_; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    const Facts& facts = analysis[value];
    if (!facts.reads_batch || !seen.insert(value).second) continue;
    if (facts.is_tally) {
      tallies_.push_back(value);
    } else {
      guards_.push_back(value.node());
      open = Join(open, value.node().operands());
    }
  }
  std::ranges::sort(guards_, {}, [&](Node guard) { return analysis[guard.result()].place; });
}

bool Count::WeighsAs(const Count& other) const {
  return divisor_keys_ == other.divisor_keys_ &&
         AreProportional(sdk::ElementCount(sizes_), sdk::ElementCount(other.sizes_));
}

Tensor Count::AsNumber(Emitter& emitter, Value value) const {
  return Tensor(cases_->Hoist(value), &emitter).Detach().Reshape({}).To(GT_F64);
}

Tensors Count::Factors(Emitter& emitter) const {
  Tensors factors;
  for (const Value divisor : divisors_) factors.push_back(AsNumber(emitter, divisor));
  for (const Dim size : sizes_) factors.push_back(emitter.Size(GT_F64, size));
  return factors;
}

Tensor Count::Tallies(Emitter& emitter) const {
  if (tallies_.empty()) {
    Tensor product;
    for (const Tensor factor : Factors(emitter)) product = product ? product * factor : factor;
    return product.Reshape({1});
  }
  Tensors numbers;
  for (const Value tally : tallies_) numbers.push_back(AsNumber(emitter, tally).Reshape({1}));
  return Concat(numbers, 0);
}

Tensor Count::Divisor(Tensor tallies) const {
  if (tallies_.empty()) return tallies.Reshape({});
  absl::flat_hash_map<Value, Tensor> repeated;
  for (int64_t i = 0; i < std::ssize(tallies_); ++i)
    repeated[tallies_[i]] = tallies.Narrow(0, i, 1).Reshape({});
  for (const Node guard : guards_) {
    Tensors operands;
    for (const Value operand : guard.operands()) {
      const auto found = repeated.find(operand);
      const Tensor x =
          found != repeated.end() ? found->second : AsNumber(tallies.emitter(), operand);
      operands.push_back(operand.dtype() == GT_BOOL ? x.To(GT_BOOL) : x);
    }
    repeated[guard.result()] = RepeatGuard(guard, operands);
  }
  return repeated.at(divisors_[0]);
}

Tensor Count::OwnDivisor(Emitter& emitter) const {
  Tensor product;
  for (const Tensor factor : Factors(emitter))
    product = product ? product * OneIfZero(factor) : OneIfZero(factor);
  return product;
}

void AllowEmpty(sdk::Graph graph, Node division) {
  sdk::Builder builder(graph, division);
  if (division.Is("div")) {
    const Value count = division.operand(1);
    const Value is_empty = builder.Op("eq", {count, builder.Scalar(count.dtype(), 0)});
    const Value safe = builder.Op("select", {is_empty, builder.Scalar(count.dtype(), 1), count});
    RefuseFailure(builder.status());
    return RefuseFailure(division.SetOperand(1, safe));
  }
  const Dim size = ReducedCount(division);
  if (size.lower_bound() > 0) return;
  const gt_dtype dtype = division.result().dtype();
  const gt_dtype wide = dtype == GT_F64 ? GT_F64 : GT_F32;
  const Value sum = sdk::Builder::First(
      builder.Clone(division, {builder.Convert(division.operand(0), wide)}, {{"kind", "sum"}}));
  const Value count = builder.Convert(builder.Op("size", {}, {{"value", Max(size, 1)}}), wide);
  RefuseFailure(
      builder.Replace(division.result(), builder.Convert(builder.Op("div", {sum, count}), dtype)));
}

}  // namespace geartrain::means
