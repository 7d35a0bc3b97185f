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

/* Sets the canceller of this thread's later calls, and gives the one before. NULL is none. It is
 * not copied. */
GT_EXPORT const gt_canceller* gt_set_canceller(const gt_canceller* canceller);

/* Zero everything, set struct_size, then set what you need. A NULL gt_options* means defaults. */
typedef struct gt_options {
  size_t struct_size;
  const char* device; /* "auto" (also NULL), or a back end's name with an optional ":index". */
  int32_t threads;    /* 0 means the cores that this process may use. */
  const char* config; /* JSON or Protobuf text; NULL for none. */
  const char* const* plugin_dirs;
  size_t plugin_dir_count;
  /* A second configuration, which adds to the lists of `config` and replaces its other keys. */
  const char* config_overrides;
  /* Called while gears are compiled ahead, from `done` = 0 up to `total`. */
  void (*progress)(void* user, size_t done, size_t total);
  void* progress_user;
  /* For reports on files: the job to plan for, and the rank in it. 0 ranks means the fewest that
   * the configuration's degrees need. */
  int32_t planned_rank_count;
  int32_t planned_rank;
} gt_options;

/* Frees the data and shape of a result of gt_model_run. */
GT_EXPORT void gt_tensor_free(gt_tensor* result);

typedef struct gt_model gt_model;

/* Loads a .pt2 file, a packed file or IR text, and compiles it for the sizes it was exported with.
 * The file is not used after this returns. */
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

/* Says whether a call, or a trainer's step, could take inputs of these types and sizes, and makes
 * their plan. */
GT_EXPORT gt_status* gt_model_check_inputs(gt_model* model, const gt_tensor* inputs,
                                           size_t input_count);

/* Puts the model's own state back to what the file holds, once a call in flight has ended. */
GT_EXPORT gt_status* gt_model_reset(gt_model* model);

/* A user of a model with state of its own. It shares the model's weights, plans and arenas. */
typedef struct gt_session gt_session;

/* The state starts as the file holds it, whatever calls the model has had. */
GT_EXPORT gt_status* gt_session_create(gt_model* model, gt_session** session);
/* A session whose state starts as this one's is now. They share what neither changes. */
GT_EXPORT gt_status* gt_session_copy(gt_session* session, gt_session** copy);
/* No call on the session may be in flight. */
GT_EXPORT void gt_session_free(gt_session* session);
/* As gt_model_run. Calls on one session take turns, and those on different ones overlap. */
GT_EXPORT gt_status* gt_session_run(gt_session* session, const gt_tensor* inputs,
                                    size_t input_count, gt_tensor* outputs, size_t output_count);
/* As gt_model_reset. */
GT_EXPORT gt_status* gt_session_reset(gt_session* session);

/* One of several calls, with the parameters of gt_session_run. */
typedef struct gt_call {
  gt_session* session; /* Of the model, or NULL for its own state. */
  const gt_tensor* inputs;
  size_t input_count;
  gt_tensor* outputs;
  size_t output_count;
  gt_status* status; /* Receives this call's outcome, which the caller frees. */
} gt_call;

/* Runs the calls together, reading each weight once for all. Each succeeds or fails by itself, and
 * those with the same state run in their order. It fails, and runs none, only for a null pointer.
 */
GT_EXPORT gt_status* gt_model_run_many(gt_model* model, gt_call* calls, size_t count);

/* The programs of one archive, which share their weights and their state; see docs/python.md. */
typedef struct gt_package gt_package;

/* As gt_model_load, with the same options for every program. */
GT_EXPORT gt_status* gt_package_load(const char* path, const gt_options* options,
                                     gt_package** package);
/* Models and sessions outlive their package. */
GT_EXPORT void gt_package_free(gt_package* package);
GT_EXPORT size_t gt_package_program_count(const gt_package* package);
/* Valid until the package is freed. NULL if there is no such program. */
GT_EXPORT const char* gt_package_program_name(const gt_package* package, size_t index);
/* The caller frees the model. Its own state, and that of each session that is made from it, is one
 * for all the programs, so a reset or a copy covers them all. */
GT_EXPORT gt_status* gt_package_model(gt_package* package, const char* program, gt_model** model);
/* A session that runs another of the package's programs on the state of `session`. The caller frees
 * each, and the state goes with the last. */
GT_EXPORT gt_status* gt_session_for_program(gt_session* session, const char* program,
                                            gt_session** sibling);

/* Reports, each a JSON object. */

