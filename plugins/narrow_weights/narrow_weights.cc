// Many models are published in bfloat16 and run in float32. Their matrices lose nothing by going
// back, which halves what a product has to read. The arithmetic stays in float32. A weight
// that is handed to a `case` or `loop` stays as it is; one that stands in a body is narrowed there.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

// A smaller matrix stays in the cache anyway.
constexpr int64_t kFewestElements = 1 << 16;

bool IsMultipliedMatrix(sdk::Node node) {
  if (!node.Is("constant")) return false;
  const sdk::Value weight = node.result();
  if (weight.dtype() != GT_F32 || weight.rank() != 2 || weight.element_count() < kFewestElements)
    return false;
  const auto multiplies = [&](sdk::Node user) {
    return (user.Is("matmul") || (user.Is("grouped_matmul") && user.GetFlag("transpose_b"))) &&
           user.operand(0) != weight;
  };
  return std::ranges::any_of(weight.users(), multiplies) &&
         std::ranges::all_of(weight.users(),
                             [&](sdk::Node user) { return multiplies(user) || user.Is("gather"); });
}

// Null if that would lose a bit.
absl::StatusOr<sdk::Buffer> Narrowed(const sdk::Buffer& wide) {
  const size_t count = wide.size() / sizeof(float);
  sdk::Buffer narrow;
  void* halves = nullptr;
  std::vector<uint32_t> bits;
  // The first pieces are small, since most matrices fail at once.
  for (size_t done = 0; done < count; done += bits.size()) {
    bits.resize(std::min({count - done, std::max<size_t>(2 * done, 64), size_t{1} << 18}));
    GT_RETURN_IF_ERROR(wide.Read(done * sizeof(float), bits.size() * sizeof(float), bits.data()));
    uint32_t seen = 0;
    for (const uint32_t element : bits) seen |= element;
    if ((seen & 0xFFFF) != 0) return sdk::Buffer();
    if (!narrow && seen == 0) {
      // Weights that a file lacks read as zeros, and say nothing of the real ones.
      if (done >= kFewestElements) break;
      continue;
    }
    if (!narrow) {
      GT_RETURN_IF_ERROR(sdk::Buffer::Create(count * sizeof(uint16_t), &narrow, &halves));
      std::fill_n(static_cast<uint16_t*>(halves), done, 0);
    }
    std::ranges::transform(bits, static_cast<uint16_t*>(halves) + done,
                           [](uint32_t element) { return static_cast<uint16_t>(element >> 16); });
  }
  return narrow;
}

absl::Status UseNarrow(sdk::Graph graph, sdk::Node wide, const sdk::Buffer& data) {
  sdk::Builder builder(graph, wide);
  const sdk::Value narrow =
      sdk::Builder::First(builder.Clone(wide, {}, {{"dtype", GT_BF16}, {"data", data}}));
  if (!builder.status().ok()) return ToAbsl(builder.status());
  for (const sdk::Node user : wide.result().users()) {
    sdk::Builder ahead(graph, user);
    std::vector<sdk::Value> operands = user.operands();
    if (user.Is("gather")) {
      operands[0] = narrow;
    } else {
      operands[1] = user.Is("matmul") ? ahead.Convert(narrow, GT_F32) : narrow;
    }
    const sdk::Value result = sdk::Builder::First(ahead.Clone(user, operands));
    GT_RETURN_IF_ERROR(ahead.Replace(user.result(), ahead.Convert(result, GT_F32)));
  }
  return absl::OkStatus();
}

class NarrowWeights : public sdk::Pass {
 public:
  static constexpr char kName[] = "narrow_weights";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    // The passes that train and split look for a product's own weight.
    if (config.Get<bool>("training") || config.tp_size() > 1) return {};
    for (const sdk::Node node : graph.nodes()) {
      if (!IsMultipliedMatrix(node)) continue;
      GT_ASSIGN_OR_RETURN(const sdk::Buffer narrow, Narrowed(node.GetBuffer("data")));
      if (narrow) GT_RETURN_IF_ERROR(UseNarrow(graph, node, narrow));
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(NarrowWeights);

}  // namespace
}  // namespace geartrain
