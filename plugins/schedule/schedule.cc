// Tries a few orders of the steps, and keeps the one with the lowest peak of live bytes.
//
// A *task* is a node that may move, and a *sink* is an output or update, which stays at the end. A
// `case` or `loop` is one task, and each of its bodies is ordered by itself.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/templates.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

using sdk::Node;
using sdk::Value;
using Places = std::vector<size_t>;

double ArenaBytes(Value value, sdk::Context context) {
  if (IsComputedAhead(value.node())) return 0;
  auto bytes = static_cast<double>(gt_dtype_size(value.dtype()));
  for (const int64_t size : TypicalSizes(context, value.shape()))
    bytes *= static_cast<double>(size);
  return bytes;
}

// What the arena sees of the graph. A reshape shares its operand's buffer, and inputs, weights and
// results have none.
struct TaskGraph {
  struct Buffer {
    double bytes = 0;
    Places readers;
    bool kept = false;  // Until the call ends.
  };
  struct Task {
    Node node;
    Places after;
    Places before;
    Places reads;
    Places writes;
  };

  TaskGraph(sdk::Graph graph, sdk::Context context, bool training) {
    absl::flat_hash_map<gt_value*, size_t> buffer_of;
    absl::flat_hash_map<gt_node*, size_t> task_of;
    std::optional<size_t> last_collective;
    for (const Node node : graph.nodes()) {
      const bool is_source = node.Has(GT_TRAIT_NO_KERNEL) && node.operand_count() == 0;
      if (is_source) continue;
      Task task = {node};
      for (const Value operand : node.operands()) {
        if (const auto found = task_of.find(operand.node().raw()); found != task_of.end())
          task.after.push_back(found->second);
        if (const auto found = buffer_of.find(operand.raw()); found != buffer_of.end())
          task.reads.push_back(found->second);
      }
      if (node.Has(GT_TRAIT_SINK)) {
        AddSink(task, training);
        continue;
      }
      if (node.Is("reshape") && !task.reads.empty()) buffer_of[node.result().raw()] = task.reads[0];
      for (const Value result : node.Is("reshape") ? std::vector<Value>() : node.results()) {
        task.writes.push_back(buffer_of[result.raw()] = buffers.size());
        buffers.push_back({ArenaBytes(result, context)});
      }
      // Other ranks may have other sizes, and must still agree on the order.
      if (node.Has(GT_TRAIT_COLLECTIVE)) {
        if (last_collective) task.after.push_back(*last_collective);
        last_collective = tasks.size();
      }
      task_of[node.raw()] = tasks.size();
      AddTask(std::move(task));
    }
  }

  // The last steps of training write straight into the state.
  void AddSink(const Task& sink, bool training) {
    sinks.push_back(sink.node);
    for (const size_t read : sink.reads) {
      buffers[read].kept = true;
      if (sink.node.Is("output") || (training && buffers[read].readers.empty()))
        buffers[read].bytes = 0;
    }
  }

  void AddTask(Task task) {
    std::ranges::sort(task.reads);
    task.reads.erase(std::ranges::unique(task.reads).begin(), task.reads.end());
    for (const size_t read : task.reads) buffers[read].readers.push_back(tasks.size());
    for (const size_t earlier : task.after) tasks[earlier].before.push_back(tasks.size());
    tasks.push_back(std::move(task));
  }

  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<Node> sinks;
};

class Order {
 public:
  // A greedy order runs a task as soon as it frees as much as it takes.
  Order(const TaskGraph& task_graph, bool greedy)
      : task_graph_(task_graph), greedy_(greedy), done_(task_graph.tasks.size()) {
    for (const TaskGraph::Task& task : task_graph.tasks) waiting_.push_back(task.after.size());
    for (const TaskGraph::Buffer& buffer : task_graph.buffers)
      readers_.push_back(buffer.readers.size() + (buffer.kept ? 1 : 0));
  }

  const Places& tasks() const { return order_; }
  // In a double, because tensors that could never be held together may overflow an integer.
  double peak() const { return peak_; }

