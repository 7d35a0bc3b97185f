// Pages that never change, and that several states map in the place of their own.
//
// They lie in layers. A layer is a sparse file in memory, written once and then only mapped
// privately, so a fork needs no care, and the kernel frees it with its last user. A page has the
// same offset in every layer as in the state.
#ifndef API_MODEL_FROZEN_PAGES_H_
#define API_MODEL_FROZEN_PAGES_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory.h"

namespace geartrain {

size_t PageBytes();

// Whole pages, from one offset up to another.
struct PageRun {
  size_t begin = 0;
  size_t end = 0;

  size_t bytes() const { return end - begin; }
};

// Immutable. A page that is in no layer holds zeros.
class FrozenPages {
 public:
  // These pages with the `changed` ones of `memory` on top, which is a mapping of them. The runs
  // are in order, and not none. Null if the process has no file, mapping or memory to spare.
  std::shared_ptr<const FrozenPages> With(const std::vector<PageRun>& changed,
                                          const std::byte* memory) const;

  // New memory on small pages that reads as these pages do, and whose changes are its own.
  absl::StatusOr<Block> Map(size_t bytes) const;
  // Whether the page at this offset has these contents.
  bool Holds(size_t offset, const std::byte* page) const;

 private:
  class Layer;
  struct Extent {
    PageRun run;
    std::shared_ptr<const Layer> layer;
  };

  size_t BytesIn(const Layer* layer) const;
  size_t RunsOutside(const Layer* layer) const;
  // The one that gives the most pages is first.
  std::vector<const Layer*> Layers() const;
  FrozenPages Without(const std::vector<PageRun>& runs) const;

  std::vector<Extent> extents_;  // In order, and apart.
};

}  // namespace geartrain

#endif  // API_MODEL_FROZEN_PAGES_H_
