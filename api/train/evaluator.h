// An evaluator is a model for inference that reads a trainer's weights, by name, in each call.
#ifndef API_TRAIN_EVALUATOR_H_
#define API_TRAIN_EVALUATOR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "api/model/model.h"

namespace geartrain {

// `prefix` is what the trainer's names have ahead of the evaluator's.
absl::StatusOr<std::unique_ptr<Model>> LoadEvaluator(const std::shared_ptr<Model>& trainer,
                                                     const std::string& path, std::string prefix,
                                                     std::string config);

}  // namespace geartrain

#endif  // API_TRAIN_EVALUATOR_H_
