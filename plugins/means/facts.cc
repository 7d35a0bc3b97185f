#include "plugins/means/facts.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace geartrain::means {
namespace {

// No mean has more, and repeated squaring would double the list each time.
constexpr size_t kMostDivisions = 4;
// Larger constants are the same only if they are one node.
constexpr size_t kMostComparedBytes = 64;

bool IsSingle(Value value) { return value.fixed() && value.element_count() == 1; }

// It keeps every element of its one operand, but for the sign, the place or the type of float.
bool OnlyMovesOrConverts(Node node) {
  return node.operand_count() == 1 && node.Has(GT_TRAIT_VIEW | GT_TRAIT_ELEMENTWISE) &&
         node.OperandHas(0, GT_OPERAND_ADDITIVE) && !node.Is("slice");
}

// What a model may do to a count before it divides by it. Count::Divisor repeats these in float64.
bool CanGuardCount(Node node) {
  constexpr std::string_view kOps[] = {"convert", "reshape", "detach", "add", "max",
                                       "min",     "select",  "eq",     "ne",  "lt",
                                       "le",      "mul",     "div"};
  return std::ranges::count(kOps, node.op()) > 0;
}

// Empty for any other node.
std::string BytesOfSmallConstant(Node node) {
  if (!node.Is("constant")) return {};
  const sdk::Buffer data = node.GetBuffer("data");
  if (data.size() == 0 || data.size() > kMostComparedBytes || !node.GetString("name").empty())
    return {};
  return {static_cast<const char*>(data.data()), data.size()};
}

// The size when all its symbols are one large number.
Dim Sampled(Dim size) {
  for (const Dim symbol : size.symbols()) size = size.Substitute(symbol, 1024);
  return size;
}

bool ShareSymbol(Dim a, Dim b) {
  const Shape first = a.symbols();
  const Shape second = b.symbols();
  return std::ranges::find_first_of(first, second) != first.end();
}

}  // namespace

bool AreProportional(Dim a, Dim b) {
  const Dim scaled = a * Sampled(b);
  return scaled.valid() && scaled != 0 && scaled == b * Sampled(a);
}

Dim ReducedCount(Node reduce) {
  Dim count = 1;
  for (const int64_t axis : reduce.GetInts("axes")) count = count * reduce.operand(0).dim(axis);
  return count;
}

Analysis::Analysis(const std::vector<Node>& nodes) {
  NoteSizes(nodes);
  for (const Node node : nodes) {
    for (size_t i = 0; i < node.result_count(); ++i) {
      const Value result = node.result(i);
      Facts facts = Dependencies(node);
      facts.reads_batch |= !result.fixed();
      facts.has_gradient &= IsFloat(result.dtype());
      facts.form = facts.reads_batch ? Form::kOther : Form::kScale;
      FindForm(node, facts);
      if (facts.divisions.size() > kMostDivisions) facts.divisions.clear();
      if (IsSingle(result)) FindDegree(node, facts);
      facts.number = NumberOf(node, i);
      facts.place = facts_.size();
      facts_.emplace(result, std::move(facts));
    }
  }
}

void Analysis::NoteSizes(const std::vector<Node>& nodes) {
  for (const Node node : nodes) {
    if (node.Is("input") && node.result().rank() > 0)
      leading_sizes_.push_back(node.result().dim(0));
    for (const Value result : node.results()) {
      if (result.fixed()) continue;
      Dim rows = 1;
      for (const Dim size : result.shape()) {
        rows = rows * size;
        extents_.insert({size.raw(), rows.raw()});
      }
    }
  }
}

