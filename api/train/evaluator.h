// An evaluator is a model for inference that reads a trainer's weights where they lie.
#ifndef API_TRAIN_EVALUATOR_H_
#define API_TRAIN_EVALUATOR_H_

#include <memory>
#include <string>

#include "api/model/lender.h"
#include "api/model/model.h"

namespace geartrain {

// `prefix` is what the names of the trainer's weights have ahead of the evaluator's.
std::unique_ptr<Lender> LendWeightsOf(std::shared_ptr<Model> trainer, std::string prefix);

}  // namespace geartrain

#endif  // API_TRAIN_EVALUATOR_H_
