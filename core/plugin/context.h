// The services behind the host table's context_ functions. Each kind of callback overrides its own.
#ifndef CORE_PLUGIN_CONTEXT_H_
#define CORE_PLUGIN_CONTEXT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/config/config.h"
#include "core/ir/graph.h"

struct gt_context {
 public:
  gt_context(const geartrain::Config& config, std::string backend)
      : config_(config), backend_(std::move(backend)) {}
  virtual ~gt_context() = default;

  const geartrain::Config& config() const { return config_; }
  const std::string& backend() const { return backend_; }

  virtual void Refuse(const char* what, const char* reason, const gt_source* source);
  virtual geartrain::Dim Bind(geartrain::Dim size) const { return size; }
  virtual bool Supports(const gt_node& /*node*/) { return false; }
  virtual absl::StatusOr<std::vector<geartrain::BufferRef>> Evaluate(const gt_node& node);
  virtual absl::StatusOr<const void*> Pack(size_t operand,
                                           std::unique_ptr<geartrain::Packing> packing);

  // Records a failure in a service that cannot return one. The callback fails with it.
  void Fail(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

 private:
  const geartrain::Config& config_;
  std::string backend_;
  absl::Status status_;
};

namespace geartrain {
using Context = gt_context;
}  // namespace geartrain

#endif  // CORE_PLUGIN_CONTEXT_H_
