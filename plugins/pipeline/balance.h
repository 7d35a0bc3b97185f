// Chooses where stages start. Each function gives the first of `layers` in each stage but the
// first, or throws a Refusal.

#ifndef GEARTRAIN_PLUGINS_PIPELINE_BALANCE_H_
#define GEARTRAIN_PLUGINS_PIPELINE_BALANCE_H_

#include <string>
#include <vector>

#include "geartrain/sdk/graph.h"

namespace geartrain::pipeline {

// Stages of about equal cost, between which little is sent.
std::vector<size_t> BalancedCuts(const std::vector<sdk::Node>& layers, int64_t count,
                                 int64_t microbatches);

std::vector<size_t> NamedCuts(const std::vector<sdk::Node>& layers,
                              const std::vector<std::string>& globs);

}  // namespace geartrain::pipeline

#endif  // GEARTRAIN_PLUGINS_PIPELINE_BALANCE_H_
