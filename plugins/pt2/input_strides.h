// Finds the inputs whose example's strides have decided what the program computes.
#ifndef PLUGINS_PT2_INPUT_STRIDES_H_
#define PLUGINS_PT2_INPUT_STRIDES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "geartrain/sdk/records.h"
#include "plugins/pt2/file/program.h"
#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// `reshape` and its like give a view or a copy, as the strides allow. That shows once one side of
// such a fork is written and the other is then read.
class StrideDependence : public NodeWatcher {
 public:
  void AddInput(Alias* input);
  void Before(const FxNode& node, Scope& scope) override;
  void After(const FxNode& node, Scope& scope) override;
  void PassedToBody(const Alias* outside, const Alias* inside) override;
  // Gives the inputs whose strides matter.
  std::vector<sdk::record::InputStrides> Finish(const Scope& scope,
                                                const std::vector<Spec>& output_specs);

 private:
  struct Write {
    int64_t side = 0;
    int64_t time = 0;
  };
  // Tensors that share a storage, or would with other strides.
  struct Family {
    std::vector<size_t> parents;  // Those from which it may have taken its order in memory.
    Write last;
    Write last_elsewhere;  // On another side than `last`.
    // A fork gave its argument itself, after which the file has one name for both sides.
    bool has_hidden_fork = false;
    bool has_contiguous_member = false;
    bool strides_matter = false;
  };
  struct Place {
    size_t family;
    int64_t side;  // The time of the fork that it came from, or 0.
  };

  Place PlaceOf(const Alias* alias);
  size_t NewFamily(const FxNode& node, const std::vector<Alias*>& operands);
  void NoteRead(const Alias* alias);
  void NoteWrite(const Alias* alias);

  int64_t time_ = 0;
  std::vector<Alias*> inputs_;
  std::vector<Family> families_;
  std::unordered_map<const Alias*, Place> places_;
  std::vector<int64_t> write_counts_;  // Of the current node's operands, before it.
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_INPUT_STRIDES_H_
