#include "plugins/data_parallel/buckets.h"

#include <map>

namespace geartrain::data_parallel {

std::vector<std::vector<size_t>> FillBuckets(const std::vector<Item>& items, int64_t limit) {
  struct Open {
    size_t bucket = 0;
    int64_t room = 0;
  };
  std::map<int64_t, Open> open;
  std::vector<std::vector<size_t>> buckets;
  for (size_t i = 0; i < items.size(); ++i) {
    Open alone;
    Open& into = items[i].bytes < limit ? open[items[i].kind] : alone;
    if (items[i].bytes >= into.room) {
      into = {buckets.size(), limit};
      buckets.emplace_back();
    }
    buckets[into.bucket].push_back(i);
    into.room -= items[i].bytes;
  }
  return buckets;
}

Tensor Columns(Tensor x, int64_t start, int64_t count) {
  return x.dim(-1) == count ? x : x.Narrow(x.rank() - 1, start, count);
}

}  // namespace geartrain::data_parallel
