// The file's dtypes and sizes, in the IR's terms.
#ifndef PLUGINS_PT2_TRACE_TYPES_H_
#define PLUGINS_PT2_TRACE_TYPES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "geartrain/kit/data_sizes.h"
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
// A complex tensor is held as its real and imaginary parts, which have the PartType.
bool IsComplex(int64_t scalar_type);
inline bool IsComplex(const TensorMeta& meta) { return IsComplex(meta.scalar_type); }
int64_t PartType(int64_t scalar_type);
// What torch.view_as_real gives of a complex tensor.
TensorMeta AsPairs(TensorMeta meta);
// The type that holds both, as torch.promote_types gives it.
gt_dtype PromoteTypes(gt_dtype a, gt_dtype b);
sdk::Ints Examples(const std::vector<SymInt>& sizes);

// The program's symbols. An input's shape declares some. The others depend on data, and get their
// meaning from the node that first gives them.
class Symbols {
 public:
  // What the file's names stand for. Those that a body adds mean nothing outside it.
  struct Names {
    std::map<std::string, sdk::Dim> symbols;
    std::map<std::string, sdk::Dim> evaluated;
  };

  explicit Symbols(const std::map<std::string, Range>& ranges) : ranges_(ranges) {}

  void Declare(const TensorMeta& input);
  bool Has(const std::string& name) const { return names_.symbols.contains(name); }
  Names& names() { return names_; }
  sdk::Dim Evaluate(const SymInt& size);
  // That of each part, for a complex tensor.
  TensorType TypeOf(const TensorMeta& meta);

  // The names in the expression that have no meaning yet.
  std::set<std::string> Unknown(const SymInt& size) const;
  // If there is one such name, gives it the meaning that should make the expression equal `size`.
  void Match(const SymInt& recorded, sdk::Dim size);
  // What the file says that the expression is at most.
  std::optional<int64_t> MaxOf(const SymInt& size) const;

  sdk::Dim NewFromData(int64_t min, int64_t max);
  const std::vector<sdk::Dim>& from_data() const { return from_data_; }
  bool IsFromData(sdk::Dim size) const { return DependsOn(size, from_data_); }

 private:
  const std::map<std::string, Range>& ranges_;
  Names names_;
  std::vector<sdk::Dim> from_data_;
};

// Whether it holds a float that item() gave, which no size can stand for.
inline bool HasFloatFromData(const SymInt& size) {
  return size.expression.find("'zuf") != std::string::npos;
}

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_TYPES_H_
