/* The binary interface between the core and its plugins. C++ plugins use geartrain/sdk instead.
 *
 * A plugin links against nothing of the core's: it exports gt_plugin_entry and receives every
 * service in a table. A struct that starts with struct_size only ever grows at its end, and its
 * reader treats missing fields as zero. The other structs never change.
 *
 * Strings are UTF-8 and end in NUL. The core copies what it is given, unless a comment says
 * otherwise. What it returns is borrowed from the object that was asked. docs/ir.md defines the
 * ops.
 */
#ifndef GEARTRAIN_PLUGIN_ABI_H_
#define GEARTRAIN_PLUGIN_ABI_H_

#include "geartrain/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define GT_ABI_VERSION 1

typedef struct gt_graph gt_graph;
typedef struct gt_node gt_node;
typedef struct gt_value gt_value;
typedef struct gt_buffer gt_buffer;   /* The immutable bytes of a constant; reference-counted. */
typedef struct gt_source gt_source;   /* Where a node came from; lives as long as its graph. */
typedef struct gt_context gt_context; /* Valid only during the callback that receives it. */

/* A size. Values above GT_DIM_SYMBOLIC are plain integers; the others stand for expressions over
 * symbols. Expressions are canonical and interned for the life of the process, so equal numbers
 * mean equal sizes, while different numbers may still turn out equal. */
typedef int64_t gt_dim;
#define GT_DIM_SYMBOLIC (-(INT64_C(1) << 62))
/* The result of overflow, division by zero or an invalid operand. No node accepts it. */
#define GT_DIM_INVALID INT64_MIN

typedef int32_t gt_dim_op;
enum {
  GT_DIM_ADD = 1,
  GT_DIM_SUB = 2,
  GT_DIM_MUL = 3,
  GT_DIM_FLOOR_DIV = 4,
  GT_DIM_MOD = 5, /* Takes the divisor's sign, as in Python. */
  GT_DIM_MIN = 6,
  GT_DIM_MAX = 7,
  GT_DIM_EQUAL = 8, /* 1 or 0. */
  GT_DIM_LESS = 9,  /* 1 or 0. */
};

typedef struct gt_type {
  gt_dtype dtype;
  int32_t rank;
  const gt_dim* shape;
} gt_type;

typedef int32_t gt_attr_kind;
enum {
  GT_ATTR_INTS = 1,   /* data: `count` gt_dim. An integer, flag or dtype is a list of one. */
  GT_ATTR_FLOAT = 2,  /* data: one double. */
  GT_ATTR_STRING = 3, /* data: `count` bytes, then NUL. */
  GT_ATTR_BUFFER = 4, /* data: a gt_buffer, to which the node takes a reference. */
  GT_ATTR_GRAPH = 5,  /* data: a gt_graph, likewise. It must not change afterwards. */
};

typedef struct gt_attr {
  const char* name;
  gt_attr_kind kind;
  size_t count;
  const void* data;
} gt_attr;

