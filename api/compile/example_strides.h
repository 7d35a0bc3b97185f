// The strides of an input's example, where the model is only right for inputs that are laid out so.
#ifndef API_COMPILE_EXAMPLE_STRIDES_H_
#define API_COMPILE_EXAMPLE_STRIDES_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/ir/type.h"
#include "geartrain/geartrain.h"

namespace geartrain {

class ExampleStrides {
 public:
  ExampleStrides(const Shape& shape, Shape strides);

  // The tensor has the example's rank. Allocates nothing if it is laid out in the same way.
  absl::Status Check(const gt_tensor& tensor, std::string_view name) const;

 private:
  Shape strides_;
  // The axes from the fastest in memory. Empty if the example had gaps or overlaps, in which case
  // other sizes keep its very strides.
  std::vector<int> order_;
};

}  // namespace geartrain

#endif  // API_COMPILE_EXAMPLE_STRIDES_H_
