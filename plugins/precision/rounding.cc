#include "plugins/precision/rounding.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/attention.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/switches.h"
#include "geartrain/kit/templates.h"
#include "geartrain/sdk/builder.h"

namespace geartrain::precision {
namespace {

using sdk::Builder;
using sdk::Node;
using sdk::Value;

bool IsConvertedFrom(gt_dtype dtype, Value x) {
  return x.node().Is("convert") && x.node().operand(0).dtype() == dtype;
}

// To nearest, with ties to even.
uint16_t RoundedBits(uint32_t bits) {
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return (is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Rounding ahead of a view lets it join the step that computes the value. That is a loss only where
// most of the value is never read, as with one token of a sequence.
bool MayRoundAhead(Node view) {
  if (!view.Is("slice")) return view.Has(GT_TRAIT_VIEW);
  const Value whole = view.operand(0);
  if (!whole.fixed()) return false;
  int64_t read = 0;
  for (const Node user : whole.users()) {
    if (user.Is("slice") && user.result().fixed()) read += user.result().element_count();
  }
  return 2 * read > whole.element_count();
}

// Makes one rounded form of each value for all its users, which must ask in graph order.
class Rounder {
 public:
  Value Narrow(Builder& builder, Value x) {
    if (IsConvertedFrom(GT_BF16, x)) return x.node().operand(0);
    if (const auto known = narrow_.find(x); known != narrow_.end()) return known->second;
    const Node source = x.node();
    Value narrow;
    if (source.Is("constant")) {
      narrow = NarrowConstant(builder, source);
    } else if (MayRoundAhead(source)) {
      narrow = Builder::First(builder.Clone(source, {Narrow(builder, source.operand(0))}));
    } else {
      narrow = builder.Convert(x, GT_BF16);
    }
    return narrow_[x] = narrow;
  }

  Value Rounded(Builder& builder, Value x) {
    if (IsConvertedFrom(GT_BF16, x)) return x;
    if (const auto known = rounded_.find(x); known != rounded_.end()) return known->second;
    const Value narrow = Narrow(builder, x);
    return rounded_[x] = narrow ? builder.Convert(narrow, GT_F32) : narrow;
  }

 private:
  // An embedding that is tied to the weight reads the same copy.
  static Value NarrowConstant(Builder& builder, Node wide) {
    const absl::StatusOr<sdk::Buffer> data = RoundedCopy(wide.GetBuffer("data"));
    if (!data.ok()) {
      builder.Fail(data.status());
      return {};
    }
    Builder beside(builder.graph(), wide);
    const Value narrow =
        Builder::First(beside.Clone(wide, {}, {{"dtype", GT_BF16}, {"data", *data}}));
    builder.Fail(beside.status());
    for (const Node user : wide.result().users()) {
      if (!narrow || !user.Is("gather")) continue;
      Builder ahead(builder.graph(), user);
      std::vector<Value> operands = user.operands();
      operands[0] = narrow;
      const Value rows = Builder::First(ahead.Clone(user, operands));
      builder.Fail(rows ? ahead.Replace(user.result(), ahead.Convert(rows, GT_F32))
                        : ahead.status());
    }
    return narrow;
  }

  std::unordered_map<Value, Value> narrow_;
  std::unordered_map<Value, Value> rounded_;
};

bool GainsByRounding(Node node) {
  const bool is_matmul = node.Is("matmul");
  if ((!is_matmul && !node.Is("conv")) || node.result().dtype() != GT_F32) return false;
  if (IsConvertedFrom(GT_F16, node.operand(0)) || IsConvertedFrom(GT_F16, node.operand(1)))
    return false;
  return is_matmul ? !IsOuterProduct(node) : !IsDepthwise(node);
}

// A few queries, as in decoding with a cache, take less time than rounding all the keys would. But
// a narrow cache must not be widened whole either.
bool RepaysRounding(sdk::Context context, Node attention, bool reads_narrow_keys) {
  constexpr int64_t kMostKeysPerQuery = 16;
  const Value queries = attention.operand(0);
  const Value keys = attention.operand(1);
  if (queries.dtype() != GT_F32) return false;
  if (IsConvertedFrom(GT_BF16, keys) && (!reads_narrow_keys || keys.use_count() > 1)) return true;
  // Beside its projections a short attention takes little time, but it magnifies their rounding.
  constexpr int64_t kFewestKeys = 256;
  if (reads_narrow_keys && !IsConvertedFrom(GT_BF16, keys) &&
      Holds(context, Less(keys.dim(2), kFewestKeys)))
    return false;
  return !Holds(context, Less(queries.dim(2), FloorDiv(keys.dim(2), kMostKeysPerQuery)));
}

// float32's lowest number would round to -inf, which gives other results where a row has no more.
Value NarrowMask(Builder& builder, Value mask) {
  if (mask.dtype() != GT_F32) return mask;
  const Value lowest = builder.Scalar(GT_F32, -0x1.FEp127);
  const Value hidden = builder.Scalar(GT_F32, -std::numeric_limits<double>::infinity());
  const Value kept = builder.Op(
      "select", {builder.Op("eq", {mask, hidden}), mask, builder.Op("max", {mask, lowest})});
  return kept ? builder.Convert(kept, GT_BF16) : kept;
}

}  // namespace

bool IsDepthwise(sdk::Node node) {
  return node.Is("conv") && node.GetInt("groups") != 1 && node.operand(1).dim(1) == 1;
}

// Reading a piece at a time keeps a weight that lies in a file out of memory.
absl::StatusOr<sdk::Buffer> RoundedCopy(const sdk::Buffer& wide) {
  constexpr size_t kPiece = size_t{1} << 16;
  const size_t count = wide.size() / sizeof(float);
  sdk::Buffer narrow;
  void* halves = nullptr;
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(count * sizeof(uint16_t), &narrow, &halves));
  std::vector<uint32_t> bits;
  for (size_t done = 0; done < count; done += bits.size()) {
    bits.resize(std::min(count - done, kPiece));
    GT_RETURN_IF_ERROR(wide.Read(done * sizeof(float), bits.size() * sizeof(float), bits.data()));
    std::ranges::transform(bits, static_cast<uint16_t*>(halves) + done, RoundedBits);
  }
  return narrow;
}

absl::Status RoundFactors(sdk::Graph graph) {
  Rounder rounder;
  for (const Node node : graph.nodes()) {
    if (!GainsByRounding(node) || IsBehindSwitch(node)) continue;
    Builder builder(graph, node);
    const Value left = rounder.Rounded(builder, node.operand(0));
    const Value right = rounder.Rounded(builder, node.operand(1));
    GT_RETURN_IF_ERROR(
        ReplaceWithRounded(builder, node, Builder::First(builder.Clone(node, {left, right}))));
  }
  return ToAbsl(graph.EraseDeadNodes());
}

absl::Status RoundAttention(sdk::Graph graph, sdk::Context context, bool reads_narrow_keys) {
  Rounder rounder;
  for (const Node node : graph.nodes()) {
    if (!node.Is("attention") || !RepaysRounding(context, node, reads_narrow_keys)) continue;
    Builder builder(graph, node);
    std::vector<Value> operands = node.operands();
    for (size_t i = 0; i < MaskOperand(node); ++i)
      operands[i] = rounder.Narrow(builder, operands[i]);
    if (HasMask(node)) operands.back() = NarrowMask(builder, operands.back());
    Value narrow = Builder::First(builder.Clone(node, operands));
    // The transpose that joins the heads stays next to the attention, which can write through it.
    Value wide = node.result();
    if (narrow && wide.use_count() == 1 && wide.users()[0].Is("transpose")) {
      narrow = Builder::First(builder.Clone(wide.users()[0], {narrow}));
      wide = wide.users()[0].result();
    }
    if (!narrow) return ToAbsl(builder.status());
    GT_RETURN_IF_ERROR(builder.Replace(wide, builder.Convert(narrow, GT_F32)));
  }
  return ToAbsl(graph.EraseDeadNodes());
}

}  // namespace geartrain::precision