enum {
  /* Each result element depends only on the same element of the broadcast operands. */
  GT_TRAIT_ELEMENTWISE = 1 << 0,
  GT_TRAIT_COMMUTATIVE = 1 << 1,
  /* Picks elements of its one operand: reshape, transpose, broadcast, slice, reverse. */
  GT_TRAIT_VIEW = 1 << 2,
  /* Has a decomposition into other ops. */
  GT_TRAIT_COMPOSITE = 1 << 3,
  /* Is never removed, merged or folded: input, state, output, update, require, collectives. */
  GT_TRAIT_PINNED = 1 << 4,
  /* Is handled by the core and never offered to a back end: the pinned ops, constant, reshape. */
  GT_TRAIT_NO_KERNEL = 1 << 5,
  /* Is run by a group of ranks together, which limits how it may move; see docs/ir.md. */
  GT_TRAIT_COLLECTIVE = 1 << 6,
  /* Some values of its operands fail the call, as an index out of range does. */
  GT_TRAIT_MAY_FAIL = 1 << 7,
  /* Every result element is a copy of an operand's element. */
  GT_TRAIT_MOVES_DATA = 1 << 8,
  /* Its result is its first operand: detach, wait, fan_out. */
  GT_TRAIT_IDENTITY = 1 << 9,
  /* Has graphs among its attributes: fusion, loop, scan_loop, case. */
  GT_TRAIT_BODIES = 1 << 10,
  /* Its first operand decides which body runs, and how often. The others are each body's inputs. */
  GT_TRAIT_CONTROL_FLOW = 1 << 11,
  /* Has its contents in the attribute `data`: constant, state. */
  GT_TRAIT_STORED = 1 << 12,
  /* Hands a value out of the graph: output, update. */
  GT_TRAIT_SINK = 1 << 13,
  /* A result element depends on a sum of many elements. */
  GT_TRAIT_SUMS = 1 << 14,
  /* Multiplies matrices: matmul, and the next two. */
  GT_TRAIT_PRODUCT = 1 << 15,
  GT_TRAIT_CONVOLUTION = 1 << 16,
  GT_TRAIT_ATTENTION = 1 << 17,
  /* Normalizes the last axis, along which its other operands are vectors. */
  GT_TRAIT_NORM = 1 << 18,
  /* Slides a window over its first operand, as window_reduce does. */
  GT_TRAIT_WINDOW = 1 << 19,
  /* Its last operands are indices into its first, as with gather. */
  GT_TRAIT_INDEXED = 1 << 20,
  /* Computing it in a wider dtype and rounding may give another result, as with nextafter. */
  GT_TRAIT_DTYPE_BOUND = 1 << 21,
  /* A plugin defines it. */
  GT_TRAIT_FROM_PLUGIN = 1 << 22,
};

/* What a node does with one of its operands. */
enum {
  /* The results are linear in this operand while the others stay fixed, as in a product. */
  GT_OPERAND_LINEAR = 1 << 0,
  /* They are linear in all operands that have this trait together, as in a sum. */
  GT_OPERAND_ADDITIVE = 1 << 1,
  /* Some of its values fail the call. */
  GT_OPERAND_CHECKED = 1 << 2,
  /* A rounding error in it can change a result by far more, as in a comparison or a divisor. */
  GT_OPERAND_SENSITIVE = 1 << 3,
};

/* The stages of passes, in their order; docs/plugins.md describes them. */
typedef int32_t gt_stage;
enum {
  GT_STAGE_INSPECT = 50,
  GT_STAGE_PREPARE = 100,
  GT_STAGE_SPLIT = 150,
  GT_STAGE_DIFFERENTIATE = 200,
  GT_STAGE_SHARD = 225,
  GT_STAGE_UPDATE = 250,
  GT_STAGE_GEARS = 400,
  GT_STAGE_SPECIALIZE = 500,
  GT_STAGE_DECOMPOSE = 600,
  GT_STAGE_SIMPLIFY = 700,
  GT_STAGE_LAYOUT = 800,
  GT_STAGE_FUSE = 900,
  GT_STAGE_SCHEDULE = 1000,
};

/* What a node of the model's file is. */
typedef int32_t gt_outline_kind;
enum {
  GT_OUTLINE_INPUT = 1,
  GT_OUTLINE_WEIGHT = 2,
  GT_OUTLINE_OPERATOR = 3,
  GT_OUTLINE_OUTPUT = 4,
};

/* A back end's own arrangement of a constant. The core takes `state` over, on failure too. */
typedef struct gt_packing {
  size_t struct_size;
  /* Equal keys on one buffer mean equal packed bytes, which all plans then share. */
  const char* key;
  size_t packed_bytes;
  void* state;
  /* `packed` is host memory, aligned to 64 bytes and not cleared. */
  void (*pack)(void* state, const void* original, void* packed);
  /* Optional. Rebuilds every byte of the original, which lets the core free it. */
  void (*unpack)(void* state, const void* packed, void* original);
  void (*destroy)(void* state);
} gt_packing;

