#include "backends/cuda/runtime/dnn.h"

#include <utility>

#include "backends/cuda/runtime/libraries.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cuda {
namespace {

int TypeOf(gt_dtype dtype) {
  return dtype == GT_F32 ? kDnnF32 : dtype == GT_F16 ? kDnnF16 : kDnnBf16;
}

absl::StatusOr<Handle> DescribeTensor(const Gpu& gpu, const ConvolutionShape& shape,
                                      const std::vector<int>& sizes) {
  const int rank = static_cast<int>(sizes.size());
  std::vector<int> strides(rank, 1);
  int stride = shape.channels_last ? sizes[1] : 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis != 1 || !shape.channels_last)
      strides[axis] = std::exchange(stride, stride * sizes[axis]);
  }
  void* raw = nullptr;
  GT_TRY(Dnn, cudnnCreateTensorDescriptor, &raw);
  Handle tensor =
      gpu.Own(raw, [](void* own) { return GT_CALL(Dnn, cudnnDestroyTensorDescriptor, own); });
  GT_TRY(Dnn, cudnnSetTensorNdDescriptor, raw, TypeOf(shape.dtype), rank, sizes.data(),
         strides.data());
  return tensor;
}

}  // namespace

absl::StatusOr<DnnConvolution> DnnConvolution::Create(Gpu& gpu, const ConvolutionShape& shape) {
  GT_RETURN_IF_ERROR(Annotate(Dnn::Get().status, "convolutions need cuDNN"));
  DnnConvolution made;
  made.gives_filter_ = shape.gives_filter;
  GT_ASSIGN_OR_RETURN(made.image_, DescribeTensor(gpu, shape, shape.image));
  GT_ASSIGN_OR_RETURN(made.output_, DescribeTensor(gpu, shape, shape.output));
  const int rank = static_cast<int>(shape.filter.size());
  void* raw = nullptr;
  GT_TRY(Dnn, cudnnCreateFilterDescriptor, &raw);
  made.filter_ =
      gpu.Own(raw, [](void* own) { return GT_CALL(Dnn, cudnnDestroyFilterDescriptor, own); });
  GT_TRY(Dnn, cudnnSetFilterNdDescriptor, raw, TypeOf(shape.dtype),
         shape.channels_last ? kChannelsLast : kChannelsFirst, rank, shape.filter.data());
  GT_TRY(Dnn, cudnnCreateConvolutionDescriptor, &raw);
  made.convolution_ =
      gpu.Own(raw, [](void* own) { return GT_CALL(Dnn, cudnnDestroyConvolutionDescriptor, own); });
  GT_TRY(Dnn, cudnnSetConvolutionNdDescriptor, raw, rank - 2, shape.padding.data(),
         shape.strides.data(), shape.dilations.data(), kCrossCorrelation, kDnnF32);
  GT_TRY(Dnn, cudnnSetConvolutionGroupCount, raw, shape.groups);
  // cuDNN's default allows TF32.
  GT_TRY(Dnn, cudnnSetConvolutionMathType, raw,
         shape.dtype == GT_F32 && !shape.tf32 ? kExactMath : kTensorCoreMath);
  GT_RETURN_IF_ERROR(gpu.WithDnnHandle([&](void* handle) { return made.Choose(handle); }));
  return made;
}

absl::Status DnnConvolution::Choose(void* handle) {
  if (gives_filter_) {
    algorithm_ = kOrderedFilterProduct;
    return GT_CALL(Dnn, cudnnGetConvolutionBackwardFilterWorkspaceSize, handle, image_.get(),
                   output_.get(), convolution_.get(), filter_.get(), algorithm_, &workspace_bytes_);
  }
  absl::Status status;
  for (const int algorithm : {kIndexedProduct, kImplicitProduct}) {
    algorithm_ = algorithm;
    status =
        GT_CALL(Dnn, cudnnGetConvolutionForwardWorkspaceSize, handle, image_.get(), filter_.get(),
                convolution_.get(), output_.get(), algorithm, &workspace_bytes_);
    if (!absl::IsUnimplemented(status)) break;
  }
  return status;
}

absl::Status DnnConvolution::Enqueue(void* handle, const void* image, const void* other,
                                     void* result, void* workspace) const {
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;
  if (gives_filter_) {
    return GT_CALL(Dnn, cudnnConvolutionBackwardFilter, handle, &kOne, image_.get(), image,
                   output_.get(), other, convolution_.get(), algorithm_, workspace,
                   workspace_bytes_, &kZero, filter_.get(), result);
  }
  return GT_CALL(Dnn, cudnnConvolutionForward, handle, &kOne, image_.get(), image, filter_.get(),
                 other, convolution_.get(), algorithm_, workspace, workspace_bytes_, &kZero,
                 output_.get(), result);
}

}  // namespace geartrain::cuda
