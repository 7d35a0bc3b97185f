#include "plugins/pt2/trace/random.h"

namespace geartrain::pt2 {

// It goes first in the graph, and belongs to no operator.
Tensor RandomSource::NewState(const char* name, int64_t start) {
  sdk::Builder builder(emitter_.graph(), emitter_.graph().first_node());
  builder.set_source({});
  const sdk::Value constant = builder.Scalar(GT_I64, start);
  if (!constant) Refuse(builder.status().message());
  const sdk::Value state = builder.Op("state", {},
                                      {{"dtype", GT_I64},
                                       {"shape", Ints()},
                                       {"data", constant.node().GetBuffer("data")},
                                       {"name", name}});
  if (!state) Refuse(builder.status().message());
  return {state, &emitter_};
}

Tensor RandomSource::CallKey() {
  if (call_key_) return call_key_;
  RefuseUnless(!forbidden_, "random numbers are not supported in a while_loop; pass them in");
  if (root_ != this) {
    call_key_ = emitter_.Op("input", {}, {{"dtype", GT_I64}, {"shape", Ints()}});
    if (step_) call_key_ = emitter_.Op("random", {call_key_, step_}, {{"dtype", GT_I64}});
    return call_key_;
  }
  const Tensor seed = NewState("training/seed", seed_);
  calls_ = NewState("training/calls", 0);
  return call_key_ = emitter_.Op("random", {seed, calls_}, {{"dtype", GT_I64}});
}

void RandomSource::RequireTraining() const {
  RefuseUnless(root_->emitter_.for_training(),
               "it is in training mode; to run the model, call model.eval() before exporting");
}

Tensor RandomSource::Draw(const Shape& shape, gt_dtype dtype) {
  Tensors counters = {emitter_.Integer(GT_I64, root_->draws_++)};
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    counters.push_back(emitter_.Iota(shape[axis], axis, std::ssize(shape)));
  }
  Tensor key = CallKey();
  for (const Tensor& counter : counters) {
    key = emitter_.Op("random", {key, counter},
                      {{"dtype", &counter == &counters.back() ? dtype : GT_I64}});
  }
  return key;
}

Tensor RandomSource::Keys(const Shape& shape) { return Draw(shape, GT_I64); }

Tensor RandomSource::Uniform(const Shape& shape) { return Draw(shape, GT_F32); }

void RandomSource::EmitUpdate() {
  if (calls_) emitter_.Create("update", {calls_, calls_ + 1});
}

}  // namespace geartrain::pt2