/* How the members of a group share out a weight. The group is `ranks` ranks that lie `stride`
 * apart. Of n places, each member in turn takes n / ranks rounded up, while there are any. */
typedef struct gt_cut {
  size_t struct_size;
  int32_t ranks;
  int32_t stride;
  /* With GT_CUT_FLAT, the places are all elements, and zeros make the pieces equally long. */
  int32_t axis;
  /* Lengths that add up to the axis. Each is shared out by itself. */
  const int64_t* segments;
  size_t segment_count;
} gt_cut;
enum { GT_CUT_FLAT = -1 };

typedef struct gt_host {
  size_t struct_size;
  uint32_t abi_version;

  gt_status* (*status_create)(gt_code code, const char* message);
  gt_code (*status_code)(const gt_status* status);
  const char* (*status_message)(const gt_status* status);
  void (*status_free)(gt_status* status);
  void (*log)(gt_log_level level, const char* file, int32_t line, const char* message);

  /* A symbol is identified by its name and inclusive range. INT64_MAX means no upper bound. */
  gt_dim (*dim_symbol)(const char* name, int64_t min, int64_t max);
  gt_dim (*dim_apply)(gt_dim_op op, gt_dim left, gt_dim right);
  /* Inclusive bounds, saturating at the limits of int64_t. */
  void (*dim_bounds)(gt_dim dim, int64_t* min, int64_t* max);
  /* Valid until this thread calls it again. */
  const char* (*dim_text)(gt_dim dim);
  /* The distinct symbols in a size. Valid until this thread calls it again. */
  const gt_dim* (*dim_symbols)(gt_dim dim, size_t* count);
  gt_dim (*dim_substitute)(gt_dim dim, gt_dim symbol, gt_dim replacement);

  /* Each creator gives the caller one reference. `*data` is aligned to 64 bytes and not cleared;
   * fill it before the buffer is attached to a node. */
  gt_status* (*buffer_create)(size_t bytes, gt_buffer** buffer, void** data);
  /* Wraps bytes that may change once loading has ended, such as a mapped file. By then the core has
   * copied what it still needs and called `release`. `data` is aligned for its element type. */
  gt_buffer* (*buffer_borrow)(const void* data, size_t bytes, void (*release)(void* owner),
                              void* owner);
  /* The same for part of a read-only file mapping, whose pages the core may drop at any time. */
  gt_buffer* (*buffer_map)(const void* data, size_t bytes, void (*release)(void* owner),
                           void* owner);
  void (*buffer_retain)(gt_buffer* buffer);
  void (*buffer_release)(gt_buffer* buffer);
  size_t (*buffer_size)(const gt_buffer* buffer);
  /* Valid until the plugin's current callback returns. NULL if memory ran out. */
  const void* (*buffer_data)(gt_buffer* buffer);

  gt_source* (*source_create)(gt_graph* graph, const char* const* keys, const char* const* values,
                              size_t count);
  /* "" where the key or the source is absent. */
  const char* (*source_get)(const gt_source* source, const char* key);

  /* An empty graph to serve as a body, sharing `parent`'s sources. The caller holds a reference. */
  gt_graph* (*graph_create)(gt_graph* parent);
  void (*graph_release)(gt_graph* graph);
  void (*graph_set_metadata)(gt_graph* graph, const char* key, const char* value);
  /* "" where the key is absent. */
  const char* (*graph_metadata)(const gt_graph* graph, const char* key);
  /* Nodes form a list in which definitions come before uses. NULL marks its end. */
  gt_node* (*graph_first_node)(const gt_graph* graph);
  gt_node* (*node_next)(const gt_node* node);

  /* Checks the node against its op's definition, fills in default attributes, infers the result
   * types and inserts it ahead of `before`, or at the end if that is NULL. `source` may be NULL. */
  gt_status* (*node_create)(gt_graph* graph, gt_node* before, const char* op,
                            gt_value* const* operands, size_t operand_count, const gt_attr* attrs,
                            size_t attr_count, const gt_source* source, gt_node** node);
  /* Fails if a result is still used. */
  gt_status* (*node_erase)(gt_node* node);
  /* Moves a node ahead of `before`, or to the end if that is NULL. Definitions must come before
   * uses again by the time the pass ends. */
  gt_status* (*node_move)(gt_node* node, gt_node* before);
  /* The new operand must have the old one's type, as far as can be told. */
  gt_status* (*node_set_operand)(gt_node* node, size_t index, gt_value* operand);
  const char* (*node_op)(const gt_node* node);
  /* A set of GT_TRAIT_ flags. Some depend on the node's dtypes, attributes or bodies. */
  uint32_t (*node_traits)(const gt_node* node);
  const gt_source* (*node_source)(const gt_node* node);
  gt_value* const* (*node_operands)(const gt_node* node, size_t* count);
  gt_value* const* (*node_results)(const gt_node* node, size_t* count);
  /* Every attribute of the op, in the order of its definition. */
  const gt_attr* (*node_attrs)(const gt_node* node, size_t* count);
  /* As in "mk,kn->mn"; see docs/ir.md. Valid until this thread calls it again. */
  const char* (*node_index_map)(const gt_node* node);

  gt_type (*value_type)(const gt_value* value);
  gt_node* (*value_node)(const gt_value* value);
  /* A node that uses the value twice counts twice. The order is deterministic. */
  size_t (*value_use_count)(const gt_value* value);
  gt_node* (*value_user)(const gt_value* value, size_t index);
  /* The types must agree, as far as can be told. */
  gt_status* (*value_replace_uses)(gt_value* value, gt_value* replacement);

  /* The target back end's name. */
  const char* (*context_backend)(const gt_context* context);
  /* The target device's name, as in "cpu" or "cuda:1". */
  const char* (*context_device)(const gt_context* context);
  /* This process's place among those that share the work, and their number. */
  int32_t (*context_rank)(const gt_context* context);
  int32_t (*context_rank_count)(const gt_context* context);
  /* The name in the manifest of the plugin that is being called. */
  const char* (*context_plugin)(const gt_context* context);
  /* The JSON text of a top-level configuration key, defaults included; NULL if there is none. */
  const char* (*context_config_json)(const gt_context* context, const char* key);
  /* A key that holds flags, numbers or strings, as one attribute for each element. NULL if there is
   * no such key. Nested keys have dots, as in "optimizer.groups.0.lr", and a list of messages gives
   * its length. Valid until this thread calls either function again. */
  const gt_attr* (*context_config)(const gt_context* context, const char* key, size_t* count);
  /* The same for an option that the plugin's manifest declares. */
  const gt_attr* (*context_option)(const gt_context* context, const char* name, size_t* count);

  /* For front ends: records something that cannot be computed. The import goes on, so that the user
   * sees every problem at once, and the core then refuses the model. */
  void (*context_refuse)(gt_context* context, const char* what, const char* reason,
                         const gt_source* source);
  /* For front ends: records the file's own next node, for source partitions. `source` has its name,
   * and `operands` are the names of earlier nodes. */
  void (*context_outline)(gt_context* context, gt_outline_kind kind, const gt_source* source,
                          const char* const* operands, size_t operand_count);

  /* For passes. The stage that the pass is running in. */
  gt_stage (*context_stage)(const gt_context* context);
  /* What this or an earlier pass left under the key; "" if nothing. Notes are the metadata of the
   * model's graph, so those of the stages at load reach every plan. */
  const char* (*context_note)(const gt_context* context, const char* key);
  void (*context_set_note)(gt_context* context, const char* key, const char* value);
  /* Substitutes the sizes of the plan being compiled; a no-op while loading. */
  gt_dim (*context_bind)(const gt_context* context, gt_dim dim);
  /* Whether the target back end takes the node. False if a size is symbolic. */
  int32_t (*context_supports)(gt_context* context, const gt_node* node);
  /* Computes a node of fixed shape whose operands are constants, on the fallback back end. The
   * caller receives a reference to one buffer per result. */
  gt_status* (*context_evaluate)(gt_context* context, const gt_node* node, gt_buffer** results);

  /* For back ends, in `prepare`. Packs a constant operand of the node, or finds it packed.
   * `*packed` outlives the step, and `run` receives NULL for that operand. Where memory is only
   * being planned, `*packed` is NULL and the step is never run. An accelerator gets an address on
   * its device. */
  gt_status* (*context_pack)(gt_context* context, size_t operand, const gt_packing* packing,
                             const void** packed);

  /* For back ends. A thread that helps with a step brackets its work with these, to get a row in
   * traces. While nothing is traced, trace_begin gives 0 and trace_end need not be called. On the
   * thread that the core called, it gives a negative number once the call has been cancelled. */
  int64_t (*trace_begin)(void);
  void (*trace_end)(int64_t begin);

  /* For passes. Calls the `gradient` of the plugin that defines the node's op. */
  gt_status* (*node_gradient)(gt_node* node, const gt_source* source, gt_value* const* of_results,
                              gt_value** of_operands);

  /* As `log`, but below GT_LOG_ERROR only rank 0 prints. */
  void (*log_rank0)(gt_log_level level, const char* file, int32_t line, const char* message);
  /* As gt_ranks_placement. */
  void (*placement)(gt_placement* placement);
  /* For front ends: a buffer whose bytes the file lacks. Its model can be planned, and not run. */
  gt_buffer* (*buffer_absent)(size_t bytes);
  /* For passes at load. Inserts a twin of a constant or state that holds this rank's piece, which
   * is read only when it is needed. The caller moves the uses over, and erases the node. */
  gt_status* (*context_cut)(gt_context* context, gt_node* node, const gt_cut* cut, gt_node** piece);
  /* Copies part of a buffer. Unlike buffer_data, it does not bring the whole into memory. */
  gt_status* (*buffer_read)(gt_buffer* buffer, size_t offset, size_t bytes, void* to);

  /* A set of GT_OPERAND_ flags. */
  uint32_t (*node_operand_traits)(const gt_node* node, size_t operand);
  /* Whether the operand has a neutral padding: a number that changes no result where the op
   * combines elements, and never fails the call. In an integer type, infinities stand for its
   * extremes and NaN for its highest. */
  int32_t (*node_neutral_padding)(const gt_node* node, size_t operand, double* padding);
  /* A copy of a body that may be changed. The caller holds a reference. */
  gt_graph* (*graph_clone)(const gt_graph* body);
  /* For passes. Calls the `decompose` of the plugin that defines the node's op. */
  gt_status* (*node_decompose)(gt_node* node, gt_value** results);
  /* For passes at load. Compiles a copy of a graph for the target device, and makes `calls` calls,
   * each from the first values of its states. `types` has the fixed type of each input. `inputs`
   * has a buffer for each input of each call, and the caller receives a reference to one in
   * `outputs` for each output of each call. */
  gt_status* (*context_run)(gt_context* context, const gt_graph* graph, const gt_type* types,
                            size_t calls, gt_buffer* const* inputs, gt_buffer** outputs);
  /* Takes an expression apart at its last operation. Gives 0 for an integer or a symbol. */
  int32_t (*dim_split)(gt_dim dim, gt_dim_op* op, gt_dim* left, gt_dim* right);
  /* Whether the node is in another node's body. */
  int32_t (*node_is_in_body)(const gt_node* node);
} gt_host;

