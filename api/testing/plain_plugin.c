/* Passes in plain C, whose tables end early. It also shows that the public headers are C. */
#include "geartrain/geartrain.h"
#include "geartrain/plugin_abi.h"

static const gt_host* the_host;
static int entries;

static gt_status* ReportEntries(gt_graph* graph, gt_context* context) {
  (void)context;
  the_host->graph_set_metadata(graph, "entries", entries == 1 ? "one" : "several");
  return NULL;
}

static const gt_pass kPlain = {sizeof(gt_pass), "plain", ReportEntries};
static const gt_pass kCutOff = {offsetof(gt_pass, run), "cut_off", ReportEntries};
static const gt_pass* const kPasses[] = {&kPlain, &kCutOff};

/* What follows the passes lies beyond struct_size, and must not be read. */
static const gt_plugin kPlugin = {
    offsetof(gt_plugin, backends),     GT_ABI_VERSION, NULL, 0, kPasses, 2,
    (const gt_backend* const*)kPasses, SIZE_MAX};

GT_EXPORT const gt_plugin* gt_plugin_entry(const gt_host* host) {
  the_host = host;
  ++entries;
  return &kPlugin;
}
