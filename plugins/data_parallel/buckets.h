// Packs small tensors together, since each collective has a cost whatever its size.
#ifndef PLUGINS_DATA_PARALLEL_BUCKETS_H_
#define PLUGINS_DATA_PARALLEL_BUCKETS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::data_parallel {

struct Item {
  int64_t kind;  // A bucket holds one kind.
  int64_t bytes;
};

// The places of the items in each bucket, in order. An item of `limit` bytes or more is alone.
std::vector<std::vector<size_t>> FillBuckets(const std::vector<Item>& items, int64_t limit);

// Part of the last axis.
Tensor Columns(Tensor x, int64_t start, int64_t count);

}  // namespace geartrain::data_parallel

#endif  // PLUGINS_DATA_PARALLEL_BUCKETS_H_
