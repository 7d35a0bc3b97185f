#include "api/ranks/transfers.h"

#include <cstring>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace geartrain {
namespace {

// One call at a time has the world's turn, so these may keep what they work with.
class PointToPoint {
 public:
  PointToPoint(const Node& node, Group group, World* world)
      : world_(world),
        group_(group),
        message_{
            .member = static_cast<int32_t>(node.Int("member")),
            .tag = static_cast<int32_t>(node.Int("tag")),
            .incoming = node.operands.empty() ? 1 : 0,
            .bytes = (node.operands.empty() ? node.result_type() : node.operand_type(0)).bytes()} {}

  gt_status* Start(const void* const* operands, void* result, void** request) {
    message_.data = message_.incoming != 0 ? result : const_cast<void*>(operands[0]);
    if (message_.incoming == 0) *static_cast<bool*>(result) = true;
    // An empty receive has no step.
    *request = world_->Transfer(group_, {&message_, message_.bytes > 0 ? 1U : 0U});
    return nullptr;
  }

 private:
  World* world_;
  Group group_;
  gt_message message_;
};

// Rows are *sorted* where they start, by member and then group, and *grouped* where they arrive,
// by group and then member.
class AllToAll {
 public:
  AllToAll(const Node& node, Group group, World* world)
      : world_(world),
        group_(group),
        back_(node.Int("back") != 0),
        groups_(node.operand_type(1).shape[2]),
        sorted_rows_(back_ ? node.Int("rows") : node.operand_type(0).shape[0]),
        grouped_rows_(back_ ? node.operand_type(0).shape[0] : node.Int("rows")),
        result_bytes_(node.result_type().bytes()),
        row_bytes_(result_bytes_ / node.Int("rows")) {}

  gt_status* Start(const void* const* operands, void* result, void** request) {
    counts_ = static_cast<const int64_t*>(operands[1]);
    messages_.clear();
    // After a failure the counts may be anything, but all members see the same.
    const bool fits = CountsFit();
    size_t filled = 0;
    if (fits) {
      filled = AddMessages(result, /*incoming=*/true);
      AddMessages(const_cast<void*>(operands[0]), /*incoming=*/false);
    }
    std::memset(static_cast<std::byte*>(result) + filled, 0, result_bytes_ - filled);
    *request = world_->Transfer(group_, messages_);
    return fits ? nullptr
                : NewStatus(static_cast<gt_code>(absl::StatusCode::kAborted),
                            "the counts do not fit the rows");
  }

 private:
  int64_t Count(int64_t from, int64_t to, int64_t group) const {
    return counts_[(from * group_.size + to) * groups_ + group];
  }

  bool CountsFit() const {
    const auto take = [](int64_t count, int64_t& room) {
      return count >= 0 && (room -= count) >= 0;
    };
    for (int64_t member = 0; member < group_.size; ++member) {
      int64_t sorted = sorted_rows_;
      int64_t grouped = grouped_rows_;
      for (int64_t other = 0; other < group_.size; ++other) {
        for (int64_t group = 0; group < groups_; ++group) {
          if (!take(Count(member, other, group), sorted) ||
              !take(Count(other, member, group), grouped))
            return false;
        }
      }
    }
    return true;
  }

  // Gives the bytes that they cover.
  size_t AddMessages(void* rows, bool incoming) {
    const bool is_grouped = incoming != back_;
    const int32_t own = group_.MemberOf(world_->rank());
    size_t offset = 0;
    for (int64_t i = 0; i < group_.size * groups_; ++i) {
      const auto other = static_cast<int32_t>(is_grouped ? i % group_.size : i / groups_);
      const size_t bytes = row_bytes_ * (is_grouped ? Count(other, own, i / group_.size)
                                                    : Count(own, other, i % groups_));
      if (bytes == 0) continue;
      messages_.push_back(
          {other, 0, incoming ? 1 : 0, static_cast<std::byte*>(rows) + offset, bytes});
      offset += bytes;
    }
    return offset;
  }

  World* world_;
  Group group_;
  bool back_;
  int64_t groups_;
  int64_t sorted_rows_;
  int64_t grouped_rows_;
  size_t result_bytes_;
  size_t row_bytes_;
  const int64_t* counts_ = nullptr;
  std::vector<gt_message> messages_;
};

template <typename Step>
Kernel KernelOf(const Node& node, Group group, World* world) {
  const auto run = [](void* state, const void* const* operands, void* const* results,
                      void* workspace) {
    return static_cast<Step*>(state)->Start(operands, results[0], static_cast<void**>(workspace));
  };
  return Kernel({.state = new Step(node, group, world),
                 .run = run,
                 .destroy = [](void* state) { delete static_cast<Step*>(state); },
                 .workspace_bytes = sizeof(void*),
                 .kernel = node.def->name});
}

}  // namespace

Kernel TransferKernel(const Node& node, Group group, World* world) {
  return node.def->name == std::string_view("all_to_all")
             ? KernelOf<AllToAll>(node, group, world)
             : KernelOf<PointToPoint>(node, group, world);
}

}  // namespace geartrain
