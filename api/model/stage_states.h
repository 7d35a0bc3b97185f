// Tells each stage of a pipeline what state the others hold, so that all can name the whole model.

#ifndef GEARTRAIN_API_MODEL_STAGE_STATES_H_
#define GEARTRAIN_API_MODEL_STAGE_STATES_H_

#include "absl/status/status.h"
#include "api/model/training_state.h"
#include "api/ranks/team.h"

namespace geartrain {

// Completes `specs`, `gradients` and `trained`. It is for the work of a team of all ranks.
absl::Status LearnOfOtherStages(Team& everyone, Group stages, TrainingState& training);

}  // namespace geartrain

#endif  // GEARTRAIN_API_MODEL_STAGE_STATES_H_