Facts Analysis::Dependencies(Node node) const {
  Facts facts;
  bool reads_all_samples = false;
  for (size_t i = 0; i < node.operand_count(); ++i) {
    const Facts& operand = (*this)[node.operand(i)];
    facts.reads_batch |= operand.reads_batch;
    facts.reads_weights |= operand.reads_weights;
    facts.has_gradient |= operand.has_gradient && !(node.Is("detach") && i == 0);
    facts.is_threshold |= operand.is_threshold && node.result().dtype() == GT_BOOL;
    facts.is_of_one_sample |= operand.is_of_one_sample;
    reads_all_samples |= operand.reads_batch && !operand.is_of_one_sample;
  }
  facts.is_of_one_sample &= !reads_all_samples;
  const Value result = node.result();
  if (node.Is("input")) {
    facts.reads_batch = result.rank() > 0;
  } else if (node.Is("size")) {
    const Dim size = node.GetDims("value")[0];
    facts.reads_batch =
        std::ranges::any_of(leading_sizes_, [&](Dim rows) { return ShareSymbol(rows, size); });
  } else if (node.Is("state")) {
    facts.reads_weights = facts.has_gradient = node.GetFlag("trainable");
  } else if (node.Is("constant")) {
    const std::string bytes = BytesOfSmallConstant(node);
    facts.is_zero = !bytes.empty() && bytes.find_first_not_of('\0') == std::string::npos;
  } else if (node.Is("lt") || node.Is("le")) {
    facts.is_threshold = std::ranges::any_of(node.operands(), [&](Value operand) {
      const Facts& compared = (*this)[operand];
      return compared.has_gradient || (compared.reads_weights && !compared.degree);
    });
  } else if (node.Is("slice") && facts.reads_batch && result.rank() > 0 && result.dim(0) == 1) {
    const Dim rows = node.operand(0).dim(0);
    facts.is_of_one_sample |=
        rows.fixed() && rows != 1 &&
        std::ranges::all_of(leading_sizes_, [&](Dim size) { return size == rows; });
  }
  return facts;
}

void Analysis::FindForm(Node node, Facts& facts) const {
  if (OnlyMovesOrConverts(node)) {
    const Facts& operand = (*this)[node.operand(0)];
    facts.is_zero = operand.is_zero;
    facts.form = operand.form;
    facts.is_averaged = operand.is_averaged;
    facts.divisions = operand.divisions;
  } else if (node.Is("mul")) {
    FindFormOfProduct(node, facts);
  } else if (node.Is("div") && IsFloat(node.result().dtype())) {
    FindFormOfQuotient(node, facts);
  } else if (!facts.reads_batch) {
    return;
  } else if (node.Is("reduce") && node.Has(GT_TRAIT_SUMS)) {
    FindFormOfReduction(node, facts);
  } else if (node.Is("matmul")) {
    if ((*this)[node.operand(0)].reads_batch && (*this)[node.operand(1)].reads_batch)
      facts.form = Form::kTotal;
  } else if (node.Has(GT_TRAIT_ELEMENTWISE) && node.OperandHas(1, GT_OPERAND_ADDITIVE)) {
    FindFormOfSum(node, facts);
  }
}

// Adding totals gives a total, and so does choosing one of them as a whole.
void Analysis::FindFormOfSum(Node node, Facts& facts) const {
  bool is_total = true;
  for (size_t i = 0; i < node.operand_count(); ++i) {
    const Facts& x = (*this)[node.operand(i)];
    if (node.OperandHas(i, GT_OPERAND_ADDITIVE)) {
      is_total &= x.is_zero || (x.form == Form::kTotal && x.divisions.empty());
      facts.is_averaged |= x.is_averaged;
    } else if (x.is_threshold || !IsSingle(node.operand(i))) {
      return;
    }
  }
  if (is_total) facts.form = Form::kTotal;
}

void Analysis::FindFormOfReduction(Node node, Facts& facts) const {
  const Facts& operand = (*this)[node.operand(0)];
  facts.is_zero = operand.is_zero;
  facts.form = Form::kTotal;
  facts.is_averaged = node.GetString("kind") == "mean";
  facts.divisions = operand.divisions;
  if (facts.is_averaged && AveragesOverBatch(node)) facts.divisions.push_back(node);
}

// A mean along each sample's own axes weighs no sample above another.
bool Analysis::AveragesOverBatch(Node reduce) const {
  const Value operand = reduce.operand(0);
  if (ReducedCount(reduce).fixed() || (*this)[operand].is_of_one_sample) return false;
  return std::ranges::any_of(reduce.GetInts("axes"), [&](int64_t axis) {
    return axis == 0 || std::ranges::any_of(leading_sizes_, [&](Dim rows) {
             return ShareSymbol(rows, operand.dim(axis));
           });
  });
}

void Analysis::FindFormOfProduct(Node node, Facts& facts) const {
  const Facts& a = (*this)[node.operand(0)];
  const Facts& b = (*this)[node.operand(1)];
  facts.is_zero = a.is_zero || b.is_zero;
  facts.divisions = Join(a.divisions, b.divisions);
  if (a.form == Form::kScale || b.form == Form::kScale) {
    const Facts& scaled = a.form == Form::kScale ? b : a;
    facts.form = scaled.form;
    facts.is_averaged = scaled.is_averaged;
  } else {
    // A mean that multiplies the data is a statistic of the batch, and not the loss's.
    std::erase_if(facts.divisions, [](Node division) { return division.Is("reduce"); });
  }
}

