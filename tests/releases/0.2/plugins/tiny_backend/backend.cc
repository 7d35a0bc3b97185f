// A minimal back end. Check one with `geartrain selftest --device tiny_backend`.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>

#include "geartrain/sdk/plugin.h"

namespace {

namespace sdk = geartrain::sdk;

using Function = float (*)(float);

Function FunctionOf(sdk::Node node) {
  if (node.Is("tanh")) return [](float x) { return std::tanh(x); };
  if (node.Is("exp")) return [](float x) { return std::exp(x); };
  if (node.Is("neg")) return [](float x) { return -x; };
  return nullptr;
}

class MapStep : public sdk::Step {
 public:
  explicit MapStep(sdk::Node node)
      : function_(FunctionOf(node)), count_(node.result().element_count()) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    const auto* x = static_cast<const float*>(operands[0]);
    std::transform(x, x + count_, static_cast<float*>(results[0]), function_);
    return {};
  }
  const char* kernel() const override { return "map"; }

 private:
  Function function_;
  int64_t count_;
};

class TinyBackend : public sdk::Backend {
 public:
  static constexpr char kName[] = "tiny_backend";

  static int32_t DeviceCount() { return 1; }
  static std::string Describe(int32_t /*index*/) { return "an example on the host's memory"; }

  sdk::Status Open(int32_t /*index*/, int32_t /*threads*/) override { return {}; }
  bool Supports(sdk::Node node) const override {
    return FunctionOf(node) != nullptr && node.result().dtype() == GT_F32;
  }
  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    *step = std::make_unique<MapStep>(node);
    return {};
  }
};

GEARTRAIN_REGISTER_BACKEND(TinyBackend);

}  // namespace
