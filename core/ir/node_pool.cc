// Nodes lie side by side, so that a walk over a graph larger than the cache streams through memory.
#include <cstddef>
#include <memory_resource>
#include <mutex>

#include "absl/base/config.h"
#include "absl/base/no_destructor.h"
#include "core/ir/graph.h"

namespace {

struct NodePool {
  std::mutex mutex;
  std::pmr::unsynchronized_pool_resource pool{{.max_blocks_per_chunk = 8192}};
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  std::pmr::memory_resource& memory = *std::pmr::new_delete_resource();
#else
  std::pmr::memory_resource& memory = pool;
#endif
};

NodePool& Pool() {
  static absl::NoDestructor<NodePool> pool;
  return *pool;
}

}  // namespace

void* gt_node::operator new(size_t bytes) {
  const std::scoped_lock lock(Pool().mutex);
  return Pool().memory.allocate(bytes);
}

void gt_node::operator delete(void* node) {
  const std::scoped_lock lock(Pool().mutex);
  Pool().memory.deallocate(node, sizeof(gt_node));
}
