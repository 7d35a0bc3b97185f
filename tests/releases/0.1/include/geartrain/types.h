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
};

/* A process's place in its job. Set struct_size. */
typedef struct gt_placement {
  size_t struct_size;
  int32_t rank;
  int32_t rank_count;
  int32_t local_rank; /* Among the ranks on this host. */
  int32_t local_rank_count;
  int32_t core_sharers; /* The ranks on this host that may use the same cores, itself included. */
} gt_placement;

/* Bytes per element, or 0 for a number that is no dtype. */
static inline size_t gt_dtype_size(gt_dtype dtype) {
  static const size_t kSizes[] = {0, 1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return dtype >= GT_BOOL && dtype <= GT_F64 ? kSizes[dtype] : 0;
}

/* PyTorch's name for the type, as in "float32". */
static inline const char* gt_dtype_name(gt_dtype dtype) {
  static const char* const kNames[] = {"invalid",  "bool",    "uint8",  "int8",
                                       "int16",    "int32",   "int64",  "float16",
                                       "bfloat16", "float32", "float64"};
  return kNames[dtype >= GT_BOOL && dtype <= GT_F64 ? dtype : 0];
}

#endif /* GEARTRAIN_TYPES_H_ */
