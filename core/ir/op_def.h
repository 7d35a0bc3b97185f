// What defines an op. The definitions themselves are in core/ops.
#ifndef CORE_IR_OP_DEF_H_
#define CORE_IR_OP_DEF_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "core/ir/type.h"

namespace geartrain {

// kDim and kDims may be symbolic; the other integers may not.
enum class AttrType : uint8_t {
  kInt,
  kFlag,
  kDtype,
  kDim,
  kInts,
  kDims,
  kFloat,
  kString,
  kBuffer,
  kGraph
};

struct AttrDef {
  const char* name;
  AttrType type;
  // An optional list defaults to empty.
  bool optional = false;
  int64_t default_int = 0;
  // What a string may be, if it is limited. The first is the default.
  std::vector<std::string_view> choices;
  // The default of a plugin's op, in place of the above.
  const gt_attr* declared = nullptr;
};

// The ops that mean something to the core itself.
enum class OpRole : uint8_t {
  kCompute,
  kInput,
  kConstant,
  kState,
  kOutput,
  kUpdate,
  kRequire,
  kReshape,
  kFusion,
  kLoop,
  kScanLoop,
  kCase,
  kLiveSize,
  kDataSize,
  kWait
};

// The dtypes that an op's first operand may have.
enum class DtypeClass : uint8_t { kAny, kNumber, kFloat, kInteger, kIntegerOrBool };

using Types = absl::InlinedVector<Type, 1>;

// One string for each operand and result, with one character per axis; see docs/ir.md.
struct IndexMap {
  absl::InlinedVector<std::string, 3> operands;
  absl::InlinedVector<std::string, 1> results;
};

inline constexpr size_t kAnyCount = SIZE_MAX;

// What a node does with one operand.
struct OperandTraits {
  uint32_t flags = 0;  // GT_OPERAND_
  // See node_neutral_padding in plugin_abi.h.
  std::optional<double> neutral_padding;
};

struct OpDef {
  const char* name = nullptr;
  size_t min_operands = 0;
  size_t max_operands = 0;
  std::vector<AttrDef> attrs;
  DtypeClass dtypes = DtypeClass::kAny;
  uint32_t traits = 0;
  OpRole role = OpRole::kCompute;
  // The shape rule. It sees a node whose operand count and attribute types are right.
  absl::StatusOr<Types> (*infer)(const gt_node& node) = nullptr;
  // Marks the related axes of a valid node, in a map that starts as all '*'. May be null.
  void (*relate)(const gt_node& node, IndexMap& map) = nullptr;
  // May be null. A node with a checked operand has the trait MAY_FAIL.
  OperandTraits (*operand)(const gt_node& node, size_t index) = nullptr;
  // The traits that only some nodes of the op have. May be null.
  uint32_t (*node_traits)(const gt_node& node) = nullptr;
  // For an op that a plugin defines: its table, the plugin's name, and the dtypes that it knows.
  const gt_operator* table = nullptr;
  const char* plugin = nullptr;
  uint64_t known_dtypes = UINT64_MAX;
};

// The ops that plugins define. Definitions last as long as the process. Thread-safe.
class OpLibrary {
 public:
  virtual ~OpLibrary() = default;
  // Null if no plugin claims the name.
  virtual absl::StatusOr<const OpDef*> Find(std::string_view name) const = 0;
};

}  // namespace geartrain

#endif  // CORE_IR_OP_DEF_H_
