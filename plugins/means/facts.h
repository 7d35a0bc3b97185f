// What each value of the forward pass is, as far as that tells a mean from other losses.
#ifndef PLUGINS_MEANS_FACTS_H_
#define PLUGINS_MEANS_FACTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::means {

using sdk::Node;
using sdk::Value;

// How many factors of each kind a scalar has, once guards such as `+ eps` are set aside.
struct Degree {
  int sums = 0;    // Of the batch, as `mask.sum()` is.
  int means = 0;   // Likewise `mask.mean()`.
  int sizes = 0;   // Dynamic ones.
  int inputs = 0;  // Integers that the caller gives.

  bool is_constant() const { return sums + means + sizes + inputs == 0; }
  Degree operator+(const Degree& other) const {
    return {sums + other.sums, means + other.means, sizes + other.sizes, inputs + other.inputs};
  }
};

enum class Form : uint8_t {
  kScale,  // The same for every batch, but for its divisions.
  kTotal,  // A sum over the batch, times a scale.
  kOther,
};

struct Facts {
  bool reads_batch = false;
  bool reads_weights = false;
  bool has_gradient = false;
  bool is_zero = false;
  // It comes from one row of a batch of fixed size, so a count in it is that sample's own.
  bool is_of_one_sample = false;
  // A bool that compares the magnitude of something computed from the weights.
  bool is_threshold = false;

  Form form = Form::kOther;
  // Whether the outermost reduction of a total is a mean.
  bool is_averaged = false;
  // The value is inversely proportional to the count of each: a `div`, or a dynamic `reduce`.
  std::vector<Node> divisions;

  // Only for a scalar that may be a count.
  std::optional<Degree> degree;
  // It is a count that adds up over parts as it stands, with no guard of its own.
  bool is_tally = false;
  // If it is a dynamic size.
  std::optional<Dim> size;

  // Values that are computed in the same way have the same number.
  size_t number = 0;
  size_t place = 0;  // In graph order.
};

class Analysis {
 public:
  explicit Analysis(const std::vector<Node>& nodes);

  const Facts& operator[](Value value) const { return facts_.at(value); }

 private:
  void NoteSizes(const std::vector<Node>& nodes);
  Facts Dependencies(Node node) const;
  void FindForm(Node node, Facts& facts) const;
  void FindFormOfReduction(Node node, Facts& facts) const;
  void FindFormOfSum(Node node, Facts& facts) const;
  void FindFormOfProduct(Node node, Facts& facts) const;
  void FindFormOfQuotient(Node node, Facts& facts) const;
  void FindDegree(Node node, Facts& facts) const;
  std::optional<Degree> DegreeOfGuard(Node node) const;
  bool AveragesOverBatch(Node reduce) const;
  size_t NumberOf(Node node, size_t result);

  absl::node_hash_map<Value, Facts> facts_;
  absl::flat_hash_map<std::string, size_t> numbers_;
  Shape leading_sizes_;       // Of the inputs.
  std::set<gt_dim> extents_;  // What counts the elements of some tensor, or its rows.
};

// Whether one is a fixed multiple of the other.
bool AreProportional(Dim a, Dim b);

// The number of elements that go into each result of a `reduce`.
Dim ReducedCount(Node reduce);

inline bool IsIdentityReshape(Node node) {
  return node.Is("reshape") && node.result().shape() == node.operand(0).shape();
}

}  // namespace geartrain::means

#endif  // PLUGINS_MEANS_FACTS_H_
