#include "core/plugin/graph_runner.h"

#include <utility>

namespace geartrain {
namespace {

thread_local GraphRunner* current_runner = nullptr;

}  // namespace

GraphRunner::GraphRunner() : outer_(std::exchange(current_runner, this)) {}

GraphRunner::~GraphRunner() { current_runner = outer_; }

GraphRunner* GraphRunner::Current() { return current_runner; }

}  // namespace geartrain
