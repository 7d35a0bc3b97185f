// Ops that work on one row at a time, a row being the elements along one axis.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "absl/status/status.h"
#include "backends/reference/combiner.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "backends/reference/softmax.h"

namespace geartrain::reference {
namespace {

// Completes `kernel` so that it calls visit(call, lanes, place) for each row of the first operand.
// `place` is where the row goes in the first result.
template <typename Lane, typename Visit>
Kernel ForEachRow(Kernel kernel, sdk::Node node, int64_t axis, Visit visit) {
  const Ints sizes = node.operand(0).sizes();
  const gt_dtype dtype = node.operand(0).dtype();
  const int64_t outer = ProductBefore(sizes, axis);
  const int64_t length = sizes[axis];
  const int64_t inner = ProductFrom(sizes, axis + 1);
  const int64_t result_length = node.result().dim(axis).raw();
  const size_t slot = kernel.Reserve({length});
  kernel.run = [=](const Call& call) {
    const std::span<Lane> row(call.Scratch<Lane>(slot), length);
    for (int64_t i = 0; i < outer; ++i) {
      for (int64_t j = 0; j < inner; ++j) {
        Load(dtype, call.operands[0], {i * length * inner + j, length, inner}, row.data());
        visit(call, row, Run{i * result_length * inner + j, result_length, inner});
      }
    }
    return absl::OkStatus();
  };
  return kernel;
}

Kernel WithFlopsPerElement(sdk::Node node, double flops) {
  return {.flops = flops * static_cast<double>(node.operand(0).element_count())};
}

template <typename Lane>
Kernel MakeArgReduce(sdk::Node node) {
  const bool max = node.GetString("kind") == "max";
  const auto visit = [=](const Call& call, std::span<Lane> row, Run place) {
    size_t best = 0;
    for (size_t i = 1; i < row.size() && !IsNan(row[best]); ++i) {
      if (IsNan(row[i]) || (max ? row[i] > row[best] : row[i] < row[best])) best = i;
    }
    static_cast<int64_t*>(call.results[0])[place.offset] = static_cast<int64_t>(best);
  };
  return ForEachRow<Lane>(WithFlopsPerElement(node, 1), node, node.GetInt("axis"), visit);
}

template <typename Lane>
Kernel MakeScan(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const Combiner<Lane> combine(node.GetString("kind"), dtype);
  const auto visit = [=](const Call& call, std::span<Lane> row, Run place) {
    Lane total = combine.identity();
    for (Lane& x : row) x = total = combine(total, x);
    Store(dtype, call.results[0], place, row.data());
  };
  return ForEachRow<Lane>(WithFlopsPerElement(node, 1), node, node.GetInt("axis"), visit);
}

template <typename Lane>
bool SortsBelow(Lane a, Lane b) {
  return !IsNan(a) && (IsNan(b) || a < b);
}

template <typename Lane>
Kernel MakeSort(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const int64_t axis = node.GetInt("axis");
  const bool descending = node.GetFlag("descending");
  const int64_t length = node.operand(0).dim(axis).raw();
  const int64_t skip = node.Is("top_k") ? node.GetInt("skip") : 0;
  Kernel kernel = WithFlopsPerElement(node, std::log2(length));
  const size_t order_slot = kernel.Reserve({length});
  const size_t sorted_slot = kernel.Reserve({length});
  const auto visit = [=](const Call& call, std::span<Lane> row, Run place) {
    auto* order = call.Scratch<int64_t>(order_slot);
    Lane* sorted = call.Scratch<Lane>(sorted_slot);
    std::iota(order, order + length, int64_t{0});
    // Ties go by place, since std::stable_sort would allocate.
    std::sort(order, order + length, [&](int64_t a, int64_t b) {
      if (SortsBelow(row[a], row[b])) return !descending;
      if (SortsBelow(row[b], row[a])) return descending;
      return a < b;
    });
    for (int64_t i = 0; i < length; ++i) sorted[i] = row[order[i]];
    Store(dtype, call.results[0], place, sorted + skip);
    Store(GT_I64, call.results[1], place, order + skip);
  };
  return ForEachRow<Lane>(kernel, node, axis, visit);
}

}  // namespace

Kernel ArgReduce(sdk::Node node) {
  return WithLaneOf(node.operand(0).dtype(),
                    [&]<typename Lane>(Lane) { return MakeArgReduce<Lane>(node); });
}

Kernel Scan(sdk::Node node) {
  return WithLaneOf(node.operand(0).dtype(),
                    [&]<typename Lane>(Lane) { return MakeScan<Lane>(node); });
}

Kernel Sort(sdk::Node node) {
  return WithLaneOf(node.operand(0).dtype(),
                    [&]<typename Lane>(Lane) { return MakeSort<Lane>(node); });
}

Kernel Softmax(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const bool log = node.GetFlag("log");
  const auto visit = [=](const Call& call, std::span<double> row, Run place) {
    SoftmaxInPlace(row, log);
    Store(dtype, call.results[0], place, row.data());
  };
  return ForEachRow<double>(WithFlopsPerElement(node, 5), node, node.GetInt("axis"), visit);
}

// rms_norm is layer_norm without the centring and the bias.
Kernel Norm(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const bool layer_norm = node.Is("layer_norm");
  const double epsilon = node.GetFloat("epsilon");
  const int64_t length = node.result().dim(-1).raw();
  Kernel kernel = WithFlopsPerElement(node, layer_norm ? 7 : 4);
  const size_t slot = kernel.Reserve({length});
  const auto visit = [=](const Call& call, std::span<double> row, Run place) {
    const auto count = static_cast<double>(length);
    if (layer_norm) {
      const double mean = std::accumulate(row.begin(), row.end(), 0.0) / count;
      for (double& x : row) x -= mean;
    }
    const double mean_square = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count;
    const double normalizer = 1 / std::sqrt(mean_square + epsilon);
    auto* weights = call.Scratch<double>(slot);
    Load(dtype, call.operands[1], {0, length}, weights);
    for (int64_t i = 0; i < length; ++i) row[i] = row[i] * normalizer * weights[i];
    if (layer_norm) {
      Load(dtype, call.operands[2], {0, length}, weights);
      for (int64_t i = 0; i < length; ++i) row[i] += weights[i];
    }
    Store(dtype, call.results[0], place, row.data());
  };
  return ForEachRow<double>(kernel, node, node.result().rank() - 1, visit);
}

}  // namespace geartrain::reference
