// A rule of `shape_handling`, checked and with its defaults filled in.
#ifndef API_CONFIG_GEAR_RULE_H_
#define API_CONFIG_GEAR_RULE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace geartrain {

enum class GearRuleType : uint8_t { kBatch = 1, kSequence = 2, kSymbol = 3 };

struct GearRule {
  // The axis of the input that is at this place in `indices`.
  int64_t AxisAt(size_t place) const { return dimensions[dimensions.size() == 1 ? 0 : place]; }

  GearRuleType type = GearRuleType::kBatch;
  std::string label;  // As in "shape_handling[1] (SEQLEN)".
  std::string symbol;
  std::vector<int64_t> dimensions;
  std::vector<int64_t> indices;
  std::vector<int64_t> gears;  // Ascending, and not empty.
  double value = 0;
};

}  // namespace geartrain

#endif  // API_CONFIG_GEAR_RULE_H_