/* Reads a file into an empty graph. */
typedef struct gt_frontend {
  size_t struct_size;
  const char* name;
  gt_status* (*read)(const char* path, gt_graph* graph, gt_context* context);
} gt_frontend;

/* May run on several graphs at once. */
typedef struct gt_pass {
  size_t struct_size;
  const char* name;
  gt_status* (*run)(gt_graph* graph, gt_context* context);
} gt_pass;

/* What one call hands to a step; see gt_step's `run`. */
typedef struct gt_step_call {
  void* state;
  const void* const* operands;
  void* const* results;
  void* workspace;
} gt_step_call;

/* A node, ready to run. It must keep nothing borrowed from the graph. The core zeroes the struct
 * and sets struct_size; the back end fills in the fields that fit. An accelerator's steps have
 * `enqueue`, and all others `run`. */
typedef struct gt_step {
  size_t struct_size;
  void* state;
  /* May be called from several threads at once, so whatever it changes lives in `workspace`, which
   * is aligned to 64 bytes. Operands and results are packed row-major, aligned for their element
   * type, and no result overlaps anything else, except as in_place_operands allows. */
  gt_status* (*run)(void* state, const void* const* operands, void* const* results,
                    void* workspace);
  void (*destroy)(void* state);
  size_t workspace_bytes;
  const char* kernel; /* For reports; lives as long as `state`. */
  double flops;
  /* Bit i is set if any one result may have the very address of operand i, which has its size. */
  uint64_t in_place_operands;
  /* As `run`, but it adds the work to a queue. The addresses are the device's, and aligned as in
   * gt_device_memory. A fault in the data, such as a stray index, is for `finish` to report. */
  gt_status* (*enqueue)(void* state, void* queue, const void* const* operands, void* const* results,
                        void* workspace);

  /* Optional, on the host. The packed weights that the step reads whole, and their size. Where
   * calls of a model reach steps that name the same weights, in one plan or in several, the core
   * may hand them all to one step's `run_together` in place of each `run`. No call's values may
   * change another's results or fail it. `scratch` has the sum of their `together_bytes`, and is
   * aligned as a workspace is. */
  const void* shared_weights;
  size_t shared_bytes;
  size_t together_bytes;
  gt_status* (*run_together)(const gt_step_call* calls, size_t count, void* scratch);

  /* Optional, on the host, for a step of one result that changes little of the one operand that it
   * may overwrite. That lets it write a state in place. Ahead of `run`, `save` copies what will be
   * overwritten into a record of `undo_bytes`, aligned as a workspace is; it fails where `run`
   * would. If the call fails later or in `run`, `restore` puts that back. */
  size_t undo_bytes;
  gt_status* (*save)(void* state, const void* const* operands, void* record);
  void (*restore)(void* state, const void* record, void* result);

  /* Optional, on the host, for reports on a step whose work depends on its data. Given the
   * workspace that `run` just left, it says how many of its `flops`, and of its operands' bytes,
   * that call did not need. */
  void (*skipped)(void* state, const void* workspace, double* flops, double* bytes);
} gt_step;

