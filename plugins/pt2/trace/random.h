// Counter-based random numbers. Each depends on the seed, the call, the operator and its own
// coordinates, but on no size, so padding changes none of them.
#ifndef PLUGINS_PT2_TRACE_RANDOM_H_
#define PLUGINS_PT2_TRACE_RANDOM_H_

#include <cstdint>

#include "geartrain/kit/tensor.h"

namespace geartrain::pt2 {

class RandomSource {
 public:
  RandomSource(Emitter& emitter, int64_t seed) : emitter_(emitter), seed_(seed) {}
  // For a body, within the graph that `outer` serves.
  RandomSource(Emitter& body, RandomSource& outer) : emitter_(body), root_(outer.root_) {}
  RandomSource(const RandomSource&) = delete;
  RandomSource& operator=(const RandomSource&) = delete;

  // For dropout, which only a training step has.
  void RequireTraining() const;
  // For the body of a scan_loop, with the number of the step.
  void set_step(Tensor step) { step_ = step; }
  // For the body of a loop whose steps have no number.
  void Forbid() { forbidden_ = true; }

  // New int64 keys for the `random` op.
  Tensor Keys(const Shape& shape);
  // New float32 numbers in [0, 1).
  Tensor Uniform(const Shape& shape);
  // What the seed and the call contribute to every number. It is built when it is first needed, and
  // in a body it is then a further input.
  Tensor CallKey();
  bool has_call_key() const { return static_cast<bool>(call_key_); }
  // Makes the next call draw other numbers.
  void EmitUpdate();

 private:
  Tensor Draw(const Shape& shape, gt_dtype dtype);
  Tensor NewState(const char* name, int64_t start);

  Emitter& emitter_;
  RandomSource* root_ = this;
  Tensor call_key_;
  Tensor step_;
  bool forbidden_ = false;
  // Only the root uses the rest.
  int64_t seed_ = 0;
  Tensor calls_;
  int64_t draws_ = 0;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_RANDOM_H_
