// A *head* is the product that gives a classifier's logits, with all that reads a value of their
// size: the softmax, the picks of the labels' classes, and the gradients of these. Each such value
// is *wide*, and is seen as a matrix with a row for each label.
#ifndef PLUGINS_CHUNKED_LOSS_HEAD_H_
#define PLUGINS_CHUNKED_LOSS_HEAD_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::chunked_loss {

struct Head {
  // Empty unless a chunk of rows can go through all of it ahead of the next. That needs a gradient
  // of each row's loss that does not depend on the losses, as a mean's does not.
  static std::optional<Head> Of(sdk::Node product);

  int64_t rows = 0;
  int64_t classes = 0;
  std::vector<sdk::Node> members;  // In the graph's order.
  absl::flat_hash_set<sdk::Value> wide;
  // The nodes among the members that read their other results, and so must wait for all chunks.
  std::vector<sdk::Node> followers;
};

// Whether a member that is a sum or product adds the rows up.
bool SumsOverRows(sdk::Node member, const Head& head);

}  // namespace geartrain::chunked_loss

#endif  // PLUGINS_CHUNKED_LOSS_HEAD_H_
