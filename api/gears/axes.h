// Applies the rules of `shape_handling` to a model's inputs.
#ifndef API_GEARS_AXES_H_
#define API_GEARS_AXES_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/signature.h"
#include "api/config/gear_rule.h"
#include "api/gears/size_checks.h"

namespace geartrain {

inline constexpr int kNoAxis = -1;

struct GearedSymbol {
  Dim symbol;
  const GearRule* rule;
  // Values of the symbol, within its range.
  std::vector<int64_t> gears;
  // Where the rule found it.
  size_t input;
  int axis;
  // Why it cannot be padded exactly; empty if it can.
  std::string obstacle;
};

struct BatchAxis {
  const GearRule* rule = nullptr;
  // The batch has a fixed size, or else symbols that are equal in a valid call.
  int64_t fixed_size = 0;
  std::vector<Dim> symbols;
  std::vector<int> input_axes;
  std::vector<int> output_axes;
  // Why its rows are not known to be independent; empty if they are.
  std::string obstacle;
};

struct GearAxes {
  const GearedSymbol* Find(Dim symbol) const;

  // What the `rule` of each axis points into.
  std::shared_ptr<const std::vector<GearRule>> rules;
  std::vector<GearedSymbol> symbols;
  std::optional<BatchAxis> batch;
};

// `sizes` has those of the model's graph.
absl::StatusOr<GearAxes> ChooseAxes(const std::vector<GearRule>& rules, const Signature& signature,
                                    const SizeChecks& sizes);

// The least gear that holds the size, if there is one.
std::optional<int64_t> GearFor(const std::vector<int64_t>& gears, int64_t size);

}  // namespace geartrain

#endif  // API_GEARS_AXES_H_
