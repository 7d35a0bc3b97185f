// The step of the CUDA back end: a list of kernel launches and library calls.
//
// They name memory by slots: the node's operands, then its results, then what the step adds.
#ifndef BACKENDS_CUDA_STEPS_PROGRAM_H_
#define BACKENDS_CUDA_STEPS_PROGRAM_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/codegen/kernel_writer.h"
#include "backends/cuda/runtime/queue.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/step.h"

namespace geartrain::cuda {

// Of every slot. It is what cuBLASLt's fastest kernels ask for.
inline constexpr size_t kAlignment = 256;

struct Setting {
  // Null where the step will never run. Libraries are then not asked.
  Gpu* gpu = nullptr;
  // Null where it is only asked whether a node is supported.
  const sdk::Context* context = nullptr;
  bool tf32 = false;
};

class Program : public sdk::QueuedStep {
 public:
  using Addresses = std::function<void*(const Access&)>;
  using Call = std::function<absl::Status(Queue&, const Addresses&)>;

  Program(sdk::Node node, const Setting& setting);

  // These are for planners.
  const Setting& setting() const { return setting_; }
  Access Result(size_t index = 0) const { return results_.at(index); }
  Access Scratch(gt_dtype dtype, const sdk::Ints& sizes);
  // Gives the slot of a constant operand in another arrangement.
  absl::StatusOr<size_t> Pack(size_t operand, std::unique_ptr<sdk::Packing> packing);
  // Unimplemented where the region is no elementwise function of its anchor.
  absl::StatusOr<Epilogue> EpilogueOf(const Region& region) const;
  void Add(KernelText kernel);
  void Add(Call call);
  void Describe(const char* kernel, double flops = 0);
  void AllowInPlace(size_t operand);

  // Unimplemented where a launch would exceed a limit of CUDA.
  absl::Status CheckLimits() const;
  absl::Status Compile(const std::vector<int64_t>& further_architectures);

  sdk::Status Enqueue(sdk::Queue& queue, const void* const* operands, void* const* results,
                      void* workspace) const override;
  const char* kernel() const override { return name_; }
  size_t workspace_bytes() const override { return workspace_bytes_; }
  double flops() const override { return flops_; }
  uint64_t in_place_operands() const override { return in_place_; }

 private:
  struct Action {
    Call call;
    KernelText kernel;
    Handle function;
  };
  struct AddedSlot {
    size_t offset = 0;  // In the workspace, unless there is an address.
    const void* address = nullptr;
  };

  size_t AddSlot(AddedSlot slot);

  Setting setting_;
  std::string subject_;
  size_t operand_count_;
  std::vector<Access> results_;
  std::vector<AddedSlot> added_;
  std::list<Action> actions_;  // A kernel reports the address of its faults.
  const char* name_ = "";
  size_t workspace_bytes_ = 0;
  double flops_ = 0;
  uint64_t in_place_ = 0;
};

inline absl::Status Declined() { return absl::UnimplementedError(""); }

}  // namespace geartrain::cuda

#endif  // BACKENDS_CUDA_STEPS_PROGRAM_H_