/* A buffer of n bytes takes n + padding, rounded up to a multiple of the alignment. */
typedef struct gt_device_memory {
  size_t struct_size;
  uint64_t capacity; /* 0 if it is not known. */
  uint64_t alignment;
  uint64_t padding;
} gt_device_memory;

/* The most that a device can do. 0 is not known. */
typedef struct gt_ceilings {
  size_t struct_size;
  double flops_per_second; /* In float32. */
  double bytes_per_second; /* Read from its memory. */
  /* Of products in these types, which count two operations for each term. */
  double bfloat16_flops_per_second;
  double int8_flops_per_second;
} gt_ceilings;

typedef int32_t gt_collective;
enum {
  GT_ALL_GATHER = 1,
  GT_ALL_SUM = 2,
  GT_ALL_MAX = 3,
  GT_REDUCE_SCATTER = 4,
};

typedef int32_t gt_copy;
enum { GT_COPY_TO_DEVICE = 1, GT_COPY_TO_HOST = 2, GT_COPY_ON_DEVICE = 3 };

/* The services of a back end whose devices have memory of their own, which the core never reads.
 *
 * A queue does its work in order, and is used by one thread at a time. No size is 0. GT_INTERNAL
 * means that the device itself has failed, which ends a job of several ranks. */
typedef struct gt_accelerator {
  size_t struct_size;
  int32_t dlpack_type; /* DLPack's number for this kind of device. */

  gt_status* (*allocate)(void* device, size_t bytes, void** memory);
  /* No queue uses the memory any more, but a stream of the caller's may. */
  void (*release)(void* device, void* memory);

  gt_status* (*queue_open)(void* device, void** queue);
  /* The queue is finished. */
  void (*queue_close)(void* queue);
  /* Host memory is read before this returns, and written by the time `finish` does. */
  gt_status* (*copy)(void* queue, gt_copy kind, void* to, const void* from, size_t bytes);
  gt_status* (*fill)(void* queue, void* to, uint8_t value, size_t bytes);
  /* Puts later work behind what a stream of the caller's holds now; see gt_tensor. */
  gt_status* (*follow)(void* queue, void* stream);
  /* Waits for all the work, and gives the first fault of a step, with its node. Whatever the
   * outcome, the queue is then empty. */
  gt_status* (*finish)(void* queue);

  /* Optional. Keeps what `enqueue` adds, without running it. That is no copy to or from the host,
   * and the queue has run the same work before. A recording is replayed only on its queue while
   * its steps live, and is freed before the queue is closed. */
  gt_status* (*record)(void* queue, gt_status* (*enqueue)(void* user), void* user,
                       void** recording);
  gt_status* (*replay)(void* queue, void* recording);
  void (*recording_free)(void* recording);

  /* Optional. A link joins the devices of a group of ranks until the process ends. One member makes
   * a token, and all open the link with it. */
  size_t token_bytes;
  gt_status* (*link_token)(void* device, void* token);
  gt_status* (*link_open)(void* device, const void* token, int32_t member, int32_t members,
                          void** link);
  /* As in gt_transport. All ranks start their collectives in one order. Each runs beside the
   * queue's later work, up to the `wait` for its result. `finish` gives up after the timeout. */
  gt_status* (*start)(void* queue, void* link, gt_collective kind, gt_dtype dtype,
                      const void* operand, void* result, size_t count, double timeout_seconds);
  gt_status* (*wait)(void* queue, const void* result);
} gt_accelerator;

