/* A pass in plain C, on the ABI alone. */
#include <string.h>

#include "geartrain/plugin_abi.h"

static const gt_host* host;

static gt_status* Approximate(gt_graph* graph, gt_node* gelu) {
  const gt_dim yes = 1;
  const gt_attr tanh = {"tanh", GT_ATTR_INTS, 1, &yes};
  size_t count = 0;
  gt_value* const* operands = host->node_operands(gelu, &count);
  gt_node* made = NULL;
  gt_status* failure = host->node_create(graph, gelu, "gelu", operands, count, &tanh, 1,
                                         host->node_source(gelu), &made);
  if (failure != NULL) return failure;
  failure = host->value_replace_uses(host->node_results(gelu, &count)[0],
                                     host->node_results(made, &count)[0]);
  return failure != NULL ? failure : host->node_erase(gelu);
}

static gt_status* Run(gt_graph* graph, gt_context* context) {
  gt_status* failure = NULL;
  gt_node* next = host->graph_first_node(graph);
  (void)context;
  while (next != NULL && failure == NULL) {
    gt_node* node = next;
    next = host->node_next(node);
    if (strcmp(host->node_op(node), "gelu") == 0) failure = Approximate(graph, node);
  }
  return failure;
}

static const gt_pass kPass = {.struct_size = sizeof(gt_pass), .name = "tanh_gelu", .run = Run};
static const gt_pass* const kPasses[] = {&kPass};
static const gt_plugin kPlugin = {.struct_size = sizeof(gt_plugin),
                                  .abi_version = GT_ABI_VERSION,
                                  .passes = kPasses,
                                  .pass_count = 1};

GT_EXPORT const gt_plugin* gt_plugin_entry(const gt_host* given) {
  if (given->abi_version < GT_ABI_VERSION || given->struct_size < sizeof(gt_host)) return NULL;
  host = given;
  return &kPlugin;
}
