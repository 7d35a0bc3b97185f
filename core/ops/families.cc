#include "core/ops/families.h"

#include <algorithm>
#include <cmath>

namespace geartrain::ops {

absl::Status CheckSameDtype(const Node& node, size_t first, size_t end) {
  for (size_t i = first + 1; i < std::min(end, node.operands.size()); ++i) {
    GT_REQUIRE(node.operand_type(i).dtype == node.operand_type(first).dtype, "operands ", first,
               " and ", i, " have different dtypes");
  }
  return absl::OkStatus();
}

absl::StatusOr<int> CheckedAxis(const Node& node) {
  const int64_t axis = node.Int("axis");
  const int rank = node.operand_type(0).rank();
  GT_REQUIRE(axis >= 0 && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis);
}

absl::Status CheckKind(const Node& node) {
  const std::string& kind = node.String("kind");
  const gt_dtype dtype = node.operand_type(0).dtype;
  GT_REQUIRE(kind != "mean" || IsFloat(dtype), "mean takes floats only");
  GT_REQUIRE(dtype != GT_BOOL || (kind != "sum" && kind != "product"), kind, " does not take bool");
  return absl::OkStatus();
}

absl::Status CheckList(const Node& node, std::string_view name, size_t length, int64_t min) {
  const Shape& list = node.Ints(name);
  GT_REQUIRE(list.size() == length, "'", name, "' needs ", length, " entries, but is ",
             ShapeText(list));
  for (const Dim entry : list) {
    GT_REQUIRE(MayBeAtMost(min, entry), "'", name, "' is ", ShapeText(list),
               ", but no entry may be below ", min);
  }
  return absl::OkStatus();
}

absl::Status CheckSmallList(const Node& node, std::string_view name, size_t length, int64_t min) {
  for (const Dim entry : node.Ints(name)) {
    GT_REQUIRE(MayBeAtMost(entry, kMaxSmall), "'", name, "' has ", entry, ", above the limit of ",
               kMaxSmall);
  }
  return CheckList(node, name, length, min);
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t offset = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    const Dim x = result[offset + i];
    const Dim y = shorter[i];
    if (x == y || y == 1) continue;
    GT_REQUIRE(x == 1 || MayEqual(x, y), "shapes ", ShapeText(a), " and ", ShapeText(b),
               " do not broadcast");
    if (x == 1 || y.fixed()) result[offset + i] = y.raw();
  }
  return result;
}

bool BroadcastsTo(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](Dim a, Dim b) { return a == 1 || MayEqual(a, b); });
}

Dim WindowCount(Dim padded, Dim window, Dim stride, Dim dilation) {
  return FloorDiv(padded - dilation * (window - 1) - 1, stride) + 1;
}

OperandTraits AllAdditive(const Node& /*node*/, size_t /*index*/) { return kAdditive; }

double IdentityOfKind(const Node& node) {
  const std::string& kind = node.String("kind");
  if (kind == "max") return -INFINITY;
  if (kind == "min") return INFINITY;
  return kind == "product" ? 1 : 0;
}

bool KindSums(const Node& node) {
  const std::string& kind = node.String("kind");
  return kind == "sum" || kind == "mean";
}

std::string Letters(size_t count, size_t first) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return std::string(kLetters.substr(first, count));
}

std::string BroadcastLabels(const Shape& from, const Shape& to, std::string_view labels) {
  const size_t offset = to.size() - from.size();
  std::string result(labels.substr(offset));
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == 1 && to[offset + i] != 1) result[i] = '1';
  }
  return result;
}

void RelateBroadcast(const Node& node, IndexMap& map) {
  const Shape& shape = node.result_type().shape;
  map.results[0] = Letters(shape.size());
  for (size_t i = 0; i < node.operands.size(); ++i) {
    map.operands[i] = BroadcastLabels(node.operand_type(i).shape, shape, map.results[0]);
  }
}

void RelateAllButAxis(const Node& node, IndexMap& map) {
  std::string labels = Letters(node.operand_type(0).rank());
  labels[node.Int("axis")] = '*';
  std::ranges::fill(map.operands, labels);
  std::ranges::fill(map.results, labels);
}

}  // namespace geartrain::ops
