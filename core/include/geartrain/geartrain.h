/* The C API for embedding geartrain. docs/c-api.md has an example and the reports' keys.
 *
 * Every function may be called from any thread. A `char**` parameter receives text that the caller
 * frees with gt_text_free. Nothing is written to an out-parameter on failure. */
#ifndef GEARTRAIN_GEARTRAIN_H_
#define GEARTRAIN_GEARTRAIN_H_

#include "geartrain/types.h"

#ifdef __cplusplus
extern "C" {
#endif

GT_EXPORT const char* gt_version(void);

GT_EXPORT gt_code gt_status_code(const gt_status* status);
/* Valid until the status is freed. */
GT_EXPORT const char* gt_status_message(const gt_status* status);
GT_EXPORT void gt_status_free(gt_status* status);
GT_EXPORT void gt_text_free(char* text);

/* Zero everything, set struct_size, then set what you need. A NULL gt_options* means defaults. */
typedef struct gt_options {
  size_t struct_size;
  const char* device; /* "auto" (also NULL), or a back end's name with an optional ":index". */
  int32_t threads;    /* 0 means the cores that this process may use. */
  const char* config; /* JSON or Protobuf text; NULL for none. */
  const char* const* plugin_dirs;
  size_t plugin_dir_count;
} gt_options;

enum { GT_TENSOR_READ_ONLY = 1 };

/* A tensor in host memory. */
typedef struct gt_tensor {
  void* data;
  const int64_t* shape;
  const int64_t* strides; /* In elements; NULL means packed row-major. */
  gt_dtype dtype;
  int32_t rank;
  uint32_t flags; /* A model that changes an input refuses a GT_TENSOR_READ_ONLY one. */
} gt_tensor;

/* Frees the data and shape of a result of gt_model_run. */
GT_EXPORT void gt_tensor_free(gt_tensor* result);

typedef struct gt_model gt_model;

/* Loads a .pt2 file or IR text, and compiles it for the sizes it was exported with. The file is not
 * used after this returns. */
GT_EXPORT gt_status* gt_model_load(const char* path, const gt_options* options, gt_model** model);
/* No call on the model may be in flight. Results and sessions outlive their model. */
GT_EXPORT void gt_model_free(gt_model* model);

GT_EXPORT size_t gt_model_input_count(const gt_model* model);
GT_EXPORT size_t gt_model_output_count(const gt_model* model);

/* Runs the model on its flattened tensor inputs and fills `outputs` with packed tensors, each of
 * which the caller frees with gt_tensor_free. Calls may overlap; those of a model with state take
 * turns. */
GT_EXPORT gt_status* gt_model_run(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                  gt_tensor* outputs, size_t output_count);

/* Puts the model's own state back to what the file holds, once a call in flight has ended. */
GT_EXPORT gt_status* gt_model_reset(gt_model* model);

/* A user of a model with state of its own. It shares the model's weights, plans and arenas. */
typedef struct gt_session gt_session;

/* The state starts as the file holds it, whatever calls the model has had. */
GT_EXPORT gt_status* gt_session_create(gt_model* model, gt_session** session);
/* No call on the session may be in flight. */
GT_EXPORT void gt_session_free(gt_session* session);
/* As gt_model_run. Calls on one session take turns, and those on different ones overlap. */
GT_EXPORT gt_status* gt_session_run(gt_session* session, const gt_tensor* inputs,
                                    size_t input_count, gt_tensor* outputs, size_t output_count);
/* As gt_model_reset. */
GT_EXPORT gt_status* gt_session_reset(gt_session* session);

/* Reports, each a JSON object. */

/* Names, types and shapes of inputs and outputs, symbols' ranges, and how arguments nest. */
GT_EXPORT gt_status* gt_model_signature(const gt_model* model, char** json);
/* Bytes of weights, and the arena of the plan that was used last. */
GT_EXPORT gt_status* gt_model_memory(const gt_model* model, char** json);
GT_EXPORT gt_status* gt_model_stats(const gt_model* model, char** json);
/* Runs the model `repeats` times and reports each step's kernel, back end, work and median time. */
GT_EXPORT gt_status* gt_model_profile(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                      int32_t repeats, char** json);

/* Lists everything in the file that cannot run, and what would run on the fallback back end. A
 * model with unsupported operators is a successful report; an unreadable file is an error. */
GT_EXPORT gt_status* gt_check(const char* path, const gt_options* options, char** json);
/* The signature, weights and operator counts of a file, without compiling it. */
GT_EXPORT gt_status* gt_inspect(const char* path, const gt_options* options, char** json);
/* Compares the first call of a newly loaded model with its unoptimized graph on the reference back
 * end, and names the pass or kernel that makes them differ. A divergence is a successful report.
 * The inputs are not changed. A tolerance of 0 chooses one that suits the model's types. */
GT_EXPORT gt_status* gt_verify(const char* path, const gt_options* options, const gt_tensor* inputs,
                               size_t input_count, double tolerance, char** json);
GT_EXPORT gt_status* gt_plugins(const gt_options* options, char** json);
GT_EXPORT gt_status* gt_devices(const gt_options* options, char** json);

/* Imports a file, runs passes on it at the sizes it was exported with, and gives the IR as text,
 * leaving out the contents of large constants. `passes` is a comma-separated list of names, which
 * may be empty; NULL runs the device's whole pipeline. */
GT_EXPORT gt_status* gt_optimize(const char* path, const gt_options* options, const char* passes,
                                 char** text);

#ifdef __cplusplus
}
#endif

#endif /* GEARTRAIN_GEARTRAIN_H_ */
