// Our declarations of NVIDIA's functions and constants agree with its headers.
#include <cstddef>
#include <string>
#include <type_traits>

#include "backends/cuda/runtime/libraries.h"
#include "cublasLt.h"
#include "cuda.h"
#include "cudnn.h"
#include "gtest/gtest.h"
#include "nccl.h"
#include "nvrtc.h"

namespace geartrain::cuda {
namespace {

// How a value is passed.
template <typename T>
std::string Passing() {
  if (std::is_pointer_v<T>) return "pointer ";
  const char* kind = std::is_class_v<T> ? "struct" : std::is_floating_point_v<T> ? "float" : "integer";
  return kind + std::to_string(sizeof(T)) + " ";
}

template <typename Result, typename... Parameters>
std::string Convention(Result (* /*function*/)(Parameters...)) {
  return (Passing<Result>() + ... + Passing<Parameters>());
}

TEST(Declarations, FunctionsTakeWhatWePass) {
#define CHECK_FUNCTION(name, ...)                                        \
  EXPECT_EQ(Convention(static_cast<int (*)(__VA_ARGS__)>(nullptr)), \
            Convention(static_cast<decltype(&::name)>(nullptr)))         \
      << #name;
  GT_DRIVER_FUNCTIONS(CHECK_FUNCTION)
  GT_NVRTC_FUNCTIONS(CHECK_FUNCTION)
  GT_BLAS_FUNCTIONS(CHECK_FUNCTION)
  GT_DNN_FUNCTIONS(CHECK_FUNCTION)
  GT_NCCL_FUNCTIONS(CHECK_FUNCTION)
}

TEST(Declarations, ConstantsHaveTheirValues) {
#define CHECK_CONSTANT(ours, theirs, value) EXPECT_EQ(ours, static_cast<int>(theirs)) << #theirs;
  GT_CUDA_CONSTANTS(CHECK_CONSTANT)
}

TEST(Declarations, StructsHaveTheirLayouts) {
  EXPECT_EQ(sizeof(NcclId), sizeof(ncclUniqueId));
  EXPECT_EQ(sizeof(BlasHeuristic), sizeof(cublasLtMatmulHeuristicResult_t));
  EXPECT_EQ(offsetof(BlasHeuristic, workspace_bytes), offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
}

}  // namespace
}  // namespace geartrain::cuda