typedef struct gt_backend {
  size_t struct_size;
  const char* name;
  int32_t (*device_count)(void);
  /* One line for `geartrain devices`. Valid until this thread calls it again. */
  const char* (*device_description)(int32_t index);
  /* `threads` is 0 where the user did not choose. The device outlives its steps. */
  gt_status* (*device_open)(int32_t index, int32_t threads, void** device);
  void (*device_close)(void* device);
  /* Both see fixed shapes only. A node whose results are all empty is never prepared. */
  int32_t (*supports)(void* device, const gt_node* node);
  gt_status* (*prepare)(void* device, const gt_node* node, gt_context* context, gt_step* step);
  /* Optional. Fills in a struct that the core has zeroed and sized. */
  void (*device_memory)(void* device, gt_device_memory* memory);
  /* Optional. As device_open, for a device that is not there, so that its memory can be planned.
   * Its steps are prepared and never run. */
  gt_status* (*device_imagine)(int32_t index, int32_t threads, void** device);
  /* Optional. Why there is no device, such as a missing library. Valid as the description is. */
  const char* (*absence)(void);
  /* NULL where steps run on host memory. */
  const gt_accelerator* accelerator;
  /* Optional. Fills in a struct that the core has zeroed and sized. It may take a second. */
  gt_status* (*device_measure)(void* device, gt_ceilings* ceilings);
  /* Optional, on the host. How many threads a step may use, and how many cores the process has. */
  void (*device_threads)(void* device, int32_t* threads, int32_t* cores);
  /* Optional, on the host. Calls `task` for each index below `count`, on those threads. A task runs
   * steps, each of which then keeps to one thread. */
  void (*device_parallel)(void* device, size_t count, void (*task)(void* user, size_t index),
                          void* user);
} gt_backend;

