#include "plugins/pt2/branch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

namespace geartrain::pt2 {
namespace {

// An op that is not known to be safe counts as one that may fail.
bool NeverFails(sdk::Node node) {
  constexpr std::string_view kSafe[] = {"arg_reduce",
                                        "cholesky",
                                        "concat",
                                        "constant",
                                        "conv",
                                        "iota",
                                        "lu",
                                        "matmul",
                                        "matrix_exp",
                                        "pad",
                                        "qr",
                                        "reduce",
                                        "reflect",
                                        "reshape",
                                        "reverse",
                                        "scan",
                                        "size",
                                        "sort",
                                        "triangular_solve",
                                        "update_slice",
                                        "window_reduce",
                                        "detach"};
  return node.Has(GT_TRAIT_ELEMENTWISE | GT_TRAIT_VIEW | GT_TRAIT_COMPOSITE) ||
         std::ranges::count(kSafe, node.op()) > 0;
}

// An op that fails on some values of one operand.
struct Hazard {
  std::string_view op;
  size_t operand;
  int64_t harmless;
};

const Hazard* HazardOf(sdk::Node node) {
  static constexpr Hazard kHazards[] = {{"assert", 0, 1}, {"div", 1, 1},      {"loop", 0, 0},
                                        {"eigh", 0, 0},   {"rem", 1, 1},      {"special", 1, 1},
                                        {"svd", 0, 0},    {"swap_rows", 1, 0}};
  if ((node.Is("div") || node.Is("rem")) && IsFloat(node.result().dtype())) return nullptr;
  const Hazard* found = std::ranges::find(kHazards, node.op(), &Hazard::op);
  return found != std::end(kHazards) && found->operand < node.operand_count() ? found : nullptr;
}

[[noreturn]] void RefuseNode(sdk::Node node, std::string_view risk) {
  Refuse(absl::StrCat("both branches are computed, and ", node.source().Get("target"), " (node ",
                      node.source().Get("name"), ") ", risk,
                      " even where its branch is not taken"));
}

void ReplaceUnlessTaken(sdk::Node node, size_t index, Tensor taken, int64_t harmless) {
  sdk::Builder builder(taken.emitter().graph(), node);
  const sdk::Value operand = node.operand(index);
  const sdk::Value guarded =
      builder.Op("select", {taken, operand, builder.Scalar(operand.dtype(), harmless)});
  if (guarded) builder.Fail(node.SetOperand(index, guarded));
  if (!builder.status().ok()) Refuse(builder.status().message());
}

void DisarmIndices(sdk::Node node, size_t first, Tensor taken) {
  int64_t axis = node.GetInt("axis");
  for (size_t index = first; index < node.operand_count(); ++index, ++axis) {
    if (Less(Dim(0), node.operand(0).dim(axis)) != 1) RefuseNode(node, "may index an empty axis");
    ReplaceUnlessTaken(node, index, taken, 0);
  }
}

// A branch that is not taken gets a gradient of zero, which its own NaN or infinity would spoil.
void GateGradients(sdk::Node start, Tensor taken) {
  absl::flat_hash_set<sdk::Node> inside;
  absl::flat_hash_map<sdk::Value, sdk::Value> gates;
  for (sdk::Node node = start.next(); node; node = node.next()) {
    inside.insert(node);
    sdk::Builder builder(taken.emitter().graph(), node);
    for (size_t index = 0; index < node.operand_count(); ++index) {
      const sdk::Value x = node.operand(index);
      if (!IsFloat(x.dtype()) || inside.contains(x.node())) continue;
      sdk::Value& gate = gates[x];
      if (!gate) {
        gate = builder.Op("detach",
                          {x, builder.Op("select", {taken, x, builder.Scalar(x.dtype(), 0)})});
      }
      if (gate) builder.Fail(node.SetOperand(index, gate));
    }
    if (!builder.status().ok()) Refuse(builder.status().message());
  }
}

}  // namespace

void Disarm(sdk::Node start, Tensor taken) {
  if (taken.emitter().for_training()) GateGradients(start, taken);
  for (sdk::Node node = start.next(); node; node = node.next()) {
    if (node.Is("gather") || node.Is("scatter")) {
      DisarmIndices(node, node.Is("gather") ? 1 : 2, taken);
    } else if (const Hazard* hazard = HazardOf(node)) {
      ReplaceUnlessTaken(node, hazard->operand, taken, hazard->harmless);
    } else if (!NeverFails(node)) {
      RefuseNode(node, node.Is("require") ? "would restrict the input sizes" : "could fail");
    }
  }
}

}  // namespace geartrain::pt2
