// cuDNN. With the setting DECLINE, it supports nothing.
#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "backends/cuda/tests/double/driver.h"
#include "cudnn.h"
#include "tests/doubles/convolution.h"

using namespace geartrain::doubles;  // NOLINT(google-build-using-namespace): this is C's namespace.

struct cudnnContext {
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct : Strided {
  gt_dtype dtype = 0;
};
struct cudnnFilterStruct : cudnnTensorStruct {};
struct cudnnConvolutionStruct : Convolution {
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr size_t kWorkspaceBytes = 512;

gt_dtype DtypeOf(cudnnDataType_t type) {
  const std::map<cudnnDataType_t, gt_dtype> dtypes = {
      {CUDNN_DATA_FLOAT, GT_F32}, {CUDNN_DATA_HALF, GT_F16}, {CUDNN_DATA_BFLOAT16, GT_BF16}};
  DOUBLE_REQUIRE(dtypes.contains(type), "this type is not modelled");
  return dtypes.at(type);
}

struct Job : cudnnConvolutionStruct {
  Job(cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t x,
      cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y)
      : cudnnConvolutionStruct(Get(convolution)), dtype(Get(x).dtype) {
    RequireContext();
    image = static_cast<const Strided&>(Get(x));
    filter = static_cast<const Strided&>(Get(w));
    output = static_cast<const Strided&>(Get(y));
    DOUBLE_REQUIRE(IsConsistent() && Get(w).dtype == dtype && Get(y).dtype == dtype,
                   "the descriptors do not match");
  }

  void Enqueue(cudnnHandle_t handle, bool gives_filter, const void* x, const void* other,
               void* result, void* workspace) const {
    const Strided& written = gives_filter ? filter : output;
    const auto held = [&](const void* memory, const Strided& tensor) {
      return Holds(Space::kDevice, memory, tensor.span() * gt_dtype_size(dtype)) &&
             reinterpret_cast<uintptr_t>(memory) % 16 == 0;
    };
    DOUBLE_REQUIRE(held(x, image) && held(other, gives_filter ? output : filter) &&
                       held(result, written) && Holds(Space::kDevice, workspace, kWorkspaceBytes),
                   "a tensor is misaligned, or not on the device");
    Stream& stream = StreamOf(Get(handle).stream);
    stream.role = 1;
    stream.Add([=, *this] {
      std::memset(workspace, 0xFF, kWorkspaceBytes);
      std::vector<double> sums(written.span());
      const bool rounds = dtype == GT_F32 && math != CUDNN_FMA_MATH;
      ForEachProduct([&](int64_t in_image, int64_t in_filter, int64_t in_output) {
        const double a = Read(dtype, x, in_image);
        const double b = Read(dtype, other, gives_filter ? in_output : in_filter);
        sums[gives_filter ? in_filter : in_output] += rounds ? AsTf32(a) * AsTf32(b) : a * b;
      });
      for (int64_t i = 0; i < std::ssize(sums); ++i) Write(dtype, result, i, sums[i]);
    });
  }

  gt_dtype dtype;
};

bool Overwrites(const void* alpha, const void* beta) {
  return Read(GT_F32, alpha, 0) == 1 && Read(GT_F32, beta, 0) == 0;
}

}  // namespace

#define DNN_CALL DOUBLE_CALL(CUDNN_STATUS_INTERNAL_ERROR)
// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define DNN_OBJECT(Suffix, Struct)                   \
  cudnnStatus_t cudnnCreate##Suffix(Struct** made) { \
    DNN_CALL;                                        \
    *made = New<Struct>();                           \
    return CUDNN_STATUS_SUCCESS;                     \
  }                                                  \
  cudnnStatus_t cudnnDestroy##Suffix(Struct* made) { \
    DNN_CALL;                                        \
    Delete(made);                                    \
    return CUDNN_STATUS_SUCCESS;                     \
  }

DNN_OBJECT(, cudnnContext)
DNN_OBJECT(TensorDescriptor, cudnnTensorStruct)
DNN_OBJECT(FilterDescriptor, cudnnFilterStruct)
DNN_OBJECT(ConvolutionDescriptor, cudnnConvolutionStruct)

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "CUDNN_STATUS_INTERNAL_ERROR"; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  DNN_CALL;
  Get(handle).stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
  DNN_CALL;
  Get(tensor) = {{Sizes(sizes, sizes + rank), Sizes(strides, strides + rank)}, DtypeOf(type)};
  DOUBLE_REQUIRE(rank >= 4 && rank <= 5 && *std::min_element(strides, strides + rank) > 0 &&
                     tensor->span() == tensor->count(),
                 "convolutions take packed tensors of four or five axes");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
  DNN_CALL;
  Sizes stored(sizes, sizes + rank);
  if (format == CUDNN_TENSOR_NHWC)
    std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Sizes strides = Strided::Packed(stored).strides;
  if (format == CUDNN_TENSOR_NHWC)
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  Get(filter) = {{{Sizes(sizes, sizes + rank), strides}, DtypeOf(type)}};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convolution, int count,
                                              const int padding[], const int strides[],
                                              const int dilations[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  DNN_CALL;
  DOUBLE_REQUIRE(mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT, "not modelled");
  Get(convolution).padding.assign(padding, padding + count);
  convolution->strides.assign(strides, strides + count);
  convolution->dilations.assign(dilations, dilations + count);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  DNN_CALL;
  Get(convolution).groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math) {
  DNN_CALL;
  Get(convolution).math = math;
  return CUDNN_STATUS_SUCCESS;
}

// As documented, the precomputing algorithm takes no dilation over two axes.
cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  DNN_CALL;
  const Job job(convolution, x, w, y);
  const bool lacking = algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM &&
                       job.dilations.size() == 2 && std::ranges::max(job.dilations) > 1;
  *bytes = kWorkspaceBytes;
  return lacking || Setting("DECLINE", 0) != 0 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t convolution, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t /*algorithm*/, size_t* bytes) {
  DNN_CALL;
  const Job job(convolution, x, w, y);
  *bytes = kWorkspaceBytes;
  return Setting("DECLINE", 0) != 0 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_shape, const void* x,
                                      cudnnFilterDescriptor_t w_shape, const void* w,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t /*algorithm*/, void* workspace,
                                      size_t bytes, const void* beta,
                                      cudnnTensorDescriptor_t y_shape, void* y) {
  DNN_CALL;
  DOUBLE_REQUIRE(Overwrites(alpha, beta) && bytes >= kWorkspaceBytes, "factors or workspace");
  Job(convolution, x_shape, w_shape, y_shape).Enqueue(handle, false, x, w, y, workspace);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x_shape, const void* x,
                                             cudnnTensorDescriptor_t y_shape, const void* y,
                                             cudnnConvolutionDescriptor_t convolution,
                                             cudnnConvolutionBwdFilterAlgo_t /*algorithm*/,
                                             void* workspace, size_t bytes, const void* beta,
                                             cudnnFilterDescriptor_t w_shape, void* w) {
  DNN_CALL;
  DOUBLE_REQUIRE(Overwrites(alpha, beta) && bytes >= kWorkspaceBytes, "factors or workspace");
  Job(convolution, x_shape, w_shape, y_shape).Enqueue(handle, true, x, y, w, workspace);
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
