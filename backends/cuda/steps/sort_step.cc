// Sorts the places of each row, and then fetches the values.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/kernels/texts.h"
#include "backends/cuda/steps/steps.h"

namespace geartrain::cuda {

Access AddOrder(Program& program, const Access& keys, int64_t length, bool descending) {
  const int64_t rows = keys.view.element_count() / length;
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(length, 2)));
  const int64_t chunk = std::min<int64_t>(padded, 1024);
  const Access order = program.Scratch(GT_I64, {rows, padded});
  KernelWriter writer;
  writer.Constant("kLength", length);
  writer.Constant("kPadded", padded);
  writer.Reader("Key", keys, 1);
  writer.Line("DEVICE i64* Order(const Arguments& a) { return $0; }", writer.Pointer(order));
  writer.Line(R"(DEVICE bool Before(const Arguments& a, Index row, i64 x, i64 y) {
  const auto low = Key(a, row * kLength + Index($0)).at[0];
  const auto high = Key(a, row * kLength + Index($1)).at[0];
  return SortsBelow(low, high) || (!SortsBelow(high, low) && x < y);
})",
              descending ? "y" : "x", descending ? "x" : "y");
  writer.Append(kSortText);
  KernelText kernel = writer.Finish({rows * (padded / chunk), chunk / 2});
  for (int64_t size = 2 * chunk; size <= padded; size *= 2) {
    for (int64_t distance = size / 2; distance >= chunk / 2; distance /= 2)
      kernel.numbers.push_back({size, distance});
  }
  program.Add(std::move(kernel));
  return WithView(order, order.view.Sliced({0, 0}, {rows, length}, {1, 1}));
}

absl::Status PlanSort(const Region& region, Program& program) {
  GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOfLoneAnchor(region));
  const int64_t axis = region.anchor().GetInt("axis");
  sdk::Ints axes(operands[0].view.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axis], axes.back());
  const auto in_rows = [&](const Access& access) {
    return WithView(access, access.view.Transposed(axes));
  };
  const Access keys = in_rows(operands[0]);
  const int64_t length = keys.view.sizes.back();
  KernelWriter writer;
  writer.Reader("Order", AddOrder(program, keys, length, region.anchor().GetFlag("descending")), 1);
  writer.Reader("Key", keys, 1);
  writer.Writer("Values", in_rows(program.Result(0)), 1);
  writer.Writer("Places", in_rows(program.Result(1)), 1);
  writer.Line(R"(DEVICE void Element(const Arguments& a, Index i) {
  const auto place = Order(a, i);
  Values(a, i, Key(a, i - i % $0 + Index(place.at[0])));
  Places(a, i, place);
})",
              length);
  program.Add(AsLoop(writer, keys.view.element_count(), 1));
  program.Describe("cuda_sort");
  return absl::OkStatus();
}

}  // namespace geartrain::cuda
