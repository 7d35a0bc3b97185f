// A model's weights under PyTorch's names.
#ifndef API_COMPILE_STATE_DICT_H_
#define API_COMPILE_STATE_DICT_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "sdk/formats/safetensors.h"

namespace geartrain {

struct StateDict {
  // From the front end's metadata, or else every constant and state that has a name.
  static absl::StatusOr<StateDict> Of(const Graph& graph);

  // By the name of each weight's node, the tensor that holds it.
  using Matched = std::map<std::string, const StoredTensor*>;
  // Each weight must be there with its type, under at least one of its keys, and nothing else.
  absl::StatusOr<Matched> Match(const std::vector<StoredTensor>& tensors) const;
  // This only checks that tied weights are equal.
  absl::StatusOr<Matched> MatchSome(const std::vector<StoredTensor>& tensors,
                                    std::string_view prefix = "") const;
  // `names` are those that were on offer.
  absl::Status CheckComplete(const Matched& matched, const std::vector<std::string>& names,
                             std::string_view prefix = "") const;

  struct Entry {
    std::string key;
    std::string node;  // Its name. Tied weights have several keys for one node.
    Type type;
  };
  std::vector<Entry> entries;
};

// Refuses a tensor of another type, and a bool that is neither 0 nor 1.
absl::Status CheckStored(const StoredTensor& tensor, const Type& type);

// What a constant holds or a state starts as, which is zeros if it has no data.
absl::StatusOr<Block> KeepContents(const Node& node, WeightAllocator& allocator);

// Gives a constant or state other contents.
void SetData(Node& node, BufferRef data);
// Leaves a state without any, so that it starts as zeros.
absl::Status DropData(Node& state);

// It reads a piece at a time.
absl::StatusOr<absl::crc32c_t> ChecksumOf(Buffer& data);

// Puts a state with the same contents in the place of a constant.
absl::StatusOr<Node*> TurnIntoState(Graph& graph, Node& constant, const Source* source);

// Turns the weights into state, which no pass folds and which a trainer can read and change.
absl::Status TurnWeightsIntoState(Graph& graph, const StateDict& weights);

}  // namespace geartrain

#endif  // API_COMPILE_STATE_DICT_H_
