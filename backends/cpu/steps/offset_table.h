// A step's table whose length grows with its tensors.
#ifndef BACKENDS_CPU_STEPS_OFFSET_TABLE_H_
#define BACKENDS_CPU_STEPS_OFFSET_TABLE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

#include "geartrain/kit/strided_view.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::cpu {

// A view's positions. They lie in a buffer of the host's, which counts them as the plan's memory.
class OffsetTable {
 public:
  OffsetTable() = default;
  explicit OffsetTable(const StridedView& view) {
    const std::vector<int64_t> positions = view.Positions();
    void* data = nullptr;
    if (!sdk::Buffer::Create(positions.size() * sizeof(int64_t), &buffer_, &data).ok())
      throw std::bad_alloc();
    std::ranges::copy(positions, static_cast<int64_t*>(data));
    data_ = static_cast<const int64_t*>(data);
    size_ = positions.size();
  }

  const int64_t* data() const { return data_; }
  size_t size() const { return size_; }
  const int64_t* begin() const { return data_; }
  const int64_t* end() const { return data_ + size_; }
  int64_t operator[](size_t index) const { return data_[index]; }

 private:
  sdk::Buffer buffer_;
  const int64_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_OFFSET_TABLE_H_
