// What each size that depends on data is padded to.
#ifndef PLUGINS_DATA_SIZES_BOUNDS_H_
#define PLUGINS_DATA_SIZES_BOUNDS_H_

#include <map>
#include <vector>

#include "absl/status/status.h"
#include "plugins/gears/padding.h"

namespace geartrain::data_sizes {

using gears::GearedSymbols;
using sdk::Builder;
using sdk::Dim;
using sdk::Node;
using sdk::Shape;
using sdk::Value;

class Bounds {
 public:
  explicit Bounds(sdk::Graph graph);

  const GearedSymbols& symbols() const { return symbols_; }
  // For each symbol that shapes something and has no bound, the symbol that stands for its room.
  const std::map<gt_dim, Dim>& rooms() const { return rooms_; }
  Dim Padded(Dim size) const;

  // Builds each node that has such a symbol again, with the padded sizes.
  absl::Status Substitute(sdk::Graph graph) const;

 private:
  GearedSymbols symbols_{{}};
  std::map<gt_dim, Dim> bounds_;
  std::map<gt_dim, Dim> rooms_;
};

}  // namespace geartrain::data_sizes

#endif  // PLUGINS_DATA_SIZES_BOUNDS_H_
