// Runs several calls of one model side by side, so that they read its weights together.
//
// Each call keeps its own plan and memory, so any mix of sizes runs with no further compiling. A
// *meeting* is a step whose weights can be shared, and a *stretch* is the steps between two of
// them. In each round every call runs its stretch, and those that have then reached the same
// weights go to the back end as one.
#ifndef CORE_RUNTIME_LOCKSTEP_H_
#define CORE_RUNTIME_LOCKSTEP_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/runtime/frame.h"
#include "core/runtime/scratch.h"

namespace geartrain {

// A call's place in its plan. Any thread may move it on, one at a time.
class Cursor : public Frame {
 public:
  explicit Cursor(const Frame& frame) : Frame(frame), next_(plan_.locations.data()) {
    PoisonArena();
  }
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;
  ~Cursor();

  bool started() const { return step_ > 0; }
  bool ended() const { return failure_ != nullptr || step_ == plan_.steps.size(); }
  // Once it has ended: what Frame::Run would have given.
  absl::Status Finish();

 private:
  friend class Lockstep;

  const Kernel& kernel() const { return plan_.steps[step_].kernel; }
  // Finds where the stretch ends, and what it costs.
  void Survey();
  void RunStretch(bool may_poll);
  void EndStep(gt_status* failure);

  size_t step_ = 0;
  const Location* next_;
  gt_status* failure_ = nullptr;  // Of step_.
  size_t meetings_ = 0;           // That it has been through.
  size_t stretch_end_ = 0;
  double stretch_cost_ = 0;
};

// It allocates only to grow.
class Lockstep {
 public:
  // Takes one round with the calls that have not ended. False if there were none. With `may_poll`,
  // cancelling may cut a step short, and its calls then fail.
  bool Advance(absl::Span<Cursor* const> calls, bool may_poll);

  size_t bytes() const { return scratch_.size(); }
  void Trim() { scratch_.Trim(); }

 private:
  void RunStretches(absl::Span<Cursor* const> calls, bool may_poll);
  void Meet(const Cursor& first, absl::Span<Cursor* const> calls, bool may_poll);

  std::vector<Cursor*> chosen_;
  std::vector<gt_step_call> arguments_;
  Scratch scratch_;
};

// Runs a call's steps in place of its executor, perhaps with those of others.
class Company {
 public:
  virtual ~Company() = default;
  // As Frame::Run. The lockstep is the executor's, to use meanwhile.
  virtual absl::Status Run(const Frame& frame, Lockstep& lockstep) = 0;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_LOCKSTEP_H_
