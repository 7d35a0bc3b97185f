// Lets Ctrl-C end a call of the C API.
#ifndef TOOLS_PYTHON_INTERRUPTS_H_
#define TOOLS_PYTHON_INTERRUPTS_H_

#include <cstdint>
#include <optional>

#include "geartrain/geartrain.h"
#include "nanobind/nanobind.h"

namespace geartrain::python {

// The thread's canceller while it lives. Python's handler runs only once the call has ended, so
// that it may use the model. The caller holds the GIL.
class Interrupts {
 public:
  // Once, as the module is imported.
  static void SetUp();
  // Cancels the call that is running a callback, which then raises this.
  static void EndCallWith(nanobind::python_error error);

  Interrupts() : outer_(gt_set_canceller(&canceller_)) {}
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts() { gt_set_canceller(outer_); }

  // After a failure: runs the handler of a SIGINT that the call saw, and throws what that raises.
  // Otherwise it gives whether a call that was cancelled is to be made again.
  bool Handle();
  // After a success: leaves the signal to Python, once the results have their owners.
  void Postpone() const {
    if (seen_ > 0 || error_) PyErr_SetInterrupt();
  }

 private:
  static int32_t Requested(void* self, int32_t repeatable);
  bool IsRequested(bool repeatable);

  const gt_canceller canceller_ = {sizeof(gt_canceller), this, Requested};
  const gt_canceller* outer_;
  int64_t next_look_ms_ = 0;
  int seen_ = 0;
  bool repeatable_ = true;
  std::optional<nanobind::python_error> error_;
};

}  // namespace geartrain::python

#endif  // TOOLS_PYTHON_INTERRUPTS_H_
