// Lets a host compiler take a kernel's text. host_kernel.cc supplies the threads.
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes)
#define __launch_bounds__(threads)

extern "C" {
#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);
// clang-format off
UNARY(ceil) UNARY(cos) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor)
UNARY(lgamma) UNARY(log) UNARY(log1p) UNARY(rint) UNARY(sin) UNARY(sqrt) UNARY(tan) UNARY(tanh)
UNARY(trunc) BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(pow)
float fmaf(float, float, float);
// clang-format on
double fma(double, double, double);

struct Coordinate {
  unsigned x;
} threadIdx, blockIdx;
alignas(16) char shared_memory[64 << 10];
void (*shim_barrier)(bool whole_block);
unsigned short (*shim_narrow)(bool brain, float x);
float (*shim_widen)(unsigned short bits);
}

static inline void __syncthreads() { shim_barrier(true); }
static inline void __syncwarp() { shim_barrier(false); }
static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static inline float FromHalf(unsigned short bits) { return shim_widen(bits); }
static inline unsigned short ToHalf(float x) { return shim_narrow(false, x); }
static inline unsigned short ToBrainFloat(float x) { return shim_narrow(true, x); }

template <typename T>
static T __shfl_xor_sync(unsigned mask, T x, int distance) {
  static T offered[1024];
  if (mask != ~0u) __builtin_trap();
  offered[threadIdx.x] = x;
  __syncwarp();
  x = offered[threadIdx.x ^ distance];
  __syncwarp();
  return x;
}

// Follows the text.
#define SHIM_ENTRY                                                                            \
  extern "C" {                                                                                \
  unsigned shim_limits[] = {sizeof(Arguments), kThreads};                                     \
  void shim_run(const void* arguments) { kernel(*static_cast<const Arguments*>(arguments)); } \
  }
