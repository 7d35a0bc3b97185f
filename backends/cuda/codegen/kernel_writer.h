// Writes the text of one kernel. Sizes and strides are constants of the text, and only addresses
// are passed at a launch. An Access's `operand` is a slot of the step: see SlottedStep.
#ifndef BACKENDS_CUDA_CODEGEN_KERNEL_WRITER_H_
#define BACKENDS_CUDA_CODEGEN_KERNEL_WRITER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/substitute.h"
#include "backends/cuda/runtime/queue.h"
#include "geartrain/kit/region.h"

namespace geartrain::cuda {

struct Grid {
  int64_t blocks = 1;
  int64_t threads = 1;
  size_t shared_bytes = 0;
};

struct KernelText {
  std::string text;
  Grid grid;
  std::vector<size_t> slots;  // In the order of the kernel's addresses.
  std::vector<Fault> faults;
  // It is launched once with each of these.
  std::vector<std::array<int64_t, 2>> numbers = {{0, 0}};
};

// Whether kernels can be written for this dtype.
bool CanCompute(gt_dtype dtype);
// The C++ types of an element in memory, and of the lane that it is widened to for computing.
std::string_view StoredType(gt_dtype dtype);
std::string_view LaneType(gt_dtype dtype);
std::string Literal(double number);

// Where element `index`, in row-major order, lies in the view's memory.
std::string OffsetText(const StridedView& view, std::string_view index);
// The same element's place on one axis.
std::string CoordinateText(const sdk::Ints& sizes, size_t axis, std::string_view index);

// How many consecutive elements a thread takes: 16 bytes' worth, or what divides `run`.
int64_t WidthFor(gt_dtype dtype, int64_t run);

inline int64_t DivideUp(int64_t count, int64_t size) { return (count + size - 1) / size; }

class KernelWriter {
 public:
  template <typename... Values>
  void Line(std::string_view format, const Values&... values) {
    absl::SubstituteAndAppend(&body_, format, values...);
    body_ += '\n';
  }
  void Append(std::string_view text) { body_ += text; }
  void Constant(std::string_view name, int64_t value);
  // Makes Index wide enough for this.
  void Reach(int64_t index);

  // Defines `Pack<Lane, width> name(a, i)`, where i is a multiple of the width.
  void Reader(std::string_view name, const Access& from, int64_t width);
  // Defines `void name(a, i, pack)` likewise.
  void Writer(std::string_view name, const Access& to, int64_t width);
  // A pointer to the slot's first element.
  std::string Pointer(const Access& access);
  // A statement that reports the fault, with the value of an expression.
  std::string Raise(Fault fault, std::string_view value);

  KernelText Finish(const Grid& grid);

 private:
  std::string body_;
  int64_t reach_ = 0;
  KernelText kernel_;
};

}  // namespace geartrain::cuda

#endif  // BACKENDS_CUDA_CODEGEN_KERNEL_WRITER_H_
