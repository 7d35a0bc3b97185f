// The arithmetic of torch.optim.Muon, which orthogonalizes the momentum of each whole matrix.
//
// Sharded matrices go in *rounds*. In each, every rank of the group gets all shards of one matrix,
// orthogonalizes it, and sends the shards back.

#ifndef GEARTRAIN_PLUGINS_OPTIMIZER_MUON_H_
#define GEARTRAIN_PLUGINS_OPTIMIZER_MUON_H_

#include <string>
#include <vector>

#include "geartrain/kit/ranks.h"
#include "geartrain/kit/training_state.h"
#include "plugins/optimizer/update.h"

namespace geartrain::optimizer {

class Muon {
 public:
  Muon(sdk::Context context, NewStates& states)
      : mesh_(context), cuts_(context.Read<sdk::record::Cut>()), states_(states) {}

  // The group must outlive this.
  void Add(const Group& group, const Factors& factors, Tensor weight, Tensor gradient);
  // Adds the updates of all that were added.
  void Finish();

 private:
  struct Matrix {
    const Group* group;
    Factors factors;
    std::string name;
    Tensor weight;
    Tensor gradient;
    Tensor momentum;
    Ints whole;
    int64_t split_axis = 0;
    // Of each tensor-parallel rank's piece. There is one if they all have the whole.
    std::vector<Ints> pieces;
    bool is_sharded = false;
  };

  void ReadCuts(Matrix& matrix) const;
  // How many elements of a piece one rank holds.
  int64_t ShardLength(const Matrix& matrix, size_t piece) const;
  size_t OwnPiece(const Matrix& matrix) const;
  // For each piece, a row with this rank's shard of what is to be orthogonalized.
  Tensor Directions(const Matrix& matrix) const;
  // Takes those of all shards, and gives this rank's piece, flat.
  Tensor Orthogonalize(const Matrix& matrix, Tensor directions) const;
  void RunRound(const std::vector<const Matrix*>& round) const;
  void Apply(const Matrix& matrix, Tensor orthogonal) const;

  Mesh mesh_;
  std::vector<sdk::record::Cut> cuts_;
  NewStates& states_;
  std::vector<Matrix> matrices_;
};

}  // namespace geartrain::optimizer

#endif  // GEARTRAIN_PLUGINS_OPTIMIZER_MUON_H_
