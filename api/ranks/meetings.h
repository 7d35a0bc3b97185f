// Has the ranks that share a call meet at its start, and again before it changes anything.
#ifndef API_RANKS_MEETINGS_H_
#define API_RANKS_MEETINGS_H_

#include <cstdint>

#include "api/ranks/team.h"
#include "core/runtime/rendezvous.h"

namespace geartrain {

class CallMeetings : public Rendezvous {
 public:
  // Each `input_sharers` consecutive members must bring the same inputs.
  CallMeetings(Team& team, int32_t input_sharers) : team_(team), input_sharers_(input_sharers) {}

  absl::Status BeforeFirstStep(const Plan& plan, InputReader input) override;
  absl::Status BeforeCommit(const Plan& plan, const absl::Status& outcome) override;

 private:
  Team& team_;
  int32_t input_sharers_;
};

}  // namespace geartrain

#endif  // API_RANKS_MEETINGS_H_
