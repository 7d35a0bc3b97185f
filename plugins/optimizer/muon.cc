#include "plugins/optimizer/muon.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "plugins/optimizer/accumulation.h"
#include "plugins/optimizer/fused_update.h"

namespace geartrain::optimizer {
namespace {

// PyTorch keeps each of these results in bfloat16.
Tensor Rounded(Tensor x) { return x.To(GT_BF16).To(GT_F32); }

Tensor NewtonSchulz(const Group& group, Tensor matrix) {
  const auto factors = group.Get<std::vector<double>>("ns_coefficients");
  const auto product = [](Tensor a, Tensor b, bool transpose_b = false) {
    return a.emitter().Op("matmul", {a, b}, {{"transpose_b", transpose_b}});
  };
  const Ints wide = matrix.sizes()[0] > matrix.sizes()[1] ? Ints{1, 0} : Ints{0, 1};
  Tensor x = matrix.To(GT_F32).Permute(wide);
  x = Rounded(x / Rounded(Maximum(Sqrt((x * x).Reduce("sum", {0, 1})), group.Get("eps"))));
  for (int64_t step = 0; step < group.Get<int64_t>("ns_steps"); ++step) {
    const Tensor gram = Rounded(product(x, x, /*transpose_b=*/true));
    const Tensor polynomial = Rounded(product(gram, gram) * factors[2] + gram * factors[1]);
    x = Rounded(product(polynomial, x) + x * factors[0]);
  }
  return x.Permute(wide).To(GT_BF16);
}

Tensor PadTo(int64_t length, Tensor flat) {
  const int64_t missing = length - flat.element_count();
  if (missing == 0) return flat;
  return flat.emitter().Op("pad", {flat, flat.Real(0)}, {{"low", 0}, {"high", missing}});
}

// Each member sends member j the same number of elements, `lengths[j]`.
Tensor Exchange(const RankGroup& group, Tensor x, Ints lengths, int64_t rows, bool back) {
  lengths.resize(group.size);
  Ints all;
  for (int32_t member = 0; member < group.size; ++member) all = Join(std::move(all), lengths);
  sdk::Builder builder(x.emitter().graph());
  const Tensor counts(builder.Constant(GT_I64, {group.size, group.size, 1}, all), &x.emitter());
  RefuseFailure(builder.status());
  return x.emitter().Op("all_to_all", {x, counts},
                        Join(group.attrs(), {{"rows", rows}, {"back", back}}));
}

}  // namespace

void Muon::ReadCuts(Matrix& matrix) const {
  std::vector<sdk::record::Cut> cuts = cuts_;
  std::erase_if(cuts, [&](const sdk::record::Cut& cut) { return cut.state != matrix.name; });
  matrix.whole = cuts.empty() ? matrix.weight.sizes() : cuts[0].shape;
  if (matrix.whole.size() != 2) {
    Refuse(absl::StrCat(matrix.group->label(), ": muon takes matrices only, and '", matrix.name,
                        "' has rank ", matrix.whole.size(), "; put it in a group of another type"));
  }
  matrix.pieces = {matrix.whole};
  for (const sdk::record::Cut& cut : cuts) {
    const RankGroup& group = cut.axis == GT_CUT_FLAT ? mesh_.shards : mesh_.tensor;
    if (cut.ranks != group.size || cut.stride != group.stride)
      Refuse(absl::StrCat("muon cannot join the pieces of '", matrix.name, "'"));
    matrix.is_sharded = cut.axis == GT_CUT_FLAT;
    if (matrix.is_sharded) continue;
    matrix.split_axis = cut.axis;
    matrix.pieces.assign(cut.ranks, matrix.whole);
    for (int64_t member = 0; member < cut.ranks; ++member) {
      int64_t& size = matrix.pieces[member][cut.axis] = 0;
      for (const int64_t length : cut.segments) {
        const int64_t most = (length + cut.ranks - 1) / cut.ranks;
        size += std::clamp<int64_t>(length - member * most, 0, most);
      }
    }
  }
}

void Muon::Add(const Group& group, const Factors& factors, Tensor weight, Tensor gradient) {
  Matrix matrix = {&group, factors, std::string(weight.node().GetString("name")), weight, gradient};
  ReadCuts(matrix);
  matrix.momentum = states_.AddFor(matrix.name, "momentum_buffer", weight);
  matrices_.push_back(std::move(matrix));
}

int64_t Muon::ShardLength(const Matrix& matrix, size_t piece) const {
  const int64_t shards = matrix.is_sharded ? mesh_.shards.size : 1;
  return (matrix.pieces[piece][0] * matrix.pieces[piece][1] + shards - 1) / shards;
}

size_t Muon::OwnPiece(const Matrix& matrix) const {
  return matrix.pieces.size() > 1 ? mesh_.tensor.member : 0;
}

Tensor Muon::Directions(const Matrix& matrix) const {
  SetSource(matrix.weight.emitter(), matrix.name + ".orthogonalize", "optimizer");
  const double decay = matrix.group->Get("momentum");
  const Tensor old = matrix.momentum.Widen();
  const Tensor gradient = matrix.gradient.Widen() * matrix.factors.gradient_scale.To(old.dtype());
  Tensor direction = old + (gradient - old) * (1 - decay);
  if (matrix.group->Get<bool>("nesterov")) direction = gradient + (direction - gradient) * decay;
  // The first piece is the largest.
  const Tensor row = PadTo(ShardLength(matrix, 0), direction.To(GT_BF16).Flatten());
  return matrix.pieces.size() > 1 ? row.Op("all_gather", mesh_.tensor.attrs()) : row.Unsqueeze(0);
}

// The order of rows or columns makes no difference, so the pieces are joined as they come.
Tensor Muon::Orthogonalize(const Matrix& matrix, Tensor directions) const {
  SetSource(directions.emitter(), matrix.name + ".orthogonalize", "optimizer");
  Tensors pieces;
  int64_t start = 0;
  for (size_t i = 0; i < matrix.pieces.size(); ++i) {
    const Ints& shape = matrix.pieces[i];
    const Tensor shards =
        directions.Narrow(1, static_cast<int64_t>(i), 1).Narrow(2, 0, ShardLength(matrix, i));
    pieces.push_back(
        shards.Flatten().Narrow(0, 0, shape[0] * shape[1]).Reshape(sdk::ToShape(shape)));
    if (i < OwnPiece(matrix)) start += shape[matrix.split_axis];
  }
  return NewtonSchulz(*matrix.group, Concat(pieces, matrix.split_axis))
      .Narrow(matrix.split_axis, start, matrix.pieces[OwnPiece(matrix)][matrix.split_axis])
      .Flatten();
}

void Muon::RunRound(const std::vector<const Matrix*>& round) const {
  const RankGroup& group = mesh_.shards;
  Tensors directions;
  Ints out;
  Ints back;
  for (const Matrix* matrix : round) {
    out.push_back(directions.emplace_back(Directions(*matrix).Flatten()).element_count());
    back.push_back(ShardLength(*matrix, OwnPiece(*matrix)));
  }
  const Tensor arrived = Exchange(group, Concat(directions, 0), out,
                                  group.size * std::ranges::max(out), /*back=*/false);
  const int64_t room = group.size * std::ranges::max(back);
  Tensor orthogonal = arrived.Real(0).Broadcast({room});
  if (group.member < std::ssize(round)) {
    const Matrix& own = *round[group.member];
    const Shape shape = {group.size, std::ssize(own.pieces), ShardLength(own, 0)};
    orthogonal = PadTo(
        room, Orthogonalize(own, arrived.Narrow(0, 0, sdk::ElementCount(shape)).Reshape(shape)));
  }
  const Tensor shards =
      Exchange(group, orthogonal, back, std::reduce(back.begin(), back.end()), /*back=*/true);
  for (int64_t i = 0, start = 0; i < std::ssize(round); start += back[i++])
    Apply(*round[i], shards.Narrow(0, start, back[i]));
}

void Muon::Apply(const Matrix& matrix, Tensor orthogonal) const {
  SetSource(orthogonal.emitter(), matrix.name + ".update", "optimizer");
  const Group& group = *matrix.group;
  const auto rows = static_cast<double>(matrix.whole[0]);
  const auto columns = static_cast<double>(matrix.whole[1]);
  const double adjustment = group.Get<std::string>("adjust_lr_fn") == "original"
                                ? std::sqrt(std::max(1.0, rows / columns))
                                : 0.2 * std::sqrt(std::max(rows, columns));
  const Tensor rate = matrix.factors.learning_rate;
  Update update(matrix.weight, matrix.factors.applies, states_);
  Update::Variable weight = update.Change(matrix.weight);
  Update::Variable momentum = update.Change(matrix.momentum);
  const Tensor gradient =
      update.Read(matrix.gradient) * update.Factor(matrix.factors.gradient_scale);
  momentum.value =
      momentum.value + (gradient - momentum.value) * update.Factor(1 - group.Get("momentum"));
  const Tensor step =
      update.Read(orthogonal.Reshape(matrix.weight.shape())).To(weight.value.dtype());
  weight.value = weight.value * update.Factor(1 - rate * group.Get("weight_decay")) -
                 step * update.Factor(rate * adjustment);
  update.Finish({weight, momentum});
}

void Muon::Finish() {
  std::vector<const Matrix*> sharded;
  for (const Matrix& matrix : matrices_) {
    if (matrix.is_sharded) {
      sharded.push_back(&matrix);
    } else {
      Apply(matrix, Orthogonalize(matrix, Directions(matrix).Unsqueeze(0)));
    }
  }
  // Matrices of one size share a round, so that no rank waits long.
  std::ranges::stable_sort(sharded, std::greater(), [](const Matrix* matrix) {
    return matrix->whole[0] * matrix->whole[1];
  });
  for (auto next = sharded.begin(); next != sharded.end();) {
    const auto end = std::ranges::next(next, mesh_.shards.size, sharded.end());
    RunRound({std::exchange(next, end), end});
  }
}

}  // namespace geartrain::optimizer
