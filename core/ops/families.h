// The table of ops comes in families, one file each. This is what they share.
#ifndef CORE_OPS_FAMILIES_H_
#define CORE_OPS_FAMILIES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ir/op_def.h"

namespace geartrain::ops {

std::vector<OpDef> StructureOps();
std::vector<OpDef> BodyOps();
std::vector<OpDef> ElementwiseOps();
std::vector<OpDef> MovementOps();
std::vector<OpDef> ReductionOps();
std::vector<OpDef> ProductOps();
std::vector<OpDef> GroupedOps();
std::vector<OpDef> FourierOps();
std::vector<OpDef> AttentionOps();
std::vector<OpDef> LinearAlgebraOps();
std::vector<OpDef> CollectiveOps();

inline AttrDef Flag(const char* name) { return {name, AttrType::kFlag, /*optional=*/true}; }
inline AttrDef Axis() { return {"axis", AttrType::kInt}; }
inline AttrDef Ints(const char* name) { return {name, AttrType::kInts}; }
inline AttrDef Dims(const char* name) { return {name, AttrType::kDims}; }
inline AttrDef Kind(std::vector<std::string_view> choices, bool optional = false) {
  return {.name = "kind",
          .type = AttrType::kString,
          .optional = optional,
          .choices = std::move(choices)};
}

// For shape rules.

// Operands `first` up to `end`, or to the last, share a dtype.
absl::Status CheckSameDtype(const Node& node, size_t first = 0, size_t end = kAnyCount);
// The "axis" attribute, checked against the first operand.
absl::StatusOr<int> CheckedAxis(const Node& node);
// The "kind" attribute suits the first operand's dtype.
absl::Status CheckKind(const Node& node);
// The list has `length` entries, none provably below `min`.
absl::Status CheckList(const Node& node, std::string_view name, size_t length, int64_t min);
// Likewise, for strides and the like, which are also kept small enough for kernels to multiply.
absl::Status CheckSmallList(const Node& node, std::string_view name, size_t length, int64_t min);
inline constexpr int64_t kMaxSmall = INT32_MAX;

// The first three operands and the attributes are those of a quantized_matmul.
absl::Status CheckQuantizedMatrix(const Node& node);

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);
bool BroadcastsTo(const Shape& from, const Shape& to);

// How many windows fit along an axis whose size includes its padding.
Dim WindowCount(Dim padded, Dim window, Dim stride, Dim dilation);

// For the traits of operands.

inline constexpr OperandTraits kAdditive = {GT_OPERAND_ADDITIVE};
// Every operand is additive.
OperandTraits AllAdditive(const Node& node, size_t index);
// What the attribute "kind" leaves unchanged: 0 for a sum, -infinity for a maximum, and so on.
double IdentityOfKind(const Node& node);
// Whether that attribute is "sum" or "mean".
bool KindSums(const Node& node);

// For index maps.

// `count` distinct letters, from the one numbered `first`.
std::string Letters(size_t count, size_t first = 0);
// The labels of `from`, when it is broadcast to a shape `to` that has `labels`.
std::string BroadcastLabels(const Shape& from, const Shape& to, std::string_view labels);
// Every operand is broadcast to the result.
void RelateBroadcast(const Node& node, IndexMap& map);
// Operands and results of the first operand's rank move together, except along "axis".
void RelateAllButAxis(const Node& node, IndexMap& map);

}  // namespace geartrain::ops

#endif  // CORE_OPS_FAMILIES_H_