/* Names, types and shapes of inputs and outputs, symbols' ranges, and how arguments nest. */
GT_EXPORT gt_status* gt_model_signature(const gt_model* model, char** json);
/* The bytes that the model holds, and the arena of the plan that was used last. */
GT_EXPORT gt_status* gt_model_memory(const gt_model* model, char** json);
/* The same for all the programs together, with the largest of those arenas. */
GT_EXPORT gt_status* gt_package_memory(const gt_package* package, char** json);
GT_EXPORT gt_status* gt_model_stats(const gt_model* model, char** json);
/* Measures the most that the model's device and threads can do, which takes up to a second. */
GT_EXPORT gt_status* gt_model_ceilings(const gt_model* model, char** json);
/* Runs the model `repeats` times and reports each step's kernel, back end, work and median time. */
GT_EXPORT gt_status* gt_model_profile(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                      int32_t repeats, char** json);
/* Runs it likewise, and gives a Chrome trace with a row for each thread. */
GT_EXPORT gt_status* gt_model_trace(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                    int32_t repeats, char** json);

enum { GT_PARTITIONS_ENCLOSING = 1 };
/* The file's nodes that came from each call of these module classes or functions. */
GT_EXPORT gt_status* gt_model_partitions(const gt_model* model, const char* const* sources,
                                         size_t source_count, uint32_t flags, char** json);
/* The same for a file, which need not be able to run. */
GT_EXPORT gt_status* gt_partitions(const char* path, const gt_options* options,
                                   const char* const* sources, size_t source_count, uint32_t flags,
                                   char** json);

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
/* The error that quantize and compute_dtype give each result of a first call, and the layers that
 * cause most of it. The inputs are not changed. */
GT_EXPORT gt_status* gt_accuracy(const char* path, const gt_options* options,
                                 const gt_tensor* inputs, size_t input_count, char** json);
/* Which axes get gears under the configuration, and whether each can be padded and split. */
GT_EXPORT gt_status* gt_inspect_gears(const char* path, const gt_options* options, char** json);
/* Compares the device with the reference back end. A failed case is a successful report. `ops` is a
 * comma-separated list, or NULL for all. A last item such as "2/8" takes that share of the cases.
 */
GT_EXPORT gt_status* gt_selftest(const gt_options* options, const char* ops, char** json);
GT_EXPORT gt_status* gt_plugins(const gt_options* options, char** json);
GT_EXPORT gt_status* gt_devices(const gt_options* options, char** json);
/* The files that a load with these options may read besides the model, such as weights. */
GT_EXPORT gt_status* gt_input_files(const gt_options* options, char** json);

/* Writes the model as the configuration leaves it to `output`, whole or not at all. That file loads
 * on any device; see docs/packing.md. The report tells what became of each key. */
GT_EXPORT gt_status* gt_pack(const char* path, const gt_options* options, const char* output,
                             char** json);

/* The name of the device that these options choose, as in "cuda:1". Unlike a load, "auto" here also
 * takes a back end that has not been tested on hardware. */
GT_EXPORT gt_status* gt_device_current(const gt_options* options, char** name);
/* How many devices its back end has. Both fail for a device that is named and absent. */
GT_EXPORT gt_status* gt_device_count(const gt_options* options, int32_t* count);
/* Gives back the device memory that is kept from freed results. Without any, it does nothing. */
GT_EXPORT void gt_device_empty_cache(void);

/* Imports a file, runs passes on it at the sizes it was exported with, and gives the IR as text,
 * leaving out the contents of large constants. `passes` is a comma-separated list of names, which
 * may be empty; NULL runs the device's whole pipeline. */
GT_EXPORT gt_status* gt_optimize(const char* path, const gt_options* options, const char* passes,
                                 char** text);

enum { GT_OPTIMIZE_EACH_PASS = 1, GT_OPTIMIZE_DOT = 2, GT_OPTIMIZE_ALL_CONSTANTS = 4 };
/* The same as a report: the IR before and after, and each pass's time. */
GT_EXPORT gt_status* gt_optimize_report(const char* path, const gt_options* options,
                                        const char* passes, uint32_t flags, char** json);

/* Several ranks; see docs/distributed.md. */

/* The settings of the whole process, as JSON: "enable_mpi", which cannot change once MPI has
 * started, and "mpi_timeout_seconds". */
GT_EXPORT gt_status* gt_mpi_set(const char* key, const char* json);
GT_EXPORT gt_status* gt_mpi_get(const char* key, char** json);
/* From the communicator once MPI has started, and until then from the launcher's variables. */
GT_EXPORT void gt_ranks_placement(gt_placement* placement);
/* Replaces each number with its sum over all ranks, which must all call this. Before MPI has
 * started, it changes nothing. */