/* An op that a plugin defines. It is pure: its results depend on its operands and attributes. */
typedef struct gt_operator {
  size_t struct_size;
  const char* name; /* With a dot, as in "mylib.scale" for PyTorch's mylib::scale. */
  size_t min_operands;
  size_t max_operands;
  /* Integers, floats or strings. `data` is the default, or NULL if the attribute is required.
   * Integers are one number if `count` is 1, and otherwise a list. */
  const gt_attr* attrs;
  size_t attr_count;
  /* The shape rule. The node has no results yet, and its sizes may be symbolic. */
  gt_status* (*infer)(const gt_node* node, void (*add_result)(void* results, gt_type type),
                      void* results);
  /* Optional; as node_index_map. Valid until this thread calls it again. */
  const char* (*index_map)(const gt_node* node);
  /* Optional. A kernel on host memory, for nodes that the back end declines. */
  gt_status* (*prepare)(const gt_node* node, gt_context* context, gt_step* step);
  /* Optional. Appends nodes with this source that compute the gradient of each operand from that of
   * each result. Only floats have one. `of_operands` starts as all NULL, which means none. */
  gt_status* (*gradient)(gt_graph* graph, gt_node* node, const gt_source* source,
                         gt_value* const* of_results, gt_value** of_operands);
  /* Optional. Inserts nodes ahead of this one that compute the same, and gives a value for each of
   * its results. It makes the op a composite, which needs neither a kernel nor a gradient. */
  gt_status* (*decompose)(gt_graph* graph, gt_node* node, gt_value** results);
} gt_operator;

