#include "tools/python/interrupts.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <utility>

namespace geartrain::python {
namespace {

// A look takes the GIL, for which a busy thread makes the call wait 5 ms.
constexpr int64_t kLookEveryMs = 200;

// Built-in functions, which unlike Python code run no other signal's handler.
nanobind::handle get_signal_handler;
nanobind::handle default_sigint_handler;

int64_t CoarseMilliseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

void Interrupts::SetUp() {
  const nanobind::module_ signals = nanobind::module_::import_("_signal");
  get_signal_handler = nanobind::getattr(signals, "getsignal").release();
  default_sigint_handler = nanobind::getattr(signals, "default_int_handler").release();
}

void Interrupts::EndCallWith(nanobind::python_error error) {
  const gt_canceller* current = gt_set_canceller(nullptr);
  gt_set_canceller(current);
  auto& interrupts = *static_cast<Interrupts*>(current->user);
  if (!interrupts.error_) interrupts.error_.emplace(std::move(error));
}

int32_t Interrupts::Requested(void* self, int32_t repeatable) {
  return static_cast<Interrupts*>(self)->IsRequested(repeatable != 0) ? 1 : 0;
}

bool Interrupts::IsRequested(bool repeatable) {
  if (error_) return true;
  const int64_t now = CoarseMilliseconds();
  if (now < next_look_ms_) return false;
  if (std::exchange(next_look_ms_, now + kLookEveryMs) == 0) return false;
  // Python handles signals on its main thread alone.
  if (syscall(SYS_gettid) != getpid()) return false;

  const nanobind::gil_scoped_acquire locked;
  if (PyOS_InterruptOccurred() == 0) return false;
  ++seen_;
  repeatable_ = repeatable;
  // The program's own handler may want the call to go on, which then has to start again.
  return repeatable || seen_ > 1 || get_signal_handler(SIGINT).is(default_sigint_handler);
}

bool Interrupts::Handle() {
  if (error_) throw *std::move(error_);
  if (seen_ == 0) return false;
  const nanobind::object handler = get_signal_handler(SIGINT);
  auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (PyCallable_Check(handler.ptr()) != 0)
    handler(SIGINT, nanobind::handle(frame != nullptr ? frame : Py_None));
  return repeatable_;
}

}  // namespace geartrain::python
