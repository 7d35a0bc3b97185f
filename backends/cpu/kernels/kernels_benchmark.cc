// Each kernel on one thread with its data in the cache. The first argument is the instruction set:
// 0 baseline, 1 AVX2, 2 AVX-512. `geartrain bench` times them in whole models.
#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "benchmark/benchmark.h"
#include "hwy/aligned_allocator.h"

namespace geartrain::cpu {
namespace {

using Floats = hwy::AlignedVector<float>;

Floats Ramp(int64_t count) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 97) / 16 - 3;
  return values;
}

Isa IsaOf(const benchmark::State& state) { return static_cast<Isa>(state.range(0)); }

std::vector<int64_t> AvailableIsas() {
  std::vector<int64_t> available;
  for (const Isa isa : {Isa::kBaseline, Isa::kAvx2, Isa::kAvx512}) {
    if (IsAvailable(isa)) available.push_back(static_cast<int64_t>(isa));
  }
  return available;
}

void CountFlops(benchmark::State& state, int64_t per_iteration) {
  state.counters["FLOP"] = {static_cast<double>(per_iteration),
                            benchmark::Counter::kIsIterationInvariantRate};
}

void Multiply(benchmark::State& state) {
  const GemmKernels kernels = GemmKernelsFor(IsaOf(state));
  const int64_t one_run = 0;
  GemmBlock block;
  block.rows = state.range(1);
  block.run_length = state.range(2);
  block.cols = block.c_stride = kernels.panel_width;
  const Floats a = Ramp(block.rows * block.run_length);
  const Floats b = Ramp(block.run_length * block.cols);
  Floats c(block.rows * block.cols);
  std::vector<int64_t> row_offsets(block.rows);
  for (int64_t row = 0; row < block.rows; ++row) row_offsets[row] = row * block.run_length;
  block.a = a.data();
  block.row_offsets = row_offsets.data();
  block.run_offsets = &one_run;
  block.b = b.data();
  block.c = c.data();
  for ([[maybe_unused]] auto iteration : state) kernels.multiply(block);
  CountFlops(state, 2 * block.rows * block.cols * block.run_length);
}
BENCHMARK(Multiply)
    ->ArgNames({"isa", "rows", "depth"})
    ->ArgsProduct({AvailableIsas(), {1, 126}, {16, 128, 512}});

void Depthwise(benchmark::State& state) {
  const DepthwiseKernels kernels = DepthwiseKernelsFor(IsaOf(state));
  const int64_t taps = state.range(1);
  DepthwiseRow row{.channels = 96,
                   .in_width = 32,
                   .out_width = 32,
                   .filter_width = taps,
                   .left_padding = taps / 2,
                   .filter_rows = taps};
  row.x_row_stride = row.in_width * row.channels;
  const Floats x = Ramp(taps * row.x_row_stride);
  const Floats filter = Ramp(taps * taps * row.channels);
  Floats out(row.x_row_stride);
  row.x = x.data();
  row.filter = filter.data();
  row.out = out.data();
  for ([[maybe_unused]] auto iteration : state) kernels.convolve_row(row);
  CountFlops(state, 2 * taps * taps * row.x_row_stride);
}
BENCHMARK(Depthwise)->ArgNames({"isa", "taps"})->ArgsProduct({AvailableIsas(), {3, 5, 7}});

constexpr int64_t kRowLength = 1024;

void Unary(benchmark::State& state, std::string_view op) {
  const TileKernel kernel = ElementwiseKernelsFor(IsaOf(state)).find(op);
  Floats x = Ramp(kRowLength);
  Floats y(kRowLength);
  const Tile from = {x.data(), 0, 1};
  for ([[maybe_unused]] auto iteration : state) kernel(&from, {y.data(), 0, 1}, 1, kRowLength);
  state.SetItemsProcessed(state.iterations() * kRowLength);
}
BENCHMARK_CAPTURE(Unary, exp, "exp")->ArgsProduct({AvailableIsas()});
BENCHMARK_CAPTURE(Unary, tanh, "tanh")->ArgsProduct({AvailableIsas()});
BENCHMARK_CAPTURE(Unary, gelu, "gelu")->ArgsProduct({AvailableIsas()});

void Softmax(benchmark::State& state) {
  const RowKernels kernels = RowKernelsFor(IsaOf(state));
  const Floats x = Ramp(kRowLength);
  Floats y(kRowLength);
  for ([[maybe_unused]] auto iteration : state) kernels.softmax(x.data(), kRowLength, y.data());
  state.SetItemsProcessed(state.iterations() * kRowLength);
}
BENCHMARK(Softmax)->ArgsProduct({AvailableIsas()});

void LayerNorm(benchmark::State& state) {
  const RowKernels kernels = RowKernelsFor(IsaOf(state));
  const Floats x = Ramp(kRowLength);
  Floats y(kRowLength);
  for ([[maybe_unused]] auto iteration : state) {
    kernels.layer_norm(x.data(), x.data(), x.data(), 1e-5f, kRowLength, y.data());
  }
  state.SetItemsProcessed(state.iterations() * kRowLength);
}
BENCHMARK(LayerNorm)->ArgsProduct({AvailableIsas()});

}  // namespace
}  // namespace geartrain::cpu