GT_EXPORT gt_status* gt_ranks_sum(double* numbers, size_t count);
/* Logs as the library does. Below GT_LOG_ERROR only rank 0 prints. */
GT_EXPORT void gt_log_rank0(gt_log_level level, const char* file, int32_t line,
                            const char* message);

/* Training; see docs/training.md. Calls on one trainer take turns. With several ranks, all make the
 * same calls in the same order, and a call that fails on one fails on all. */

typedef struct gt_trainer gt_trainer;

/* Loads a model whose first result is a scalar loss, and compiles its training step. */
GT_EXPORT gt_status* gt_trainer_create(const char* path, const gt_options* options,
                                       gt_trainer** trainer);
/* No call on the trainer may be in flight. */
GT_EXPORT void gt_trainer_free(gt_trainer* trainer);
/* The step, for the reports on models. It belongs to the trainer, and cannot be run or reset. */
GT_EXPORT gt_model* gt_trainer_model(gt_trainer* trainer);
/* The weights' names and types, the names of those that have a gradient, and the updates so far. */
GT_EXPORT gt_status* gt_trainer_describe(const gt_trainer* trainer, char** json);

enum {
  GT_STEP_ACCUMULATED = 0, /* The update waits for further batches. */
  GT_STEP_UPDATED = 1,
  GT_STEP_SKIPPED = 2, /* A loss or gradient was not finite. */
};

/* Set struct_size. */
typedef struct gt_training_step {
  size_t struct_size;
  double loss;
  double gradient_norm; /* Before clipping. */
  double learning_rate; /* With its schedule, of the weights that are in no group. */
  int64_t updates;      /* So far, this one included. */
  int32_t outcome;
} gt_training_step;

/* Trains on one batch. After a failure nothing has changed. `step` may be NULL. */
GT_EXPORT gt_status* gt_trainer_step(gt_trainer* trainer, const gt_tensor* inputs,
                                     size_t input_count, gt_training_step* step);
/* For a trainer without an optimizer. As gt_model_run, with the loss and then each gradient, which
 * are always in host memory. */
GT_EXPORT gt_status* gt_trainer_gradients(gt_trainer* trainer, const gt_tensor* inputs,
                                          size_t input_count, gt_tensor* outputs,
                                          size_t output_count);

enum { GT_NO_GROUP = -1 };
/* Takes the place of the `lr` of the optimizer, or of one of its groups. NaN brings that back. */
GT_EXPORT gt_status* gt_trainer_set_learning_rate(gt_trainer* trainer, int32_t group, double rate);

/* Gives a copy, which the caller frees with gt_tensor_free. */
GT_EXPORT gt_status* gt_trainer_get_weight(const gt_trainer* trainer, const char* name,
                                           gt_tensor* weight);
GT_EXPORT gt_status* gt_trainer_set_weight(gt_trainer* trainer, const char* name,
                                           const gt_tensor* weight);

/* Loads a model for inference that reads the trainer's weights as they are at each call. `prefix`
 * is what their names have ahead of its own, and `config` is its own configuration; both may be
 * NULL. The caller frees it, before or after the trainer. */
GT_EXPORT gt_status* gt_trainer_evaluator(const gt_trainer* trainer, const char* path,
                                          const char* prefix, const char* config, gt_model** model);

/* Makes sure that checkpoints can be saved into a folder, and holds it against other runs until the
 * trainer is freed. Call it before the first step. `has_checkpoint` becomes 0 or 1, unless NULL. */
GT_EXPORT gt_status* gt_trainer_claim(gt_trainer* trainer, const char* folder,
                                      int32_t* has_checkpoint);
/* Writes a checkpoint into a folder, whole or not at all. `position` is NULL, or JSON that says
 * where the caller is in its data. */
GT_EXPORT gt_status* gt_trainer_save(const gt_trainer* trainer, const char* folder,
                                     const char* position);
enum {
  /* Leaves out the weights that no step changes. It then loads only where those are the same. */
  GT_SAVE_TRAINED_ONLY = 1,
  /* Returns without waiting for the disk. A failure there fails a later step, save or load. */
  GT_SAVE_IN_BACKGROUND = 2,
};
GT_EXPORT gt_status* gt_trainer_save_with(const gt_trainer* trainer, const char* folder,
                                          const char* position, uint32_t flags);
