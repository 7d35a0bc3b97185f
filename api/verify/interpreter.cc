#include "api/verify/interpreter.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "api/compile/labels.h"
#include "api/compile/result_sizes.h"
#include "api/compile/state_dict.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

absl::StatusOr<Arrays> AllocateResults(const Node& node) {
  Arrays results;
  for (const Value* result : node.results) {
    GT_ASSIGN_OR_RETURN(results.emplace_back(), Array::Allocate(result->type));
  }
  return results;
}

absl::StatusOr<Arrays> RunPrepared(const Node& node, const PreparedNode& prepared,
                                   const Arrays& operands) {
  GT_ASSIGN_OR_RETURN(Arrays results, AllocateResults(node));
  std::vector<const void*> from;
  for (size_t i = 0; i < operands.size(); ++i) {
    from.push_back(prepared.packed[i] ? nullptr : operands[i].block.data());
  }
  std::vector<void*> to;
  for (const Array& result : results) to.push_back(result.block.data());
  GT_RETURN_IF_ERROR(prepared.RunOnce(from, to));
  return results;
}

absl::StatusOr<Arrays> RunQueued(const Node& node, const PreparedNode& prepared,
                                 const Arrays& operands, Accelerator& device) {
  GT_ASSIGN_OR_RETURN(Arrays results, AllocateResults(node));
  std::vector<Block> blocks;
  std::vector<void*> addresses;
  const auto allocate = [&](size_t bytes) -> absl::Status {
    GT_ASSIGN_OR_RETURN(blocks.emplace_back(), device.Allocate(bytes));
    addresses.push_back(blocks.back().data());
    return absl::OkStatus();
  };
  for (const Array& operand : operands) {
    GT_RETURN_IF_ERROR(allocate(operand.type.bytes()));
    GT_RETURN_IF_ERROR(CopyBlock(operand.block, blocks.back()));
  }
  for (const Array& result : results) GT_RETURN_IF_ERROR(allocate(result.type.bytes()));
  GT_RETURN_IF_ERROR(allocate(prepared.kernel.workspace_bytes()));
  GT_ASSIGN_OR_RETURN(const std::shared_ptr<Queue> queue, device.OpenQueue());
  GT_RETURN_IF_ERROR(queue->Finish(AdoptStatus(prepared.kernel.Enqueue(
      *queue, addresses.data(), addresses.data() + operands.size(), addresses.back()))));
  for (size_t i = 0; i < results.size(); ++i)
    GT_RETURN_IF_ERROR(CopyBlock(blocks[operands.size() + i], results[i].block));
  return results;
}

