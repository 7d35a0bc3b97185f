// The services behind the host table's context_ functions. Each kind of callback overrides its own.
#ifndef CORE_PLUGIN_CONTEXT_H_
#define CORE_PLUGIN_CONTEXT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "core/ir/graph.h"
#include "core/manifest/settings.h"

namespace geartrain {

// What every callback may ask about. It outlives its contexts.
struct Environment {
  const Settings& settings;
  // Empty until a device is open.
  std::string backend;
  std::string device;
  int32_t rank = 0;
  int32_t rank_count = 1;
  // Behind the host's context_cut.
  std::function<absl::StatusOr<Node*>(Node&, const gt_cut&)> cut;
};

}  // namespace geartrain

struct gt_context {
 public:
  gt_context(const geartrain::Environment& environment, std::string plugin)
      : environment_(environment), plugin_(std::move(plugin)) {}
  virtual ~gt_context() = default;

  const geartrain::Environment& environment() const { return environment_; }
  const std::string& plugin() const { return plugin_; }

  virtual void Refuse(const char* what, const char* reason, const gt_source* source);
  virtual void Outline(gt_outline_kind /*kind*/, const gt_source* /*source*/,
                       absl::Span<const char* const> /*operands*/) {}
  virtual gt_stage stage() const { return 0; }
  // Whose metadata the notes are. Null outside a pass.
  virtual gt_graph* noted_graph() const { return nullptr; }
  virtual geartrain::Dim Bind(geartrain::Dim size) const { return size; }
  virtual bool Supports(const gt_node& /*node*/) { return false; }
  virtual absl::StatusOr<std::vector<geartrain::BufferRef>> Evaluate(const gt_node& node);
  virtual absl::StatusOr<const void*> Pack(size_t operand,
                                           std::unique_ptr<geartrain::Packing> packing);
  virtual absl::StatusOr<gt_node*> Cut(gt_node& node, const gt_cut& cut);

  // Keeps text for the plugin until the callback ends.
  const char* Lend(std::string text) const { return lent_.insert(std::move(text)).first->c_str(); }

  // Records a failure in a service that cannot return one. The callback fails with it.
  void Fail(const absl::Status& status) { status_.Update(status); }
  const absl::Status& status() const { return status_; }

 private:
  const geartrain::Environment& environment_;
  std::string plugin_;
  absl::Status status_;
  mutable std::set<std::string> lent_;
};

namespace geartrain {
using Context = gt_context;
}  // namespace geartrain

#endif  // CORE_PLUGIN_CONTEXT_H_