/* Waits for a save in the background, if there is one. Ranks must, before they free the trainer. */
GT_EXPORT gt_status* gt_trainer_finish_save(const gt_trainer* trainer);
/* Resumes from a checkpoint, and gives its position. After a failure nothing has changed. */
GT_EXPORT gt_status* gt_trainer_load(gt_trainer* trainer, const char* folder, char** position);

/* Memory profiles; see docs/memory.md. */

typedef struct gt_memory_profile gt_memory_profile;

/* Plans without running, and without the device being there. `shapes` is NULL or a JSON object of
 * input shapes, as in {"x": [2, 64]}. Without it, each gear gets a plan. */
GT_EXPORT gt_status* gt_memory_plan(const char* path, const gt_options* options, const char* shapes,
                                    gt_memory_profile** profile);
/* Reads a file in MindSpore's format. */
GT_EXPORT gt_status* gt_memory_read(const char* path, gt_memory_profile** profile);
GT_EXPORT void gt_memory_free(gt_memory_profile* profile);

typedef int32_t gt_memory_format;
enum { GT_MEMORY_JSON = 1, GT_MEMORY_HTML = 2, GT_MEMORY_MINDSPORE = 3 };
/* Gives `*size` bytes and then a NUL, which the caller frees with gt_text_free. */
GT_EXPORT gt_status* gt_memory_write(const gt_memory_profile* profile, gt_memory_format format,
                                     char** bytes, size_t* size);

/* Estimates each layout of a training job on the options' planned number of ranks, and gives them
 * as JSON, fastest first. `cluster` is a JSON object; see docs/distributed.md for both. */
GT_EXPORT gt_status* gt_layouts_search(const char* path, const gt_options* options,
                                       const char* shapes, const char* cluster, char** json);

/* Gears without a model; see docs/gears.md. */

/* Writes up to `*gear_count` ascending gears with the least padding for a histogram, and their
 * number. */
GT_EXPORT gt_status* gt_gears_suggest(const int64_t* sizes, const double* counts, size_t size_count,
                                      int64_t* gears, size_t* gear_count);

typedef struct gt_gears gt_gears;   /* Immutable rules. */
typedef struct gt_groups gt_groups; /* The record of one transform. */

/* `config` is a configuration that has shape_handling. */
GT_EXPORT gt_status* gt_gears_create(const char* config, gt_gears** gears);
GT_EXPORT void gt_gears_free(gt_gears* gears);

/* The groups that inputs of these shapes would make. Their data is not read. */
GT_EXPORT gt_status* gt_gears_layout(const gt_gears* gears, const gt_tensor* inputs,
                                     size_t input_count, char** json);

/* Either hook may be NULL. One that returns other than 0 fails the step. */
typedef struct gt_gear_hooks {
  size_t struct_size;
  void* user;
  /* Sees each group once it is padded, and may write to its padding. */
  int32_t (*before)(void* user, size_t group, const gt_tensor* inputs, size_t count);
  /* Sees each group's results before they are trimmed, and may replace them with tensors that last
   * until gt_groups_recover returns. */
  int32_t (*after)(void* user, size_t group, gt_tensor* results, size_t count);
} gt_gear_hooks;

/* Pads and splits. The inputs' memory must last as long as the groups. `hooks` may be NULL. */
GT_EXPORT gt_status* gt_gears_transform(const gt_gears* gears, const gt_tensor* inputs,
                                        size_t input_count, const gt_gear_hooks* hooks,
                                        gt_groups** groups);
GT_EXPORT void gt_groups_free(gt_groups* groups);
GT_EXPORT size_t gt_groups_count(const gt_groups* groups);
/* One tensor for each input, which may have strides. NULL if there is no such group. */
GT_EXPORT const gt_tensor* gt_groups_inputs(const gt_groups* groups, size_t group);

enum { GT_AXIS_NONE = -1, GT_AXIS_AUTO = -2 };
typedef struct gt_result_axes {
  int32_t batch_axis;
  uint32_t sequence_axes; /* Bit i is set if axis i is to be trimmed to the true length. */
} gt_result_axes;

/* Trims and joins `result_count` results of each group in turn, into as many `outputs`, which the
 * caller frees with gt_tensor_free. `axes` is NULL or has an entry for each. Changes to padded
 * inputs are copied back. */
GT_EXPORT gt_status* gt_groups_recover(const gt_groups* groups, const gt_tensor* results,
                                       size_t result_count, const gt_result_axes* axes,
                                       gt_tensor* outputs);

#ifdef __cplusplus
}
#endif

#endif /* GEARTRAIN_GEARTRAIN_H_ */
