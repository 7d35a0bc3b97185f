// The number that a mean divides by, for one part of a batch or for several together.
#ifndef PLUGINS_MEANS_COUNT_H_
#define PLUGINS_MEANS_COUNT_H_

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "plugins/means/facts.h"
#include "plugins/means/inlined_cases.h"

namespace geartrain::means {

// Its tallies add up over parts. Its divisor is a formula of them, such as max(n, 1).
class Count {
 public:
  // Empty unless the value is a mean.
  static std::optional<Count> Of(const Analysis& analysis, InlinedCases& cases, Value value);

  // Whether the two weigh any parts alike.
  bool WeighsAs(const Count& other) const;

  // The rest are float64. This is a vector.
  Tensor Tallies(Emitter& emitter) const;
  // Given this part's tallies, or sums of several parts'.
  Tensor Divisor(Tensor tallies) const;
  // What this part's mean divides by, once AllowEmpty has run.
  Tensor OwnDivisor(Emitter& emitter) const;

  const std::vector<Node>& divisions() const { return divisions_; }

 private:
  void TraceGuards(const Analysis& analysis);
  Tensors Factors(Emitter& emitter) const;
  Tensor AsNumber(Emitter& emitter, Value value) const;

  InlinedCases* cases_ = nullptr;
  std::vector<Node> divisions_;
  std::vector<Value> divisors_;  // Those that are no plain size.
  // The value number of each, and the branch that confines it.
  std::vector<std::pair<size_t, size_t>> divisor_keys_;
  Shape sizes_;
  // Where these are empty, the one tally is the product of the divisors and sizes.
  std::vector<Value> tallies_;
  std::vector<Node> guards_;  // From the tallies to the divisor, in order.
};

// Makes a division divide by 1 where its count is 0, so that an empty part gives 0 and not NaN.
void AllowEmpty(sdk::Graph graph, Node division);

inline Tensor OneIfZero(Tensor x) { return Where(Eq(x, 0), 1, x); }

}  // namespace geartrain::means

#endif  // PLUGINS_MEANS_COUNT_H_
