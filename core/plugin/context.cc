#include "core/plugin/context.h"

#include "absl/strings/str_cat.h"

void gt_context::Refuse(const char* what, const char* reason, const gt_source* source) {
  Fail(absl::UnimplementedError(absl::StrCat(what, ": ", reason, geartrain::SourceSuffix(source))));
}

absl::StatusOr<std::vector<geartrain::BufferRef>> gt_context::Evaluate(const gt_node& /*node*/) {
  return absl::FailedPreconditionError("only a pass can evaluate nodes");
}

absl::StatusOr<const void*> gt_context::Pack(size_t /*operand*/,
                                             std::unique_ptr<geartrain::Packing> /*packing*/) {
  return absl::FailedPreconditionError("only a back end that prepares a node can pack constants");
}

absl::StatusOr<gt_node*> gt_context::Cut(gt_node& /*node*/, const gt_cut& /*cut*/) {
  return absl::FailedPreconditionError("only a pass that runs at load can cut a weight");
}
