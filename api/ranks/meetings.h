// Has the ranks that share a call meet at its start, and again before it changes anything.
#ifndef API_RANKS_MEETINGS_H_
#define API_RANKS_MEETINGS_H_

#include <cstdint>

#include "api/ranks/team.h"
#include "core/runtime/rendezvous.h"

namespace geartrain {

// Which members must bring what to a call.
struct CallRules {
  int32_t input_sharers = 1;  // So many consecutive members have the same inputs.
  int32_t stage_ranks = 1;    // And so have those that lie this far apart.
  int32_t shape_sharers = 1;  // So many have inputs of the same shapes.
  bool in_any_order = false;  // Threads may make calls at once.
};

class CallMeetings : public Rendezvous {
 public:
  CallMeetings(Team& team, CallRules rules) : team_(team), rules_(rules) {}

  // A checksum of the calls that the next call's state has had, which tells two sessions apart
  // that get the same inputs. The call adds itself to it.
  uint32_t& history() { return history_; }

  absl::Status BeforeFirstStep(const Plan& plan, InputReader input) override;
  absl::Status BeforeCommit(const Plan& plan, const absl::Status& outcome) override;

 private:
  Team& team_;
  CallRules rules_;
  uint32_t history_ = 0;
};

}  // namespace geartrain

#endif  // API_RANKS_MEETINGS_H_
