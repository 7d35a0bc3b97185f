// One convolution of cuDNN, or the gradient of its filter, with its descriptors and algorithm.
#ifndef BACKENDS_CUDA_RUNTIME_DNN_H_
#define BACKENDS_CUDA_RUNTIME_DNN_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/cuda/runtime/gpu.h"
#include "geartrain/types.h"

namespace geartrain::cuda {

// Sizes are in the order [batch or out, channels, spatial...], with two or three spatial axes. All
// three tensors are packed, and in memory all or none have their channels last.
struct ConvolutionShape {
  gt_dtype dtype;
  std::vector<int> image, filter, output;
  std::vector<int> padding, strides, dilations;
  int groups = 1;
  bool channels_last = false;
  bool gives_filter = false;
  bool tf32 = false;
};

class DnnConvolution {
 public:
  // Unimplemented where cuDNN has no exact and repeatable algorithm for it.
  static absl::StatusOr<DnnConvolution> Create(Gpu& gpu, const ConvolutionShape& shape);

  size_t workspace_bytes() const { return workspace_bytes_; }
  // `other` is the filter, or for its gradient, the gradient of the output.
  absl::Status Enqueue(void* handle, const void* image, const void* other, void* result,
                       void* workspace) const;

 private:
  absl::Status Choose(void* handle);

  Handle image_, filter_, output_, convolution_;
  bool gives_filter_ = false;
  int algorithm_ = 0;
  size_t workspace_bytes_ = 0;
};

}  // namespace geartrain::cuda

#endif  // BACKENDS_CUDA_RUNTIME_DNN_H_
