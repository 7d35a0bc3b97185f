// Where the indices of a gather or a scatter point.
#ifndef BACKENDS_CPU_STEPS_PLACES_H_
#define BACKENDS_CPU_STEPS_PLACES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/steps/offset_table.h"
#include "geartrain/kit/region.h"
#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/status.h"

namespace geartrain::cpu {

// The table is [outer, indexed axes..., row], and what is gathered or scattered [outer, count,
// row].
class Places {
 public:
  Places(sdk::Node node, std::span<const Access> indices, const sdk::Ints& moved_sizes,
         const Device& device);

  int64_t outer() const { return outer_; }
  int64_t count() const { return count_; }
  int64_t row() const { return row_; }
  // The table's elements for one place on the outer axis.
  int64_t slab() const { return slab_; }
  size_t bytes() const { return count_ * sizeof(int64_t); }

  void Prepare();
  // Gives each row's first element within a slab. Fails on an index that is out of range.
  sdk::Status Find(const void* const* operands, int64_t* places) const;

 private:
  struct Index {
    size_t operand;
    StridedView view;  // With at least one axis.
    int64_t size;
    int64_t stride;
    OffsetTable run_starts;
  };

  // False if one of them is out of range.
  bool AddOffsets(const Index& index, const void* const* operands, int64_t first, int64_t last,
                  int64_t* places) const;
  sdk::Status FirstFault(const void* const* operands) const;

  std::vector<Index> indices_;
  decltype(IndexKernels::add_offsets) add_offsets_;
  bool wrap_;
  int64_t outer_;
  int64_t count_;
  int64_t row_;
  int64_t slab_;
  int threads_;
};

sdk::Status OutOfRange(int64_t index, int64_t size);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_PLACES_H_
