#include "tests/doubles/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "geartrain/kit/elements.h"
#include "tests/doubles/ledger.h"

namespace geartrain::doubles {
namespace {

struct Block {
  Space space;
  char* pages;
  size_t page_bytes;  // Without the guard.
  size_t bytes;
};

std::map<const char*, Block*>& Blocks() {
  static auto* const kBlocks = new std::map<const char*, Block*>();
  return *kBlocks;
}

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

void Protect(int protection) {
  for (const auto& [start, block] : Blocks()) {
    if (block->space == Space::kDevice) mprotect(block->pages, block->page_bytes, protection);
  }
}

}  // namespace

size_t Capacity() { return Setting("CAPACITY", int64_t{16} << 30); }

size_t FreeBytes() {
  size_t free = Capacity();
  for (const auto& [start, block] : Blocks())
    free -= block->space == Space::kDevice ? std::min(free, block->bytes) : 0;
  return free;
}

void* Allocate(Space space, size_t bytes, size_t alignment) {
  if (space == Space::kDevice && bytes > FreeBytes()) return nullptr;
  const size_t page = getpagesize();
  const size_t page_bytes = RoundUp(bytes, page);
  void* mapped = mmap(nullptr, page_bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  mprotect(mapped, page_bytes, PROT_READ | PROT_WRITE);
  std::memset(mapped, 0xFF, page_bytes);
  if (space == Space::kDevice) mprotect(mapped, page_bytes, PROT_NONE);
  char* pages = static_cast<char*>(mapped);
  char* start = pages + page_bytes - RoundUp(bytes, alignment);
  Blocks()[start] = New(Block{space, pages, page_bytes, bytes});
  return start;
}

void Free(Space space, void* memory) {
  const auto entry = Blocks().extract(static_cast<char*>(memory));
  DOUBLE_REQUIRE(entry && entry.mapped()->space == space, "this was not allocated");
  munmap(entry.mapped()->pages, entry.mapped()->page_bytes + getpagesize());
  Delete(entry.mapped());
}

bool Holds(Space space, const void* memory, size_t bytes) {
  const auto* start = static_cast<const char*>(memory);
  auto found = Blocks().upper_bound(start);
  if (found == Blocks().begin()) return false;
  --found;
  return found->second->space == space && start + bytes <= found->first + found->second->bytes;
}

void AsDevice(absl::FunctionRef<void()> work) {
  Protect(PROT_READ | PROT_WRITE);
  work();
  Protect(PROT_NONE);
}

double Read(gt_dtype dtype, const void* memory, int64_t index) {
  if (dtype == GT_F32) return static_cast<const float*>(memory)[index];
  return LoadAsDouble(dtype, static_cast<const char*>(memory) + index * gt_dtype_size(dtype));
}

void Write(gt_dtype dtype, void* memory, int64_t index, double number) {
  StoreFromDouble(dtype, number, static_cast<char*>(memory) + index * gt_dtype_size(dtype));
}

}  // namespace geartrain::doubles
