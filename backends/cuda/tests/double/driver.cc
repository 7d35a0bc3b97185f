// The driver API.
#include "backends/cuda/tests/double/driver.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "backends/cuda/tests/double/host_kernel.h"

using namespace geartrain::doubles;  // NOLINT(google-build-using-namespace): this is C's namespace.

struct CUstream_st {
  std::shared_ptr<Stream> stream = std::make_shared<Stream>();
  bool polled = false;
};
struct CUevent_st {
  Stream::Mark mark;
};
struct CUfunc_st {
  HostKernel kernel;
};
struct CUmod_st {
  CUfunction function;
};
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st {
  std::vector<Work> work;
};

namespace {

constexpr size_t kAlignment = 256;
bool initialised = false;
thread_local int context_depth = 0;

#define DRIVER_CALL                \
  DOUBLE_CALL(CUDA_ERROR_UNKNOWN); \
  DOUBLE_REQUIRE(initialised, "cuInit was not called")
#define CONTEXT_CALL \
  DRIVER_CALL;       \
  RequireContext()

void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// The real driver takes pageable memory too, but then the copy may block.
CUresult Copy(Space to_space, void* to, Space from_space, const void* from, size_t bytes,
              CUstream handle) {
  DOUBLE_REQUIRE(Holds(to_space, to, bytes) && Holds(from_space, from, bytes),
                 "a range is not allocated");
  Stream& stream = StreamOf(handle);
  stream.role = to_space == from_space ? 1 : 2;
  stream.Add([=] { std::memcpy(to, from, bytes); });
  return CUDA_SUCCESS;
}

}  // namespace

void geartrain::doubles::RequireContext() {
  DOUBLE_REQUIRE(context_depth > 0, "no context is current");
}

Stream& geartrain::doubles::StreamOf(CUstream stream) {
  static auto* const kLegacy = new Stream();
  return stream == nullptr || stream == CU_STREAM_LEGACY ? *kLegacy : *Get(stream).stream;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
CUresult cuInit(unsigned flags) {
  DOUBLE_CALL(CUDA_ERROR_UNKNOWN);
  DOUBLE_REQUIRE(flags == 0, "flags");
  initialised = Setting("DEVICES", 2) > 0;
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  DRIVER_CALL;
  *count = static_cast<int>(Setting("DEVICES", 2));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  DRIVER_CALL;
  *device = ordinal;
  return ordinal >= 0 && ordinal < Setting("DEVICES", 2) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  DRIVER_CALL;
  std::strncpy(name, "Test double", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  DRIVER_CALL;
  const auto architecture = static_cast<int>(Setting("ARCHITECTURE", 90));
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? architecture / 10
                                                                     : architecture % 10;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  DRIVER_CALL;
  *bytes = Capacity();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  DRIVER_CALL;
  *context = reinterpret_cast<CUcontext>(&initialised);
  return CUDA_SUCCESS;
}

// These two never fail here, since nothing could be freed then.
CUresult cuCtxPushCurrent(CUcontext context) {
  DOUBLE_REQUIRE(context == reinterpret_cast<CUcontext>(&initialised), "no such context");
  ++context_depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  RequireContext();
  --context_depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  CONTEXT_CALL;
  Stream::SynchronizeAll();
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  CONTEXT_CALL;
  *free = FreeBytes();
  *total = Capacity();
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  CONTEXT_CALL;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<uintptr_t>(Allocate(Space::kDevice, bytes, kAlignment));
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  CONTEXT_CALL;
  Free(Space::kDevice, Pointer(address));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  CONTEXT_CALL;
  *memory = Allocate(Space::kPinned, bytes, kAlignment);
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned flags) {
  CONTEXT_CALL;
  DOUBLE_REQUIRE(flags == 0 && Holds(Space::kPinned, memory, 1), "this is not pinned");
  *address = reinterpret_cast<uintptr_t>(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* memory) {
  CONTEXT_CALL;
  Free(Space::kPinned, memory);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  CONTEXT_CALL;
  return Copy(Space::kDevice, Pointer(to), Space::kPinned, from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  CONTEXT_CALL;
  return Copy(Space::kPinned, to, Space::kDevice, Pointer(from), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  CONTEXT_CALL;
  DOUBLE_REQUIRE(to + bytes <= from || from + bytes <= to, "the ranges overlap");
  return Copy(Space::kDevice, Pointer(to), Space::kDevice, Pointer(from), bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  CONTEXT_CALL;
  DOUBLE_REQUIRE(Holds(Space::kDevice, Pointer(to), bytes), "the range is not allocated");
  StreamOf(stream).role = 1;
  StreamOf(stream).Add([=] { std::memset(Pointer(to), value, bytes); });
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  CONTEXT_CALL;
  DOUBLE_REQUIRE(flags == CU_STREAM_NON_BLOCKING,
                 "implicit waits for the default stream are not modelled");
  *stream = New<CUstream_st>();
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  CONTEXT_CALL;
  Delete(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  CONTEXT_CALL;
  bool& polled = Get(stream).polled;
  polled = !polled && !StreamOf(stream).idle();
  if (polled) return CUDA_ERROR_NOT_READY;
  StreamOf(stream).Synchronize();
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  CONTEXT_CALL;
  StreamOf(stream).Synchronize();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  CONTEXT_CALL;
  StreamOf(stream).WaitFor(Get(event).mark);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  CONTEXT_CALL;
  *event = New<CUevent_st>();
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  CONTEXT_CALL;
  Delete(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  CONTEXT_CALL;
  Get(event).mark = StreamOf(stream).mark();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  CONTEXT_CALL;
  *module = New(CUmod_st{New(CUfunc_st{HostKernel(static_cast<const char*>(image))})});
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  CONTEXT_CALL;
  *function = Get(module).function;
  return std::strcmp(name, "kernel") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
  CONTEXT_CALL;
  Delete(Get(module).function);
  Delete(module);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
  CONTEXT_CALL;
  const HostKernel& kernel = Get(function).kernel;
  DOUBLE_REQUIRE(blocks_y * blocks_z * threads_y * threads_z == 1 && extra == nullptr,
                 "not modelled");
  DOUBLE_REQUIRE(blocks > 0 && blocks <= INT32_MAX && threads > 0 &&
                     threads <= std::min(kernel.max_threads(), 1024U) && shared_bytes <= 48 << 10 &&
                     kernel.parameter_bytes() <= 4096,
                 "a limit is exceeded");
  const auto* first = static_cast<const char*>(parameters[0]);
  StreamOf(stream).role = 1;
  StreamOf(stream).Add([=, copy = std::vector(first, first + kernel.parameter_bytes())] {
    Get(function).kernel.Run(copy.data(), blocks, threads, shared_bytes);
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  CONTEXT_CALL;
  DOUBLE_REQUIRE(stream != nullptr, "the default stream cannot be captured");
  StreamOf(stream).BeginCapture();
  return CUDA_SUCCESS;
}

// A failure ends the capture too.
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const Call call(__func__);
  RequireContext();
  const std::vector<Work> work = StreamOf(stream).EndCapture();
  *graph = call.fails() ? nullptr : New(CUgraph_st{work});
  return call.fails() ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  CONTEXT_CALL;
  *executable = New(CUgraphExec_st{Get(graph).work});
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  CONTEXT_CALL;
  for (const Work& work : Get(executable).work) StreamOf(stream).Add(work);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  CONTEXT_CALL;
  Delete(executable);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  CONTEXT_CALL;
  Delete(graph);
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
