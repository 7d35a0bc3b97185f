// The file's dtypes and sizes, in the IR's terms.
#ifndef PLUGINS_PT2_TRACE_TYPES_H_
#define PLUGINS_PT2_TRACE_TYPES_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "geartrain/sdk/dim.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

struct TensorType {
  gt_dtype dtype;
  sdk::Shape shape;

  std::string text() const;
};

// Refuses, by name, a type that the IR lacks.
gt_dtype ToDtype(int64_t scalar_type);
// The type that holds both, as torch.promote_types gives it.
gt_dtype PromoteTypes(gt_dtype a, gt_dtype b);
sdk::Ints Examples(const std::vector<SymInt>& sizes);

// The program's symbols. Any that no input's shape declares depends on data, and is refused.
class Symbols {
 public:
  explicit Symbols(const std::map<std::string, Range>& ranges) : ranges_(ranges) {}

  void Declare(const TensorMeta& input);
  bool Has(const std::string& name) const { return symbols_.contains(name); }
  sdk::Dim Evaluate(const SymInt& size);
  TensorType TypeOf(const TensorMeta& meta);

 private:
  const std::map<std::string, Range>& ranges_;
  std::map<std::string, sdk::Dim> symbols_;
  std::map<std::string, sdk::Dim> evaluated_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_TYPES_H_
