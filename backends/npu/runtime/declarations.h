// Lists of CANN's functions and constants. Handles are void*, and enums int.
#ifndef BACKENDS_NPU_RUNTIME_DECLARATIONS_H_
#define BACKENDS_NPU_RUNTIME_DECLARATIONS_H_

#include <cstddef>
#include <cstdint>

namespace geartrain::npu {

struct RootInfo {
  char bytes[4108];
};

}  // namespace geartrain::npu

// The result, the name and the parameters. There is no aclFinalize or aclrtResetDevice, since
// others in the process may be using the runtime.
// clang-format off
#define GT_ACL_FUNCTIONS(X) \
  X(int, aclInit, const char*) \
  X(const char*, aclGetRecentErrMsg, void) \
  X(const char*, aclrtGetSocName, void) \
  X(int, aclrtGetDeviceCount, uint32_t*) \
  X(int, aclrtSetDevice, int32_t) \
  X(int, aclrtGetCurrentContext, void**) \
  X(int, aclrtSetCurrentContext, void*) \
  X(int, aclrtSynchronizeDevice, void) \
  X(int, aclrtGetMemInfo, int, size_t*, size_t*) \
  X(int, aclrtMalloc, void**, size_t, int) \
  X(int, aclrtFree, void*) \
  X(int, aclrtMallocHost, void**, size_t) \
  X(int, aclrtFreeHost, void*) \
  X(int, aclrtMemcpyAsync, void*, size_t, const void*, size_t, int, void*) \
  X(int, aclrtMemsetAsync, void*, size_t, int32_t, size_t, void*) \
  X(int, aclrtCreateStream, void**) \
  X(int, aclrtSynchronizeStreamWithTimeout, void*, int32_t) \
  X(int, aclrtDestroyStream, void*) \
  X(int, aclrtCreateEventExWithFlag, void**, uint32_t) \
  X(int, aclrtRecordEvent, void*, void*) \
  X(int, aclrtStreamWaitEvent, void*, void*) \
  X(int, aclrtDestroyEvent, void*)

#define GT_ACLNN_FUNCTIONS(X) \
  X(void*, aclCreateTensor, const int64_t*, uint64_t, int, const int64_t*, int64_t, int, \
    const int64_t*, uint64_t, void*) \
  X(void*, aclCreateScalar, void*, int) \
  X(void*, aclCreateIntArray, const int64_t*, uint64_t) \
  X(void*, aclCreateBoolArray, const bool*, uint64_t) \
  X(int, aclDestroyTensor, const void*) \
  X(int, aclDestroyScalar, const void*) \
  X(int, aclDestroyIntArray, const void*) \
  X(int, aclDestroyBoolArray, const void*) \
  X(int, aclSetAclOpExecutorRepeatable, void*) \
  X(int, aclDestroyAclOpExecutor, void*)

#define GT_HCCL_FUNCTIONS(X) \
  X(int, HcclGetRootInfo, RootInfo*) \
  X(int, HcclCommInitRootInfo, uint32_t, const RootInfo*, uint32_t, void**) \
  X(int, HcclAllGather, void*, void*, uint64_t, int, void*, void*) \
  X(int, HcclAllReduce, void*, void*, uint64_t, int, int, void*, void*) \
  X(int, HcclReduceScatter, void*, void*, uint64_t, int, int, void*, void*)

// Our name, Huawei's, and the value.
#define GT_CANN_CONSTANTS(X) \
  X(kAlreadyInitialized, ACL_ERROR_REPEAT_INITIALIZE, 100002) \
  X(kBadAllocation, ACL_ERROR_BAD_ALLOC, 200000) \
  X(kOutOfDeviceMemory, ACL_ERROR_RT_MEMORY_ALLOCATION, 207001) \
  X(kHugePagesFirst, ACL_MEM_MALLOC_HUGE_FIRST, 0) \
  X(kDeviceMemory, ACL_HBM_MEM, 1) \
  X(kToDevice, ACL_MEMCPY_HOST_TO_DEVICE, 1) \
  X(kToHost, ACL_MEMCPY_DEVICE_TO_HOST, 2) \
  X(kOnDevice, ACL_MEMCPY_DEVICE_TO_DEVICE, 3) \
  X(kEventForStreams, ACL_EVENT_SYNC, 1) \
  X(kAclF32, ACL_FLOAT, 0) \
  X(kAclF16, ACL_FLOAT16, 1) \
  X(kAclI8, ACL_INT8, 2) \
  X(kAclI32, ACL_INT32, 3) \
  X(kAclU8, ACL_UINT8, 4) \
  X(kAclI16, ACL_INT16, 6) \
  X(kAclI64, ACL_INT64, 9) \
  X(kAclF64, ACL_DOUBLE, 11) \
  X(kAclBool, ACL_BOOL, 12) \
  X(kAclBf16, ACL_BF16, 27) \
  X(kPlainFormat, ACL_FORMAT_ND, 2) \
  X(kLineFormat, ACL_FORMAT_NCL, 47) \
  X(kImageFormat, ACL_FORMAT_NCHW, 0) \
  X(kVolumeFormat, ACL_FORMAT_NCDHW, 30) \
  X(kHcclI8, HCCL_DATA_TYPE_INT8, 0) \
  X(kHcclF32, HCCL_DATA_TYPE_FP32, 4) \
  X(kHcclI64, HCCL_DATA_TYPE_INT64, 5) \
  X(kHcclSum, HCCL_REDUCE_SUM, 0) \
  X(kHcclMax, HCCL_REDUCE_MAX, 2)
// clang-format on

#endif  // BACKENDS_NPU_RUNTIME_DECLARATIONS_H_
