// Reads the C structs that start with struct_size.
#ifndef CORE_BASE_SIZED_TABLE_H_
#define CORE_BASE_SIZED_TABLE_H_

#include <algorithm>
#include <cstring>

namespace geartrain {

// A full-sized copy, in which the fields that the writer did not know are zero.
template <typename Table>
Table ReadSizedTable(const Table* table) {
  Table copy = {};
  size_t size = 0;
  std::memcpy(&size, static_cast<const void*>(table), sizeof(size));
  std::memcpy(&copy, static_cast<const void*>(table), std::min(size, sizeof(Table)));
  return copy;
}

}  // namespace geartrain

#endif  // CORE_BASE_SIZED_TABLE_H_
