// A kernel's text, compiled for the host. A block's threads are fibers, and each runs as far ahead
// of the others as its barriers allow, so a missing barrier changes the result.
#ifndef BACKENDS_CUDA_TESTS_DOUBLE_HOST_KERNEL_H_
#define BACKENDS_CUDA_TESTS_DOUBLE_HOST_KERNEL_H_

#include <cstddef>
#include <string>
#include <vector>

namespace geartrain::doubles {

class HostKernel {
 public:
  // Runs the command in CUDA_DOUBLE_COMPILER, and keeps what it makes in CUDA_DOUBLE_FOLDER. The
  // setting DROP_BARRIER = n first takes out the nth barrier from the end.
  explicit HostKernel(std::string text);

  size_t parameter_bytes() const { return limits_[0]; }
  unsigned max_threads() const { return limits_[1]; }
  void Run(const void* parameters, unsigned blocks, unsigned threads, size_t shared_bytes) const;

 private:
  void* library_;
  const unsigned* limits_;
};

}  // namespace geartrain::doubles

#endif  // BACKENDS_CUDA_TESTS_DOUBLE_HOST_KERNEL_H_
