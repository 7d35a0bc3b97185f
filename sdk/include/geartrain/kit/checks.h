// `assert` and `within_room`, on host memory.
#ifndef GEARTRAIN_KIT_CHECKS_H_
#define GEARTRAIN_KIT_CHECKS_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/records.h"
#include "geartrain/sdk/status.h"

namespace geartrain {

class RunTimeCheck {
 public:
  explicit RunTimeCheck(sdk::Node node)
      : asserts_(node.Is("assert")),
        text_(node.GetString(asserts_ ? "message" : "room")),
        count_(node.operand(0).element_count()) {}

  sdk::Status Run(const void* const* operands, void* result) const {
    if (!asserts_) {
      const int64_t size = *static_cast<const int64_t*>(operands[0]);
      *static_cast<int64_t*>(result) = size;
      if (size <= *static_cast<const int64_t*>(operands[1])) return {};
      return {GT_INVALID_ARGUMENT, text_ + sdk::record::Room::kTooSmall + std::to_string(size)};
    }
    *static_cast<uint8_t*>(result) = 1;
    const auto* holds = static_cast<const uint8_t*>(operands[0]);
    const int64_t failed = std::find(holds, holds + count_, 0) - holds;
    if (failed == count_) return {};
    if (count_ == 1) return {GT_INVALID_ARGUMENT, text_};
    return {GT_INVALID_ARGUMENT,
            text_ + " (element " + std::to_string(failed) + " of " + std::to_string(count_) + ")"};
  }

 private:
  bool asserts_;
  std::string text_;
  int64_t count_;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_CHECKS_H_
