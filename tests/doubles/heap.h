// Device memory that the host cannot touch, except while the device works. It starts as all ones,
// which is NaN, and each block ends at a page that nobody can touch.
#ifndef TESTS_DOUBLES_HEAP_H_
#define TESTS_DOUBLES_HEAP_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "geartrain/types.h"

namespace geartrain::doubles {

enum class Space : uint8_t { kDevice, kPinned };

// Null where the setting CAPACITY would be exceeded. Pinned memory is open to the host.
void* Allocate(Space space, size_t bytes, size_t alignment);
void Free(Space space, void* memory);
// Whether the range lies in one live block.
bool Holds(Space space, const void* memory, size_t bytes);
size_t Capacity();
size_t FreeBytes();

void AsDevice(absl::FunctionRef<void()> work);

double Read(gt_dtype dtype, const void* memory, int64_t index);
void Write(gt_dtype dtype, void* memory, int64_t index, double number);

}  // namespace geartrain::doubles

#endif  // TESTS_DOUBLES_HEAP_H_
