/* Types shared by the embedding API and the plugin ABI. */
#ifndef GEARTRAIN_TYPES_H_
#define GEARTRAIN_TYPES_H_

#include <stddef.h>
#include <stdint.h>

#define GT_EXPORT __attribute__((visibility("default")))

/* No tensor has more axes than this. */
#define GT_MAX_RANK 16

/* An error. A function that returns gt_status* returns NULL on success; otherwise the receiver
 * owns the status. */
typedef struct gt_status gt_status;

/* The numbers are those of absl::StatusCode and gRPC. */
typedef int32_t gt_code;
enum {
  GT_OK = 0,
  GT_CANCELLED = 1, /* A call that its canceller ended. */
  GT_INVALID_ARGUMENT = 3,
  GT_NOT_FOUND = 5,
  GT_RESOURCE_EXHAUSTED = 8,
  GT_FAILED_PRECONDITION = 9,
  GT_OUT_OF_RANGE = 11,
  GT_UNIMPLEMENTED = 12,
  GT_INTERNAL = 13,
  GT_DATA_LOSS = 15,
};

typedef int32_t gt_log_level;
enum { GT_LOG_DEBUG = 0, GT_LOG_INFO = 1, GT_LOG_WARNING = 2, GT_LOG_ERROR = 3 };

/* The numbers are in no order. Ask the table below what a dtype is. */
typedef int32_t gt_dtype;
enum {
  GT_BOOL = 1, /* One byte, 0 or 1. */
  GT_U8 = 2,
  GT_I8 = 3,
  GT_I16 = 4,
  GT_I32 = 5,
  GT_I64 = 6,
  GT_F16 = 7,
  GT_BF16 = 8,
  GT_F32 = 9,
  GT_F64 = 10,
  GT_U16 = 11,
  GT_U32 = 12,
  GT_U64 = 13,
};

typedef int32_t gt_dtype_kind;
enum { GT_KIND_BOOL = 1, GT_KIND_UNSIGNED = 2, GT_KIND_SIGNED = 3, GT_KIND_FLOAT = 4 };

typedef struct gt_dtype_info {
  const char* name;       /* PyTorch's, as in "float32". */
  const char* short_name; /* That of IR text, as in "f32". */
  gt_dtype dtype;
  gt_dtype_kind kind;
  int32_t size; /* Bytes per element. */
  /* Where two dtypes meet in PyTorch, the higher rank wins, and two of equal rank give the next
   * higher. A dtype of rank 0 only meets itself and floats. */
  int32_t promotion_rank;
} gt_dtype_info;

/* The table of all dtypes. It ends with a row whose dtype is 0. */
static inline const gt_dtype_info* gt_dtypes(void) {
  static const gt_dtype_info kTable[] = {
      {"float32", "f32", GT_F32, GT_KIND_FLOAT, 4, 7},
      {"int64", "i64", GT_I64, GT_KIND_SIGNED, 8, 5},
      {"bool", "bool", GT_BOOL, GT_KIND_BOOL, 1, 1},
      {"float64", "f64", GT_F64, GT_KIND_FLOAT, 8, 8},
      {"bfloat16", "bf16", GT_BF16, GT_KIND_FLOAT, 2, 6},
      {"float16", "f16", GT_F16, GT_KIND_FLOAT, 2, 6},
      {"int32", "i32", GT_I32, GT_KIND_SIGNED, 4, 4},
      {"int16", "i16", GT_I16, GT_KIND_SIGNED, 2, 3},
      {"int8", "i8", GT_I8, GT_KIND_SIGNED, 1, 2},
      {"uint8", "u8", GT_U8, GT_KIND_UNSIGNED, 1, 2},
      {"uint16", "u16", GT_U16, GT_KIND_UNSIGNED, 2, 0},
      {"uint32", "u32", GT_U32, GT_KIND_UNSIGNED, 4, 0},
      {"uint64", "u64", GT_U64, GT_KIND_UNSIGNED, 8, 0},
      {"invalid", "invalid", 0, 0, 0, 0},
  };
  return kTable;
}

/* A number that is no dtype gets the last row, whose size is 0. */
static inline const gt_dtype_info* gt_dtype_row(gt_dtype dtype) {
  const gt_dtype_info* row = gt_dtypes();
  while (row->dtype != 0 && row->dtype != dtype) ++row;
  return row;
}

static inline size_t gt_dtype_size(gt_dtype dtype) { return (size_t)gt_dtype_row(dtype)->size; }
static inline const char* gt_dtype_name(gt_dtype dtype) { return gt_dtype_row(dtype)->name; }

enum { GT_TENSOR_READ_ONLY = 1 };

/* A tensor in host memory, unless device_type says otherwise. Only the inputs of a call or a
 * training step may be on a device: the model's own, and packed. If one is, so are the results of
 * gt_model_run, which are complete when it returns. */
typedef struct gt_tensor {
  void* data;
  const int64_t* shape;
  const int64_t* strides; /* In elements; NULL means packed row-major. */
  gt_dtype dtype;
  int32_t rank;
  uint32_t flags;      /* A model that changes an input refuses a GT_TENSOR_READ_ONLY one. */
  int32_t device_type; /* 0 for the host, and otherwise DLPack's number, such as 2 for CUDA. */
  int32_t device_index;
  /* The call waits for the work on this stream, such as a CUstream. NULL is the default stream. A
   * freed result's memory is used again only by calls that wait for the same stream. */
  void* stream;
} gt_tensor;

/* Ends loads, compiles, calls and training steps early; see docs/c-api.md. Set struct_size. */
typedef struct gt_canceller {
  size_t struct_size;
  void* user;
  /* Called often, on the thread that made the call, which it ends by returning other than 0. It
   * must not use that call's model. `repeatable` is 0 if the call could not simply be made again,
   * because other ranks share it or it updates state in place. */
  int32_t (*requested)(void* user, int32_t repeatable);
} gt_canceller;

/* A process's place in its job. Set struct_size. */
typedef struct gt_placement {
  size_t struct_size;
  int32_t rank;
  int32_t rank_count;
  int32_t local_rank; /* Among the ranks on this host. */
  int32_t local_rank_count;
  int32_t core_sharers; /* The ranks on this host that may use the same cores, itself included. */
} gt_placement;

#endif /* GEARTRAIN_TYPES_H_ */