  // Runs what the task needs, and then the task.
  void RunWithOperands(size_t wanted) {
    std::vector<std::pair<size_t, size_t>> stack = {{wanted, 0}};
    while (!stack.empty()) {
      const size_t task = stack.back().first;
      const Places& after = task_graph_.tasks[task].after;
      if (!done_[task] && stack.back().second < after.size()) {
        const size_t needed = after[stack.back().second++];
        stack.emplace_back(needed, 0);
        continue;
      }
      stack.pop_back();
      if (!done_[task]) Run(task);
      while (!candidates_.empty()) {
        const size_t candidate = candidates_.back();
        candidates_.pop_back();
        if (!done_[candidate] && waiting_[candidate] == 0 && Growth(candidate) <= 0) Run(candidate);
      }
    }
  }

 private:
  double Bytes(size_t buffer) const { return task_graph_.buffers[buffer].bytes; }

  double Growth(size_t task) const {
    double growth = 0;
    for (const size_t buffer : task_graph_.tasks[task].writes) growth += Bytes(buffer);
    for (const size_t buffer : task_graph_.tasks[task].reads)
      growth -= readers_[buffer] == 1 ? Bytes(buffer) : 0;
    return growth;
  }

  void Run(size_t index) {
    const TaskGraph::Task& task = task_graph_.tasks[index];
    done_[index] = true;
    order_.push_back(index);
    for (const size_t buffer : task.writes) live_ += Bytes(buffer);
    peak_ = std::max(peak_, live_);
    for (const size_t buffer : task.writes) live_ -= readers_[buffer] == 0 ? Bytes(buffer) : 0;
    for (const size_t buffer : task.reads) {
      if (--readers_[buffer] == 0) live_ -= Bytes(buffer);
      const Places& readers = task_graph_.buffers[buffer].readers;
      if (greedy_ && readers_[buffer] == 1)
        candidates_.insert(candidates_.end(), readers.begin(), readers.end());
    }
    for (const size_t later : task.before) {
      if (--waiting_[later] == 0 && greedy_) candidates_.push_back(later);
    }
  }

  const TaskGraph& task_graph_;
  bool greedy_;
  std::vector<bool> done_;
  Places waiting_;  // For each task, the operands that are still to come.
  Places readers_;  // For each buffer, those that are still to run.
  Places candidates_;
  Places order_;
  double live_ = 0;
  double peak_ = 0;
};

// A lazy order starts from the tasks that no other needs, so each value is made just ahead of its
// use.
Order BuildOrder(const TaskGraph& task_graph, bool greedy, bool lazy) {
  Order order(task_graph, greedy);
  for (size_t task = 0; task < task_graph.tasks.size(); ++task) {
    if (!lazy || task_graph.tasks[task].before.empty()) order.RunWithOperands(task);
  }
  return order;
}

class Schedule : public sdk::Pass {
 public:
  static constexpr char kName[] = "schedule";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    // A pipeline's order is agreed among its ranks.
    if (std::ranges::any_of(graph.nodes(), [](Node node) { return !MicrobatchOf(node).empty(); }))
      return {};
    const TaskGraph task_graph(graph, context(), config.Get<bool>("training"));
    // The written order tends to use a value while it is in the cache, so it wins ties.
    double lowest = BuildOrder(task_graph, /*greedy=*/false, /*lazy=*/false).peak();
    Places best;
    for (const bool lazy : {false, true}) {
      const Order order = BuildOrder(task_graph, /*greedy=*/true, lazy);
      if (order.peak() >= lowest) continue;
      lowest = order.peak();
      best = order.tasks();
    }
    if (best.empty()) return {};
    for (const size_t task : best) GT_RETURN_IF_ERROR(task_graph.tasks[task].node.MoveBefore({}));
    for (const Node sink : task_graph.sinks) GT_RETURN_IF_ERROR(sink.MoveBefore({}));
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(Schedule);

}  // namespace
}  // namespace geartrain
