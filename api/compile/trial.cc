#include "api/compile/trial.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/crc/crc32c.h"
#include "api/compile/signature.h"
#include "api/compile/state_dict.h"
#include "api/ranks/working_team.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/ops/ops.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

using StandIns = absl::flat_hash_map<const Buffer*, BufferRef>;

// A buffer keeps a packed form for as long as it lives, so the trial gets buffers of its own.
void UseStandIns(Graph& graph, StandIns& stand_ins) {
  for (Node& node : graph) {
    for (size_t i = 0; i < node.attributes.size(); ++i) {
      if (auto* buffer = std::get_if<BufferRef>(&node.attributes[i])) {
        BufferRef& stand_in = stand_ins[buffer->get()];
        if (!stand_in) {
          stand_in = Buffer::Lazy((*buffer)->size(),
                                  [real = *buffer](size_t offset, size_t bytes, std::byte* to) {
                                    return real->ReadInto(offset, bytes, to);
                                  });
        }
        *buffer = stand_in;
        node.UpdateViews();
      } else if (const auto* frozen = std::get_if<GraphRef>(&node.attributes[i])) {
        GraphRef body = (*frozen)->Clone();
        UseStandIns(*body, stand_ins);
        graph.ReplaceBody(node, i, std::move(body));
      }
    }
  }
}

absl::StatusOr<GraphRef> CopyForTrial(const Graph& original) {
  GraphRef graph = original.Clone();
  std::vector<Node*> updates;
  for (Node& node : *graph) {
    GT_REQUIRE(!node.Has(GT_TRAIT_COLLECTIVE), "a graph with collectives cannot run on its own");
    if (node.role() == OpRole::kUpdate) updates.push_back(&node);
  }
  for (Node* update : updates) GT_RETURN_IF_ERROR(graph->Erase(update));
  StandIns stand_ins;
  UseStandIns(*graph, stand_ins);
  GT_RETURN_IF_ERROR(Verify(*graph));
  return graph;
}

absl::StatusOr<std::vector<Block>> MakeCalls(const Compiler& compiler, const Graph& graph,
                                             const Types& types, size_t calls,
                                             absl::Span<Buffer* const> inputs) {
  std::vector<gt_tensor> views;
  for (const Type& type : types) views.push_back(TensorOf(type));
  GT_ASSIGN_OR_RETURN(const Pipeline pipeline, compiler.ChoosePasses());
  GT_ASSIGN_OR_RETURN(Trial trial, Trial::Compile(compiler, pipeline, graph, views));
  std::vector<Block> outputs;
  for (size_t call = 0; call < calls; ++call) {
    for (size_t i = 0; i < views.size(); ++i) {
      GT_ASSIGN_OR_RETURN(const std::byte* bytes, inputs[call * views.size() + i]->Read());
      views[i].data = const_cast<std::byte*>(bytes);
    }
    GT_ASSIGN_OR_RETURN(const std::vector<Block> results, trial.Call(views));
    outputs.insert(outputs.end(), results.begin(), results.end());
  }
  return outputs;
}

// Where a model is only planned, its device may not be there.
absl::StatusOr<std::unique_ptr<Compiler>> StandInCompiler(const Compiler& compiler) {
  const Device& device = compiler.target().device();
  if (compiler.options().runs || device.delegate().empty()) return nullptr;
  Options options = compiler.options();
  options.device = device.delegate();
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> other, Compiler::Create(options));
  GT_RETURN_IF_ERROR(other->OpenDevice());
  return other;
}

absl::Status TakeFirstRanks(Team& everyone, absl::Span<Buffer* const> inputs,
                            const std::vector<Block>& outputs) {
  absl::crc32c_t checksum{0};
  for (Buffer* input : inputs) {
    GT_ASSIGN_OR_RETURN(const std::byte* bytes, input->Read());
    checksum = absl::ExtendCrc32c(checksum, {reinterpret_cast<const char*>(bytes), input->size()});
  }
  std::string all;
  for (const Block& output : outputs)
    all.append(reinterpret_cast<const char*>(output.data()), output.size);
  checksum = absl::ExtendCrc32c(checksum, absl::StrCat(all.size()));
  GT_RETURN_IF_ERROR(
      everyone.Meet("running a graph for a pass", absl::OkStatus(),
                    {static_cast<uint32_t>(checksum), everyone.group().size, "samples"}));
  all = everyone.world().Broadcast(0, all);
  size_t offset = 0;
  for (const Block& output : outputs)
    offset += all.copy(reinterpret_cast<char*>(output.data()), output.size, offset);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Trial> Trial::Compile(const Compiler& compiler, const Pipeline& pipeline,
                                     const Graph& graph, absl::Span<const gt_tensor> inputs) {
  GT_ASSIGN_OR_RETURN(const GraphRef copy, CopyForTrial(graph));
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(*copy));
  GT_RETURN_IF_ERROR(signature.CheckTypes(inputs));
  GT_ASSIGN_OR_RETURN(const Bindings bindings, signature.Bind(ShapesOf(inputs)));
  Target& target = compiler.target();
  for (const std::vector<Pass>* passes : {&pipeline.specialize, &pipeline.per_plan}) {
    GT_RETURN_IF_ERROR(RunPasses(*passes, *copy, target, bindings));
    GT_RETURN_IF_ERROR(CheckFixed(*copy));
  }
  Trial trial;
  WeightStore weights;
  const PlanOptions options = {.results_on_host = true,
                               .max_loop_iterations = compiler.plan_options().max_loop_iterations};
  GT_ASSIGN_OR_RETURN(trial.plan_, Lower(*copy, target, options, weights));
  WeightAllocator allocator(target.device().accelerator());
  for (const Node& node : *copy) {
    if (node.role() != OpRole::kState) continue;
    GT_ASSIGN_OR_RETURN(trial.states_.emplace_back(), KeepContents(node, allocator));
  }
  return trial;
}

absl::StatusOr<std::vector<Block>> Trial::Call(absl::Span<const gt_tensor> inputs) {
  GT_RETURN_IF_ERROR(Poll());
  std::vector<gt_tensor> results(outputs().size());
  GT_RETURN_IF_ERROR(executor_->Run(*plan_, inputs, states_, results.data()));
  const absl::Cleanup deleter = [&] { std::ranges::for_each(results, FreeResult); };
  std::vector<Block> blocks;
  for (size_t i = 0; i < results.size(); ++i) {
    GT_ASSIGN_OR_RETURN(blocks.emplace_back(), AllocateBlock(outputs()[i].bytes()));
    if (!IsEmpty(results[i])) CopyToPacked(results[i], blocks.back().data());
  }
  return blocks;
}

absl::StatusOr<std::vector<BufferRef>> TrialRunner::Run(const Graph& graph, const Types& types,
                                                        size_t calls,
                                                        absl::Span<Buffer* const> inputs) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> other, StandInCompiler(compiler_));
  GT_ASSIGN_OR_RETURN(
      const std::vector<Block> outputs,
      MakeCalls(other != nullptr ? *other : compiler_, graph, types, calls, inputs));
  if (compiler_.team() != nullptr && WorkingTeam() != nullptr)
    GT_RETURN_IF_ERROR(TakeFirstRanks(*WorkingTeam(), inputs, outputs));
  std::vector<BufferRef> buffers(outputs.size());
  std::ranges::transform(outputs, buffers.begin(), Buffer::Own);
  return buffers;
}

}  // namespace geartrain
