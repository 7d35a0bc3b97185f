#include "plugins/pt2/trace/types.h"

#include <algorithm>

#include "geartrain/kit/refusal.h"
#include "geartrain/sdk/dtype.h"
#include "plugins/pt2/trace/size_parser.h"

namespace geartrain::pt2 {

using sdk::Dim;

std::string TensorType::text() const {
  std::string sizes;
  for (const Dim size : shape) sizes += (sizes.empty() ? "" : ", ") + size.text();
  return std::string(gt_dtype_name(dtype)) + "[" + sizes + "]";
}

gt_dtype ToDtype(int64_t scalar_type) {
  static const std::map<int64_t, gt_dtype> kKnown = {
      {1, GT_U8},   {2, GT_I8},   {3, GT_I16}, {4, GT_I32},   {5, GT_I64},
      {6, GT_F16},  {7, GT_F32},  {8, GT_F64}, {12, GT_BOOL}, {13, GT_BF16},
      {28, GT_U16}, {34, GT_U32}, {35, GT_U64}};
  static const std::map<int64_t, std::string> kLacking = {
      {9, "complex32"}, {10, "complex64"}, {11, "complex128"}, {29, "float8"},
      {30, "float8"},   {31, "float8"},    {32, "float8"},     {33, "float8"}};
  if (const auto known = kKnown.find(scalar_type); known != kKnown.end()) return known->second;
  const auto named = kLacking.find(scalar_type);
  Refuse("the dtype " + (named != kLacking.end() ? named->second : std::to_string(scalar_type)) +
         " is not supported");
}

bool IsComplex(int64_t scalar_type) { return PartType(scalar_type) != scalar_type; }

// The three complex types follow the three float types in the file's numbering.
int64_t PartType(int64_t scalar_type) {
  return scalar_type >= 9 && scalar_type <= 11 ? scalar_type - 3 : scalar_type;
}

TensorMeta AsPairs(TensorMeta meta) {
  const auto twice = [](SymInt& count) {
    count.example = static_cast<int64_t>(2 * static_cast<uint64_t>(count.example));
    if (!count.expression.empty()) count.expression = "2 * (" + count.expression + ")";
  };
  meta.scalar_type = PartType(meta.scalar_type);
  std::ranges::for_each(meta.strides, twice);
  twice(meta.offset);
  meta.sizes.push_back({"", 2});
  meta.strides.push_back({"", 1});
  return meta;
}

gt_dtype PromoteTypes(gt_dtype a, gt_dtype b) {
  if (a == b) return a;
  const int32_t rank_a = gt_dtype_row(a)->promotion_rank;
  const int32_t rank_b = gt_dtype_row(b)->promotion_rank;
  if ((rank_a == 0 || rank_b == 0) && !sdk::IsFloat(a) && !sdk::IsFloat(b)) {
    Refuse(std::string("PyTorch does not promote ") + gt_dtype_name(a) + " with " +
           gt_dtype_name(b) + "; convert one of them with .to()");
  }
  if (rank_a != rank_b) return rank_a > rank_b ? a : b;
  // Neither holds the other, as with uint8 and int8.
  for (const gt_dtype dtype : sdk::AllDtypes()) {
    if (gt_dtype_row(dtype)->promotion_rank == rank_a + 1) return dtype;
  }
  Refuse(std::string("no dtype holds both ") + gt_dtype_name(a) + " and " + gt_dtype_name(b));
}

sdk::Ints Examples(const std::vector<SymInt>& sizes) {
  sdk::Ints examples;
  for (const SymInt& size : sizes) examples.push_back(size.example);
  return examples;
}

void Symbols::Declare(const TensorMeta& input) {
  const NameResolver declare = [this](const NamePath& path) {
    const auto found = ranges_.find(path[0]);
    const Range range = found != ranges_.end() ? found->second : Range();
    // Export raises a lower bound to 2, yet PyTorch accepts 1 there.
    const int64_t min = range.min.value_or(2) == 2 ? 1 : std::max<int64_t>(*range.min, 0);
    return names_.symbols[path[0]] = Dim::Symbol(path[0], min, range.max.value_or(INT64_MAX));
  };
  for (const SymInt& size : input.sizes) {
    if (!size.expression.empty()) ParseSize(size.expression, declare);
  }
}

Dim Symbols::Evaluate(const SymInt& size) {
  if (size.expression.empty()) return Dim(size.example).fixed() ? size.example : GT_DIM_INVALID;
  if (const auto known = names_.evaluated.find(size.expression); known != names_.evaluated.end()) {
    return known->second;
  }
  const Dim value = ParseSize(size.expression, [this](const NamePath& path) {
    RefuseUnless(Has(path[0]), "this size depends on data in a way that is not supported");
    return names_.symbols.at(path[0]);
  });
  names_.evaluated[size.expression] = value;
  return value;
}

std::set<std::string> Symbols::Unknown(const SymInt& size) const {
  std::set<std::string> unknown;
  if (size.expression.empty() || names_.evaluated.contains(size.expression)) return unknown;
  ParseSize(size.expression, [&](const NamePath& path) {
    if (Has(path[0])) return names_.symbols.at(path[0]);
    unknown.insert(path[0]);
    return Dim::Symbol(path[0], 0);
  });
  return unknown;
}

void Symbols::Match(const SymInt& recorded, Dim size) {
  const std::set<std::string> unknown = Unknown(recorded);
  if (unknown.size() != 1 || HasFloatFromData(recorded)) return;
  const auto at = [&](Dim value) {
    return ParseSize(recorded.expression, [&](const NamePath& path) {
      return Has(path[0]) ? names_.symbols.at(path[0]) : value;
    });
  };
  const Dim scale = at(1) - at(0);
  if (scale != 0) names_.symbols[*unknown.begin()] = FloorDiv(size - at(0), scale);
}

std::optional<int64_t> Symbols::MaxOf(const SymInt& size) const {
  const std::set<std::string> unknown = Unknown(size);
  if (unknown.size() != 1 || !size.expression.starts_with("Symbol(")) return std::nullopt;
  const auto found = ranges_.find(*unknown.begin());
  return found != ranges_.end() ? found->second.max : std::nullopt;
}

Dim Symbols::NewFromData(int64_t min, int64_t max) {
  return from_data_.emplace_back(Dim::Symbol("u" + std::to_string(from_data_.size()), min, max));
}

TensorType Symbols::TypeOf(const TensorMeta& meta) {
  RefuseUnless(meta.strided, "sparse tensors are not supported");
  if (meta.sizes.size() > GT_MAX_RANK) {
    Refuse("a tensor has " + std::to_string(meta.sizes.size()) + " axes, and the limit is " +
           std::to_string(GT_MAX_RANK));
  }
  TensorType type = {ToDtype(PartType(meta.scalar_type))};
  for (const SymInt& size : meta.sizes) type.shape.push_back(Evaluate(size));
  return type;
}

}  // namespace geartrain::pt2
