// Gives symbolic nodes fixed sizes where they stand, which is far quicker than building them again.
#ifndef CORE_COMPILE_SIZE_SLOTS_H_
#define CORE_COMPILE_SIZE_SLOTS_H_

#include <cstddef>
#include <vector>

#include "core/ir/graph.h"

namespace geartrain {

// The places that hold the symbolic sizes of some nodes. No other thread may be reading those.
class SizeSlots {
 public:
  // Takes in the node's operands, results, attributes and bodies, while they are still symbolic.
  void Add(Node& node);
  void AddWithoutOperands(Node& node);

  // Each expression once.
  const std::vector<Dim>& sizes() const { return sizes_; }
  // Changes nothing and gives false unless every size becomes an integer.
  bool Fill(const Bindings& bindings) const;
  void Restore() const;

 private:
  struct Slot {
    gt_dim* place;
    size_t size;  // In `sizes_`.
  };

  void Add(Shape& shape);

  std::vector<Dim> sizes_;
  std::vector<Slot> slots_;
};

// Whether the shape rules give the node, and those in its bodies, just the types that they have.
bool ObeysShapeRules(const Node& node);

// Sorts the nodes of a graph and of its control flow into groups whose members differ only in which
// values they read. The layers of a network make large groups.
std::vector<std::vector<Node*>> GroupAlikeNodes(Graph& graph);

}  // namespace geartrain

#endif  // CORE_COMPILE_SIZE_SLOTS_H_
