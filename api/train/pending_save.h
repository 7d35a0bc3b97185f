// The save that a trainer has left to the background, if any.
#ifndef API_TRAIN_PENDING_SAVE_H_
#define API_TRAIN_PENDING_SAVE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "api/train/checkpoint.h"

namespace geartrain {

// Its methods are part of the work of the team.
class PendingSave {
 public:
  PendingSave() = default;
  PendingSave(PendingSave&&) = default;
  ~PendingSave();

  bool empty() const;
  void Add(std::unique_ptr<Saving> saving, std::string folder);
  // Gives the save's failure, once.
  absl::Status Finish();
  absl::Status FinishIfReady();

 private:
  void LeaveToParent();

  std::unique_ptr<Saving> saving_;
  std::string folder_;
  uint32_t generation_ = 0;
};

}  // namespace geartrain

#endif  // API_TRAIN_PENDING_SAVE_H_
