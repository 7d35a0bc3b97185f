// Pins the layouts that plugins and programs are compiled against. Only appending may change them.
#include <cstddef>
#include <vector>

#include "geartrain/geartrain.h"
#include "geartrain/plugin_abi.h"
#include "gtest/gtest.h"

namespace {

using Offsets = std::vector<size_t>;

// The offsets of `count` fields of eight bytes each.
Offsets Words(size_t first, size_t count) {
  Offsets offsets;
  for (size_t i = 0; i < count; ++i) offsets.push_back(first + 8 * i);
  return offsets;
}

#define AT(field) offsetof(T, field)

TEST(Abi, Host) {
  using T = gt_host;
  const Offsets services = {AT(status_create),
                            AT(status_code),
                            AT(status_message),
                            AT(status_free),
                            AT(log),
                            AT(dim_symbol),
                            AT(dim_apply),
                            AT(dim_bounds),
                            AT(dim_text),
                            AT(dim_symbols),
                            AT(dim_substitute),
                            AT(buffer_create),
                            AT(buffer_borrow),
                            AT(buffer_map),
                            AT(buffer_retain),
                            AT(buffer_release),
                            AT(buffer_size),
                            AT(buffer_data),
                            AT(source_create),
                            AT(source_get),
                            AT(graph_create),
                            AT(graph_release),
                            AT(graph_set_metadata),
                            AT(graph_metadata),
                            AT(graph_first_node),
                            AT(node_next),
                            AT(node_create),
                            AT(node_erase),
                            AT(node_move),
                            AT(node_set_operand),
                            AT(node_op),
                            AT(node_traits),
                            AT(node_source),
                            AT(node_operands),
                            AT(node_results),
                            AT(node_attrs),
                            AT(node_index_map),
                            AT(value_type),
                            AT(value_node),
                            AT(value_use_count),
                            AT(value_user),
                            AT(value_replace_uses),
                            AT(context_backend),
                            AT(context_device),
                            AT(context_rank),
                            AT(context_rank_count),
                            AT(context_plugin),
                            AT(context_config_json),
                            AT(context_config),
                            AT(context_option),
                            AT(context_refuse),
                            AT(context_outline),
                            AT(context_stage),
                            AT(context_note),
                            AT(context_set_note),
                            AT(context_bind),
                            AT(context_supports),
                            AT(context_evaluate),
                            AT(context_pack),
                            AT(trace_begin),
                            AT(trace_end),
                            AT(node_gradient),
                            AT(log_rank0),
                            AT(placement),
                            AT(buffer_absent),
                            AT(context_cut),
                            AT(buffer_read),
                            AT(node_operand_traits),
                            AT(node_neutral_padding),
                            AT(graph_clone),
                            AT(node_decompose),
                            AT(context_run),
                            AT(dim_split),
                            AT(node_is_in_body)};
  EXPECT_EQ(AT(abi_version), 8);
  EXPECT_EQ(services, Words(16, 74));
  EXPECT_EQ(sizeof(T), 16 + 8 * services.size());
}

TEST(Abi, Plugin) {
  using T = gt_plugin;
  EXPECT_EQ(
      (Offsets{AT(struct_size), AT(abi_version), AT(frontends), AT(frontend_count), AT(passes),
               AT(pass_count), AT(backends), AT(backend_count), AT(operators), AT(operator_count),
               AT(transports), AT(transport_count), AT(dtypes), sizeof(T)}),
      Words(0, 14));
}

TEST(Abi, Frontend) {
  using T = gt_frontend;
  EXPECT_EQ((Offsets{AT(struct_size), AT(name), AT(read), sizeof(T)}), Words(0, 4));
}

TEST(Abi, Pass) {
  using T = gt_pass;
  EXPECT_EQ((Offsets{AT(struct_size), AT(name), AT(run), sizeof(T)}), Words(0, 4));
}

TEST(Abi, Backend) {
  using T = gt_backend;
  EXPECT_EQ((Offsets{AT(struct_size), AT(name), AT(device_count), AT(device_description),
                     AT(device_open), AT(device_close), AT(supports), AT(prepare),
                     AT(device_memory), AT(device_imagine), AT(absence), AT(accelerator),
                     AT(device_measure), AT(device_threads), AT(device_parallel), sizeof(T)}),
            Words(0, 16));
}

TEST(Abi, Accelerator) {
  using T = gt_accelerator;
  EXPECT_EQ((Offsets{AT(struct_size), AT(dlpack_type), AT(allocate), AT(release), AT(queue_open),
                     AT(queue_close), AT(copy), AT(fill), AT(follow), AT(finish), AT(record),
                     AT(replay), AT(recording_free), AT(token_bytes), AT(link_token), AT(link_open),
                     AT(start), AT(wait), sizeof(T)}),
            Words(0, 19));
}

TEST(Abi, Ceilings) {
  using T = gt_ceilings;
  EXPECT_EQ((Offsets{AT(struct_size), AT(flops_per_second), AT(bytes_per_second),
                     AT(bfloat16_flops_per_second), AT(int8_flops_per_second), sizeof(T)}),
            Words(0, 6));
}

TEST(Abi, Operator) {
  using T = gt_operator;
  EXPECT_EQ((Offsets{AT(struct_size), AT(name), AT(min_operands), AT(max_operands), AT(attrs),
                     AT(attr_count), AT(infer), AT(index_map), AT(prepare), AT(gradient),
                     AT(decompose), sizeof(T)}),
            Words(0, 12));
}

TEST(Abi, Transport) {
  using T = gt_transport;
  EXPECT_EQ((Offsets{AT(struct_size), AT(name), AT(join), AT(open), AT(start), AT(wait), AT(leave),
                     AT(abort), AT(transfer), sizeof(T)}),
            Words(0, 10));
  EXPECT_EQ((Offsets{GT_ALL_GATHER, GT_ALL_SUM, GT_ALL_MAX, GT_REDUCE_SCATTER}),
            (Offsets{1, 2, 3, 4}));
}

TEST(Abi, Message) {
  using T = gt_message;
  EXPECT_EQ((Offsets{AT(member), AT(tag), AT(incoming), AT(data), AT(bytes), sizeof(T)}),
            (Offsets{0, 4, 8, 16, 24, 32}));
}

TEST(Abi, Cut) {
  using T = gt_cut;
  EXPECT_EQ((Offsets{AT(ranks), AT(stride), AT(axis), AT(segments), AT(segment_count), sizeof(T)}),
            (Offsets{8, 12, 16, 24, 32, 40}));
}

TEST(Abi, Placement) {
  using T = gt_placement;
  EXPECT_EQ(
      (Offsets{AT(rank), AT(rank_count), AT(local_rank), AT(local_rank_count), AT(core_sharers)}),
      (Offsets{8, 12, 16, 20, 24}));
}

TEST(Abi, TrainingStep) {
  using T = gt_training_step;
  EXPECT_EQ((Offsets{AT(struct_size), AT(loss), AT(gradient_norm), AT(learning_rate), AT(updates),
                     AT(outcome), sizeof(T)}),
            Words(0, 7));
}

TEST(Abi, Step) {
  using T = gt_step;
  EXPECT_EQ((Offsets{AT(struct_size), AT(state), AT(run), AT(destroy), AT(workspace_bytes),
                     AT(kernel), AT(flops), AT(in_place_operands), AT(enqueue), AT(shared_weights),
                     AT(shared_bytes), AT(together_bytes), AT(run_together), AT(undo_bytes),
                     AT(save), AT(restore), AT(skipped), sizeof(T)}),
            Words(0, 18));
}

TEST(Abi, StepCall) {
  using T = gt_step_call;
  EXPECT_EQ((Offsets{AT(state), AT(operands), AT(results), AT(workspace), sizeof(T)}), Words(0, 5));
}

TEST(Abi, Packing) {
  using T = gt_packing;
  EXPECT_EQ((Offsets{AT(struct_size), AT(key), AT(packed_bytes), AT(state), AT(pack), AT(unpack),
                     AT(destroy), sizeof(T)}),
            Words(0, 8));
}

TEST(Abi, DeviceMemory) {
  using T = gt_device_memory;
  EXPECT_EQ((Offsets{AT(struct_size), AT(capacity), AT(alignment), AT(padding), sizeof(T)}),
            Words(0, 5));
}

TEST(Abi, Attr) {
  using T = gt_attr;
  EXPECT_EQ((Offsets{AT(name), AT(kind), AT(count), AT(data), sizeof(T)}), Words(0, 5));
}

TEST(Abi, Type) {
  using T = gt_type;
  EXPECT_EQ((Offsets{AT(dtype), AT(rank), AT(shape), sizeof(T)}), (Offsets{0, 4, 8, 16}));
}

TEST(Abi, Options) {
  using T = gt_options;
  EXPECT_EQ((Offsets{AT(struct_size), AT(device), AT(threads), AT(config), AT(plugin_dirs),
                     AT(plugin_dir_count), AT(config_overrides), AT(progress), AT(progress_user),
                     AT(planned_rank_count), sizeof(T)}),
            Words(0, 11));
  EXPECT_EQ(AT(planned_rank), 76);
}

TEST(Abi, Tensor) {
  using T = gt_tensor;
  EXPECT_EQ((Offsets{AT(data), AT(shape), AT(strides), AT(dtype), AT(rank), AT(flags),
                     AT(device_type), AT(device_index), AT(stream), sizeof(T)}),
            (Offsets{0, 8, 16, 24, 28, 32, 36, 40, 48, 56}));
}

TEST(Abi, GearHooks) {
  using T = gt_gear_hooks;
  EXPECT_EQ((Offsets{AT(struct_size), AT(user), AT(before), AT(after), sizeof(T)}), Words(0, 5));
}

TEST(Abi, ResultAxes) {
  using T = gt_result_axes;
  EXPECT_EQ((Offsets{AT(batch_axis), AT(sequence_axes), sizeof(T)}), (Offsets{0, 4, 8}));
}

TEST(Abi, Numbers) {
  using Numbers = std::vector<int>;
  EXPECT_EQ(
      (Numbers{GT_BOOL, GT_U8, GT_I8, GT_I16, GT_I32, GT_I64, GT_F16, GT_BF16, GT_F32, GT_F64}),
      (Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}));
  EXPECT_EQ((Numbers{GT_DIM_ADD, GT_DIM_SUB, GT_DIM_MUL, GT_DIM_FLOOR_DIV, GT_DIM_MOD, GT_DIM_MIN,
                     GT_DIM_MAX, GT_DIM_EQUAL, GT_DIM_LESS}),
            (Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_EQ((Numbers{GT_ATTR_INTS, GT_ATTR_FLOAT, GT_ATTR_STRING, GT_ATTR_BUFFER, GT_ATTR_GRAPH}),
            (Numbers{1, 2, 3, 4, 5}));
  EXPECT_EQ((Numbers{GT_TRAIT_ELEMENTWISE, GT_TRAIT_COMMUTATIVE, GT_TRAIT_VIEW, GT_TRAIT_COMPOSITE,
                     GT_TRAIT_PINNED, GT_TRAIT_NO_KERNEL, GT_TRAIT_COLLECTIVE}),
            (Numbers{1, 2, 4, 8, 16, 32, 64}));
}

}  // namespace
