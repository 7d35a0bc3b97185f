// Weights of which each rank holds a piece.
#ifndef API_RANKS_CUT_H_
#define API_RANKS_CUT_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/ranks/world.h"
#include "core/ir/graph.h"

namespace geartrain {

// A member's part of one segment.
struct Share {
  int64_t start;
  int64_t length;
};
Share ShareOf(int64_t length, int64_t members, int64_t member);

// A gt_cut, with what it cuts.
struct Cut {
  absl::Status Check(int32_t rank_count) const;
  Type PieceOf(int32_t member) const;
  // Visits what lies side by side both in the piece and in the whole, within these bytes of the
  // piece. Padding is left out.
  void ForEachRun(
      int32_t member, size_t begin, size_t end,
      absl::FunctionRef<void(size_t in_piece, size_t in_whole, size_t bytes)> visit) const;

  Type whole;
  Group group;
  int32_t axis = GT_CUT_FLAT;
  Shape segments;
};

// Each cuts the piece that the one before has left.
using Cuts = std::vector<Cut>;

// Behind the host's context_cut. It leaves a record of each cut of a state.
absl::StatusOr<Node*> CutNode(Node& node, const gt_cut& cut, int32_t rank, int32_t rank_count);
// By the names of states.
absl::StatusOr<std::map<std::string, Cuts, std::less<>>> ReadCuts(const Graph& graph,
                                                                  int32_t rank_count);

// A rank's piece, which reads only that much of the whole.
BufferRef PieceOf(BufferRef whole, const Cuts& cuts, int32_t rank);

// Joins the pieces, of which there is at least one cut. All ranks call it together, after each has
// made room.
class Assembly {
 public:
  static absl::StatusOr<Assembly> Prepare(const Cuts& cuts);
  void Run(World& world, const std::byte* piece, std::byte* whole) const;

 private:
  Cuts cuts_;
  Block mine_;
  Block all_;
};

}  // namespace geartrain

#endif  // API_RANKS_CUT_H_