void Analysis::FindFormOfQuotient(Node node, Facts& facts) const {
  const Facts& dividend = (*this)[node.operand(0)];
  const Facts& divisor = (*this)[node.operand(1)];
  const std::optional<Degree>& degree = divisor.degree;
  // What divides a mean once more is a scale of the caller's.
  const bool is_scale =
      degree && degree->inputs > 0 && (dividend.is_averaged || !dividend.divisions.empty());
  const bool is_count = degree && !degree->is_constant() && !is_scale && !divisor.has_gradient &&
                        !divisor.is_of_one_sample && node.operand(1).rank() == 0;
  facts.divisions = dividend.divisions;
  if (is_count) facts.divisions.push_back(node);
  if (!is_count && divisor.reads_batch) {
    std::erase_if(facts.divisions, [](Node division) { return division.Is("reduce"); });
    return;
  }
  facts.form = dividend.form;
  facts.is_averaged = dividend.is_averaged;
}

void Analysis::FindDegree(Node node, Facts& facts) const {
  const auto tally = [&](Degree degree) {
    facts.degree = degree;
    facts.is_tally = true;
  };
  if (node.Is("size")) {
    // A size that counts nothing, such as n - 1, makes no mean.
    const Dim size = node.GetDims("value")[0];
    if (std::ranges::none_of(extents_, [&](Dim other) { return AreProportional(size, other); }))
      return;
    facts.size = size;
    return tally({.sizes = 1});
  }
  if (node.Is("input") && !facts.reads_batch && !IsFloat(node.result().dtype()))
    return tally({.inputs = 1});
  if (facts.form == Form::kTotal && node.Has(GT_TRAIT_SUMS))
    return tally(facts.is_averaged ? Degree{.means = 1} : Degree{.sums = 1});
  if (node.Is("sub")) {
    // All elements, less those that are left out.
    const Facts& all = (*this)[node.operand(0)];
    const Facts& left_out = (*this)[node.operand(1)];
    if (all.degree && left_out.degree && left_out.degree->sums == 1) return tally({.sums = 1});
  }
  facts.degree = DegreeOfGuard(node);
  if (!facts.degree && !facts.reads_batch) facts.degree.emplace();
  if (node.Is("convert") || node.Is("reshape")) facts.size = (*this)[node.operand(0)].size;
}

std::optional<Degree> Analysis::DegreeOfGuard(Node node) const {
  if (!CanGuardCount(node)) return std::nullopt;
  Degree all;
  for (const Value operand : node.operands()) {
    const std::optional<Degree>& one = (*this)[operand].degree;
    if (!one) return std::nullopt;
    if (node.Is("div") && operand == node.operand(1) &&
        !(one->is_constant() && IsFloat(operand.dtype()))) {
      return std::nullopt;
    }
    all = node.Is("mul")
              ? all + *one
              : Degree{std::max(all.sums, one->sums), std::max(all.means, one->means),
                       std::max(all.sizes, one->sizes), std::max(all.inputs, one->inputs)};
  }
  if (std::cmp_greater(all.sums + all.means + all.sizes + all.inputs, kMostDivisions))
    return std::nullopt;
  return all;
}

size_t Analysis::NumberOf(Node node, size_t result) {
  if (IsIdentityReshape(node)) return (*this)[node.operand(0)].number;
  const std::string bytes = BytesOfSmallConstant(node);
  const bool is_unique =
      node.Has(GT_TRAIT_PINNED | GT_TRAIT_BODIES) || (node.Is("constant") && bytes.empty());
  std::string key = absl::StrCat(node.op(), " ", result);
  for (const Value operand : node.operands()) absl::StrAppend(&key, " %", (*this)[operand].number);
  for (const gt_attr& attr : node.attrs()) {
    absl::StrAppend(&key, " ", attr.name, "=");
    if (attr.kind == GT_ATTR_INTS)
      absl::StrAppend(&key, absl::StrJoin(node.GetInts(attr.name), ","));
    if (attr.kind == GT_ATTR_FLOAT) key.append(static_cast<const char*>(attr.data), sizeof(double));
    if (attr.kind == GT_ATTR_STRING) key += node.GetString(attr.name);
  }
  key = is_unique ? absl::StrCat(facts_.size()) : key + bytes;
  return numbers_.try_emplace(key, numbers_.size()).first->second;
}

}  // namespace geartrain::means
