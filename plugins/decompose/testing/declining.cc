// A back end that takes no node, so that every composite is decomposed and the fallback runs it.
#include <cstdint>
#include <memory>
#include <string>

#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

class Declining : public sdk::Backend {
 public:
  static constexpr char kName[] = "declining";

  static int32_t DeviceCount() { return 1; }
  static std::string Describe(int32_t /*index*/) { return "takes no node"; }

  sdk::Status Open(int32_t /*index*/, int32_t /*threads*/) override { return {}; }
  bool Supports(sdk::Node /*node*/) const override { return false; }
  sdk::Status Prepare(sdk::Node /*node*/, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* /*step*/) const override {
    return {GT_INTERNAL, "a node was prepared after it had been declined"};
  }
};

GEARTRAIN_REGISTER_BACKEND(Declining);

}  // namespace
}  // namespace geartrain
