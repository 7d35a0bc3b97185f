// The arithmetic of torch.optim, as one fusion for each weight.
#ifndef PLUGINS_OPTIMIZER_UPDATE_H_
#define PLUGINS_OPTIMIZER_UPDATE_H_

#include "geartrain/kit/training_state.h"
#include "plugins/optimizer/groups.h"

namespace geartrain::optimizer {

// What all weights of a group share in one step. Each has rank 0.
struct Factors {
  Tensor applies;         // bool: otherwise the weight and its state stay as they are.
  Tensor gradient_scale;  // The others are float64.
  Tensor learning_rate;
  Tensor updates;  // Before this one.
};

// Refuses settings that are each in range, and do not go together.
void CheckSettings(const Group& group);

// Adds the weight's optimizer state, and the updates of both.
void UpdateWeight(const Group& group, const Factors& factors, Tensor weight, Tensor gradient,
                  NewStates& states);

}  // namespace geartrain::optimizer

#endif  // PLUGINS_OPTIMIZER_UPDATE_H_