/* What one member of a channel sends to another, or expects from it. */
typedef struct gt_message {
  int32_t member;
  int32_t tag; /* From 0 to 32767. Those with the same members and tag arrive in order. */
  int32_t incoming;
  void* data;
  size_t bytes; /* The same at both ends. */
} gt_message;

/* Moves host memory among the processes of a job. The core calls it from one thread at a time, and
 * ends the job if `start` or `wait` fails. */
typedef struct gt_transport {
  size_t struct_size;
  const char* name;
  /* Joins the job, once. `*owned` is 0 if the program had done so, and will leave by itself.
   * GT_NOT_FOUND says that the job is not for this transport, and the next one is tried. */
  gt_status* (*join)(double timeout_seconds, int32_t* rank, int32_t* rank_count, int32_t* owned);
  /* All ranks call this together. Each gets a channel to its own group; see gt_cut. */
  gt_status* (*open)(int32_t ranks, int32_t stride, void** channel);
  /* A channel's members start the same collectives in the same order, which then make progress by
   * themselves. `count` is the elements of the smaller of the two buffers. Reductions are of
   * float32, float64 or int64, and give every member the same bits. */
  gt_status* (*start)(void* channel, gt_collective kind, gt_dtype dtype, const void* operand,
                      void* result, size_t count, void** request);
  /* Ends a request. The error names the ranks that have left, or that stall for this long. */
  gt_status* (*wait)(void* request, double timeout_seconds);
  /* Waits for all ranks to get here. */
  void (*leave)(void);
  /* Ends every process of the job. */
  void (*abort)(void);
  /* Starts all these messages at once, as one request. Pipelines, experts and a sharded Muon need
   * it. A channel that is given to it is not given to `start`. */
  gt_status* (*transfer)(void* channel, const gt_message* messages, size_t count, void** request);
} gt_transport;

/* What a library registers. All of it lives until the process ends. */
typedef struct gt_plugin {
  size_t struct_size;
  uint32_t abi_version;
  const gt_frontend* const* frontends;
  size_t frontend_count;
  const gt_pass* const* passes;
  size_t pass_count;
  const gt_backend* const* backends;
  size_t backend_count;
  const gt_operator* const* operators;
  size_t operator_count;
  const gt_transport* const* transports;
  size_t transport_count;
  /* Bit d is set for each dtype d that the library knows, and it is offered no other. 0 stands for
   * the dtypes 1 to 10. */
  uint64_t dtypes;
} gt_plugin;

/* The one symbol that a plugin exports, called once per process. It returns NULL if the host is too
 * old for it. */
#define GT_PLUGIN_ENTRY_NAME "gt_plugin_entry"
typedef const gt_plugin* (*gt_plugin_entry_fn)(const gt_host* host);

#ifdef __cplusplus
}
#endif

#endif /* GEARTRAIN_PLUGIN_ABI_H_ */
