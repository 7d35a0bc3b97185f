// A trainer's state as whole tensors, of which this rank may hold pieces.
#ifndef API_TRAIN_WHOLE_STATE_H_
#define API_TRAIN_WHOLE_STATE_H_

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "api/model/training_state.h"
#include "api/ranks/team.h"

namespace geartrain {

// Writes the whole of a tensor that is laid out like this state. Unless all ranks hold that whole,
// it is part of the team's work.
absl::Status JoinPieces(Team* team, const StateSpec& spec, const Block& piece, std::byte* whole);

// Takes this rank's piece out of the whole, and reads no more than that.
absl::Status TakePiece(const Team* team, const StateSpec& spec, std::string_view whole,
                       const Block& piece);

}  // namespace geartrain

#endif  // API_TRAIN_WHOLE_STATE_H_
