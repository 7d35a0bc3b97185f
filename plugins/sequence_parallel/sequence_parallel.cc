// Between two tensor-parallel regions, every rank of the group would compute and keep the same
// norms and residuals. In training this pass gives each a part of the sequence: the all-reduce that
// ends a region becomes a reduce-scatter, and an all-gather starts the next. That sends no more.
#include <algorithm>
#include <optional>

#include "geartrain/kit/axis_splitter.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::sequence_parallel {
namespace {

using sdk::Node;
using sdk::Value;

class ResidualSplitter : public RankSplitter {
 public:
  ResidualSplitter(sdk::Graph graph, const RankGroup& group, Dim length)
      : RankSplitter(graph, length, group, /*takes_both_ends=*/false) {}

 private:
  // Only floats pass a fan_out on their way into a region, where the ranks differ.
  bool MaySplit(Node node) const override {
    return !node.Has(GT_TRAIT_COLLECTIVE) &&
           std::ranges::all_of(node.results(), [](Value y) { return IsFloat(y.dtype()); });
  }

  // Whether it ends a region, with a row for each position.
  bool SumsRows(Node node) const {
    if (!group().Runs(node, "all_reduce") || node.GetString("kind") != "sum") return false;
    const Value sum = node.result();
    return sum.rank() >= 2 && sum.dim(-1) != 1 && Mod(sum.dim(-2), extent()) == 0 &&
           sum.use_count() == 1 && sum.users()[0].Is("detach");
  }

  bool Replace(Node node) override {
    if (SumsRows(node)) {
      const Value sum = node.result();
      const Place place = {sum.rank() - 2, FloorDiv(sum.dim(-2), extent())};
      const Tensor terms = Tensor(node.operand(0), &emitter()).Reshape(ByUnits(sum, place));
      const Tensor piece = terms.Permute({1, 0, 2}).Op("reduce_scatter", group().attrs());
      SetPiece(sum, place, piece.Reshape(PieceShape(sum, place)));
      return true;
    }
    const std::optional<Place> place =
        node.operand_count() > 0 ? PlaceOf(node.operand(0)) : std::nullopt;
    if (place && node.Is("detach") && node.operand(0).node().Is("all_reduce")) {
      SetPiece(node.result(), *place, Piece(node.operand(0), *place));
    } else if (place && group().Runs(node, "fan_out")) {
      SetWhole(node.result(), GatherPieces(node.operand(0)));
    } else {
      return false;
    }
    return true;
  }
};

class SequenceParallel : public sdk::Pass {
 public:
  static constexpr char kName[] = "sequence_parallel";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const Mesh mesh(context());
    if (!config.Get<bool>("training") || mesh.tensor.size == 1) return {};
    // The norms show how long the sequence is on this rank.
    for (const Node node : graph.nodes()) {
      if (!node.Has(GT_TRAIT_NORM) || node.result().rank() < 3) continue;
      const Dim length = node.result().dim(-2);
      if (!length.fixed() || length.raw() % mesh.tensor.size != 0) continue;
      try {
        ResidualSplitter(graph, mesh.tensor, length).Run();
      } catch (const Refusal& refusal) {
        return {GT_INTERNAL, refusal.what()};
      }
      break;
    }
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(SequenceParallel);

}  // namespace
}  // namespace geartrain::sequence_parallel
