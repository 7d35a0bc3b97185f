// Rewrites a forward pass to work on one part of an axis, such as the batch or the sequence.
//
// The axis is cut into equal *units*, of which each *part* has the same number. The splitter
// follows the index maps from the inputs, and builds this part's *piece* of each activation. Other
// values stay whole, and get a piece where one is needed. A subclass says what happens where the
// parts meet.

#ifndef GEARTRAIN_KIT_AXIS_SPLITTER_H_
#define GEARTRAIN_KIT_AXIS_SPLITTER_H_

#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "geartrain/kit/activations.h"
#include "geartrain/kit/index_map.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/routing.h"
#include "geartrain/kit/tensor.h"

namespace geartrain {

// Whatever it cannot split is a Refusal.
class AxisSplitter {
 public:
  // Along this axis of a value, the split one comes `outer` times, one after the other.
  struct Place {
    int64_t axis = 0;
    Dim outer = 1;
    friend bool operator==(const Place&, const Place&) = default;
  };

  AxisSplitter(const AxisSplitter&) = delete;
  AxisSplitter& operator=(const AxisSplitter&) = delete;
  virtual ~AxisSplitter() = default;

  // The size of the first input that has this axis; empty if none has.
  static std::optional<Dim> ExtentOfInputs(sdk::Graph graph, int64_t axis);
  // Starts from each input that has the extent on this axis, and refuses sizes that do not divide.
  void SplitInputs(int64_t axis, const std::string& refusal);
  // Gives whether it split any node.
  bool Run();

 protected:
  AxisSplitter(sdk::Graph graph, Dim extent, int64_t parts, int64_t units_each);

  // The numbers of this part's units, as an int64 vector.
  virtual Tensor OwnUnits() = 0;
  // A whole value, as a part may read it.
  virtual Tensor Enter(Tensor whole) = 0;
  // The sum of all parts' terms.
  virtual Tensor Sum(Tensor term) = 0;
  // The whole of an activation, which `user` cannot take in pieces.
  virtual Tensor Join(sdk::Node user, sdk::Value value) = 0;
  // Gives whether it has replaced the node in a way of its own.
  virtual bool Replace(sdk::Node /*node*/) { return false; }
  virtual bool MaySplit(sdk::Node /*node*/) const { return true; }

  Emitter& emitter() { return emitter_; }
  Dim extent() const { return extent_; }
  // Of an activation that is in pieces; otherwise empty.
  std::optional<Place> PlaceOf(sdk::Value value) const;
  Tensor Piece(sdk::Value value, Place place);
  // As a part may read it.
  Tensor Whole(sdk::Value value);
  void SetPiece(sdk::Value value, Place place, Tensor piece);
  void SetWhole(sdk::Value value, Tensor whole);
  bool Divides(Dim period) const;
  // The value's shape as [what comes before, units, the elements of a unit].
  Shape ByUnits(sdk::Value value, Place place) const;
  Shape PieceShape(sdk::Value value, Place place) const;

 private:
  // How a node is split: by this letter of its index map.
  struct Way {
    IndexLabels labels;
    char label;
    Dim outer;
    size_t counter = 0;  // The operand of a gather that counts along the split axis, if not 0.
  };

  struct RoutedNode {
    Routed kind;
    Place place;  // Of the tokens.
    Tensor keys;  // The piece of what they are sorted by.
  };

  Dim UnitLength(Dim period) const;
  std::optional<Place> AfterReshape(Place place, const Shape& from, const Shape& to) const;
  std::optional<Way> FindWay(sdk::Node node, size_t operand, Place place) const;
  void FollowWhole(sdk::Node node);
  void Route(sdk::Node node, const RoutedNode& how);
  bool TrySplit(sdk::Node node);
  bool SplitBy(sdk::Node node, size_t operand, Place place);
  Tensor CloneInPieces(sdk::Node node, const Way& way);
  // The indices of this part along an axis of that size.
  Tensor OwnPlaces(Dim size, Dim outer);
  Tensor PieceOfWhole(sdk::Value value, Place place);
  Tensor Joined(sdk::Value value);

  Emitter emitter_;
  const std::vector<sdk::Node> nodes_;
  Activations activations_;
  Dim extent_;
  int64_t parts_;
  int64_t units_each_;
  Tensor own_units_;
  sdk::Node current_;
  std::unordered_map<sdk::Value, Place> places_;  // Also of whole values that follow an input.
  std::unordered_map<sdk::Value, std::vector<std::pair<Place, Tensor>>> pieces_;
  std::unordered_map<sdk::Node, RoutedNode> routed_;
  std::unordered_map<sdk::Value, Tensor> routed_values_;
  std::unordered_map<sdk::Value, Tensor> joined_;
  std::unordered_map<sdk::Value, Tensor> entered_;
};

// The parts are the members of a group, each of which has a whole value with its whole gradient. A
// member has one unit, or else its own and the one as far from the other end.
class RankSplitter : public AxisSplitter {
 protected:
  RankSplitter(sdk::Graph graph, Dim extent, const RankGroup& group, bool takes_both_ends)
      : AxisSplitter(graph, extent, group.size, takes_both_ends ? 2 : 1),
        group_(group),
        takes_both_ends_(takes_both_ends) {}

  Tensor OwnUnits() override;
  Tensor Enter(Tensor whole) override;
  Tensor Sum(Tensor term) override;
  Tensor Join(sdk::Node user, sdk::Value value) override;

  const RankGroup& group() const { return group_; }
  // The whole, whose gradient is summed over the members.
  Tensor GatherPieces(sdk::Value value);

 private:
  RankGroup group_;
  bool takes_both_ends_;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_AXIS_SPLITTER_H_