std::vector<Effect> Joined(std::vector<Effect> first, const std::vector<Effect>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// One run of a graph or body. It holds a value until its last use.
class Interpreter {
 public:
  Interpreter(Target& target, const Arrays& inputs, const Observer& observer)
      : target_(target), arguments_(inputs), observer_(observer) {}

  Outcome Run(const Graph& graph) {
    labels_ = ResultLabels(graph);
    for (const Node& node : graph) {
      absl::Status status = Step(node);
      if (!status.ok()) return {std::move(status), stopped_at_ != nullptr ? stopped_at_ : &node};
    }
    if (absl::Status status = TrimOutputs(graph); !status.ok())
      return {std::move(status), outputs_.back().node};
    return {.effects = Joined(Joined(outputs_, inputs_), states_)};
  }

 private:
  struct Live {
    Array array;
    size_t uses_left;
  };

  absl::Status TrimOutputs(const Graph& graph) {
    GT_ASSIGN_OR_RETURN(const ResultSizes sizes, ResultSizes::Of(graph));
    if (sizes.count() == 0) return absl::OkStatus();
    std::vector<gt_tensor> padded;
    padded.reserve(outputs_.size());
    for (const Effect& output : outputs_) padded.push_back(output.array.View());
    std::vector<gt_tensor> trimmed(padded.size() - sizes.count());
    GT_RETURN_IF_ERROR(sizes.Trim(padded, absl::MakeSpan(trimmed)));
    const absl::Cleanup free_trimmed = [&] { std::ranges::for_each(trimmed, FreeResult); };
    outputs_.resize(trimmed.size());
    for (size_t i = 0; i < trimmed.size(); ++i) {
      GT_ASSIGN_OR_RETURN(outputs_[i].array, Array::CopyOf(trimmed[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Step(const Node& node) {
    Arrays operands;
    for (const Value* operand : node.operands) {
      Live& live = live_.at(operand);
      operands.push_back(live.array);
      if (--live.uses_left == 0) live_.erase(operand);
    }
    GT_ASSIGN_OR_RETURN(const Arrays results, Compute(node, operands));
    for (size_t i = 0; i < results.size(); ++i) {
      const Value* result = node.results[i];
      if (!result->uses.empty()) live_[result] = {results[i], result->uses.size()};
    }
    return observer_ ? observer_(node, operands, results) : absl::OkStatus();
  }

  absl::StatusOr<Arrays> Compute(const Node& node, const Arrays& operands) {
    switch (node.role()) {
      case OpRole::kInput:
        GT_REQUIRE(inputs_.size() < arguments_.size() &&
                       arguments_[inputs_.size()].type == node.result_type(),
                   "the graph no longer takes the model's inputs");
        return Declare(node, arguments_[inputs_.size()], inputs_);
      case OpRole::kConstant:
      case OpRole::kState: {
        GT_ASSIGN_OR_RETURN(const Block block, KeepContents(node, allocator_));
        const Array array = {node.result_type(), block};
        return node.role() == OpRole::kState ? Declare(node, array, states_) : Arrays{array};
      }
      case OpRole::kOutput:
        outputs_.push_back({labels_.Describe(outputs_.size()), operands[0], &node});
        return Arrays();
      case OpRole::kUpdate: {
        const Value* target = node.operands[0];
        auto& effects = target->node->role() == OpRole::kState ? states_ : inputs_;
        Effect& effect = effects[places_.at(target)];
        effect.array = operands[1];
        effect.node = &node;
        return Arrays();
      }
      case OpRole::kReshape:
        return Arrays{{node.result_type(), operands[0].block}};
      case OpRole::kFusion:
        return RunBody(node, operands);
      case OpRole::kLoop:
        return RunLoop(node, operands);
      case OpRole::kScanLoop:
        return RunScanLoop(node, operands);
      case OpRole::kCase:
        return RunCase(node, operands);
      default:
        if (!NeedsKernel(node)) return AllocateResults(node);
        GT_ASSIGN_OR_RETURN(const Device* reference, target_.FallbackFor(node));
        return RunKernel(node, target_, *reference, operands).results;
    }
  }

  Arrays Declare(const Node& node, const Array& array, std::vector<Effect>& effects) {
    const std::string& name = node.String("name");
    places_[node.results[0]] = effects.size();
    effects.push_back({name.empty() ? absl::StrCat(node.def->name, "_", effects.size())
                                    : absl::StrCat(node.def->name, " '", name, "'"),
                       array, &node});
    return {array};
  }

  absl::StatusOr<Arrays> RunBody(const Node& fusion, const Arrays& operands) {
    const Outcome outcome = Interpreter(target_, operands, observer_).Run(fusion.body());
    stopped_at_ = outcome.stopped_at;
    GT_RETURN_IF_ERROR(outcome.status);
    Arrays results;
    for (size_t i = 0; i < fusion.results.size(); ++i) results.push_back(outcome.effects[i].array);
    return results;
  }

  // The observer does not see into control flow, whose nodes have many values each, or none.
  absl::StatusOr<Arrays> RunCase(const Node& node, const Arrays& operands) {
    const Graph& body = *node.bodies()[*operands[0].block.data() != std::byte{0} ? 0 : 1];
    const Outcome outcome = Interpret(body, target_, Arrays(operands.begin() + 1, operands.end()));
    GT_RETURN_IF_ERROR(outcome.status);
    Arrays results;
    for (size_t i = 0; i < node.results.size(); ++i) results.push_back(outcome.effects[i].array);
    return results;
  }

  absl::StatusOr<Arrays> RunScanLoop(const Node& loop, const Arrays& operands) {
    const int64_t carried = loop.Int("carried");
    const int64_t steps = std::clamp<int64_t>(
        *reinterpret_cast<const int64_t*>(operands[0].block.data()), 0, loop.Int("length"));
    GT_ASSIGN_OR_RETURN(Arrays results, AllocateResults(loop));
    Arrays values(operands.begin() + 1, operands.end());
    for (int64_t step = 0; step < steps; ++step) {
      const int64_t place = loop.Int("reverse") != 0 ? steps - 1 - step : step;
      for (int64_t i = carried; i < carried + loop.Int("sliced"); ++i) {
        const Array& whole = operands[1 + i];
        const Type slice = {whole.type.dtype,
                            {whole.type.shape.begin() + 1, whole.type.shape.end()}};
        GT_ASSIGN_OR_RETURN(
            values[i], Array::CopyOf(TensorOf(slice, whole.block.data() + place * slice.bytes())));
      }
      const Outcome outcome = Interpret(loop.body(), target_, values);
      GT_RETURN_IF_ERROR(outcome.status);
      for (int64_t i = 0; i < std::ssize(results); ++i) {
        const Array& given = outcome.effects[i].array;
        const size_t bytes = given.type.bytes();
        if (i < carried) {
          values[i] = given;
        } else {
          std::copy_n(given.block.data(), bytes, results[i].block.data() + place * bytes);
        }
      }
    }
    std::copy_n(values.begin(), carried, results.begin());
    return results;
  }

  absl::StatusOr<Arrays> RunLoop(const Node& loop, Arrays values) {
    const size_t carried = loop.results.size();
    const Setting limit =
        target_.environment().settings.Find("max_loop_iterations").value_or(Setting());
    for (int64_t iteration = 0; *values[0].block.data() != std::byte{0}; ++iteration) {
      GT_REQUIRE(iteration < std::get<int64_t>(limit.at(0)), "it has not ended after ", iteration,
                 " iterations");
      const Outcome outcome =
          Interpret(loop.body(), target_, Arrays(values.begin() + 1, values.end()));
      GT_RETURN_IF_ERROR(outcome.status);
      for (size_t i = 0; i <= carried; ++i) values[i] = outcome.effects[i].array;
    }
    values.resize(carried + 1);
    values.erase(values.begin());
    return values;
  }

  Target& target_;
  const Arrays& arguments_;
  const Observer& observer_;
  ResultLabels labels_;
  WeightAllocator allocator_;
  absl::flat_hash_map<const Value*, Live> live_;
  absl::flat_hash_map<const Value*, size_t> places_;  // In `inputs_` or `states_`.
  std::vector<Effect> outputs_;
  std::vector<Effect> inputs_;
  std::vector<Effect> states_;
  const Node* stopped_at_ = nullptr;  // Within a body.
};

}  // namespace

Outcome Interpret(const Graph& graph, Target& target, const Arrays& inputs,
                  const Observer& observer) {
  return Interpreter(target, inputs, observer).Run(graph);
}

KernelRun RunKernel(const Node& node, const Target& target, const Device& device,
                    const Arrays& operands) {
  WeightStore weights;
  const absl::StatusOr<PreparedNode> prepared = target.Prepare(device, node, weights);
  if (!prepared.ok()) return {"", prepared.status()};
  Accelerator* accelerator = device.accelerator();
  return {prepared->kernel.name(), accelerator != nullptr
                                       ? RunQueued(node, *prepared, operands, *accelerator)
                                       : RunPrepared(node, *prepared, operands)};
}

}  // namespace geartrain
