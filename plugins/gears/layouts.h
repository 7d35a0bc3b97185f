// Follows padding through reshapes.
//
// Flattening [batch, length] leaves padding after each row, in the middle of the new axis. Such a
// merged axis may stay as it is through ops that treat its places alike, so that a later reshape
// can take it apart again at no cost. Any other op gets it with its real elements moved to the
// front.
#ifndef PLUGINS_GEARS_LAYOUTS_H_
#define PLUGINS_GEARS_LAYOUTS_H_

#include <unordered_map>
#include <vector>

#include "plugins/gears/padding.h"

namespace geartrain::gears {

class Layouts {
 public:
  explicit Layouts(Padding& padding) : padding_(padding) {}

  // Gives a value that takes the place of the reshape's result.
  Value Reshape(Node reshape);

  // For each axis, the sizes that were merged into it; none if its real elements come first.
  using Layout = std::vector<Shape>;

  // Compacts the operands' axes that the node cannot take as they are, or all of them. Gives the
  // layout of each result.
  std::vector<Layout> Reconcile(Node node, bool compact_all);
  void Set(Value value, Layout layout);

 private:
  Layout Of(Value value) const;
  Value Regather(Value x, int64_t first, const Shape& from, const Shape& to);

  Padding& padding_;
  std::unordered_map<Value, Layout> merged_;
};

}  // namespace geartrain::gears

#endif  // PLUGINS_GEARS_LAYOUTS_H_
