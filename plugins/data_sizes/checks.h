// What shape rules and `require` say of a size that depends on data can only be checked in the
// call.
#ifndef PLUGINS_DATA_SIZES_CHECKS_H_
#define PLUGINS_DATA_SIZES_CHECKS_H_

#include <set>
#include <string>

#include "plugins/data_sizes/bounds.h"

namespace geartrain::data_sizes {

// Sees the nodes of one graph in their order, and puts assertions ahead of them.
class Checks {
 public:
  explicit Checks(const Bounds& bounds) : bounds_(bounds) {}

  // It erases a `require`.
  void Add(Builder& builder, Node node);

 private:
  void Assert(Builder& builder, Dim holds, const std::string& message);
  void CheckFits(Builder& builder, Dim size);
  void CheckAgreement(Builder& builder, Node node);
  void CheckInside(Builder& builder, Node node);

  const Bounds& bounds_;
  std::set<gt_dim> asserted_;
};

}  // namespace geartrain::data_sizes

#endif  // PLUGINS_DATA_SIZES_CHECKS_H_
