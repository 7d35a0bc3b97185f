#include "backends/cpu/fused/tile_program.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/fused/scalar_kernels.h"

namespace geartrain::cpu {
namespace {

bool IsCode(gt_dtype dtype) { return dtype == GT_I8 || dtype == GT_U8; }

TileKernel FindVectorKernel(const Operation& operation, const Device& device) {
  const ElementwiseKernels& kernels = device.elementwise;
  const gt_dtype from = operation.operand_dtype;
  const gt_dtype to = operation.result_dtype;
  if (operation.op == "xor") return IsCode(from) ? kernels.find("xor_bytes") : nullptr;
  if (operation.op != "convert") return from == GT_F32 ? kernels.find(operation.op) : nullptr;
  if (from == GT_BF16 && to == GT_F32) return device.conversions.widen;
  if (from == GT_F32 && to == GT_BF16) return device.conversions.narrow;
  if (IsCode(from) && to == GT_F32) return kernels.find(from == GT_I8 ? "from_i8" : "from_u8");
  return from == GT_F32 && IsCode(to) ? kernels.find("to_bytes") : nullptr;
}

}  // namespace

class TileProgram::Compiler {
 public:
  Compiler(const Expression& expression, const Device& device)
      : expression_(expression), device_(device), last_use_(expression.operations.size()) {
    for (size_t index = 0; index < expression.operations.size(); ++index) {
      for (const Term arg : expression.operations[index].args) {
        if (arg.kind == Term::kOperation) last_use_[arg.index] = index;
      }
    }
  }

  std::optional<TileProgram> Compile() && {
    for (size_t index = 0; index < expression_.operations.size(); ++index) {
      if (!Emit(index)) return std::nullopt;
    }
    program_.registers_ = static_cast<int64_t>(busy_until_.size());
    return std::move(program_);
  }

 private:
  bool Emit(size_t index) {
    const Operation& operation = expression_.operations[index];
    const TileKernel vector_kernel = FindVectorKernel(operation, device_);
    Instruction instruction{vector_kernel};
    if (!vector_kernel) {
      instruction.kernel =
          FindScalarKernel(operation.op, operation.operand_dtype, operation.result_dtype);
      if (!instruction.kernel) return false;
    }
    bool may_splat = operation.args.size() == 2;
    for (const Term arg : operation.args) {
      Slot slot = SlotOf(arg);
      if (vector_kernel && arg.kind == Term::kLeaf) {
        const int64_t stride = expression_.leaves[arg.index].view.strides.back();
        const bool splat =
            stride == 0 && (operation.op == "select" || std::exchange(may_splat, false));
        if (stride != 1 && !splat) slot = Gather(slot, index);
      }
      instruction.args.push_back(slot);
    }
    const size_t first_result = expression_.operations.size() - expression_.results;
    instruction.result = index < first_result ? Allocate(index, std::max(index, last_use_[index]))
                                              : Slot{Slot::kOut, index - first_result};
    results_.push_back(instruction.result);
    program_.instructions_.push_back(std::move(instruction));
    return true;
  }

  Slot SlotOf(Term term) const {
    if (term.kind == Term::kOperation) return results_[term.index];
    return term.kind == Term::kLeaf ? Slot{Slot::kLeaf, term.index} : Slot{Slot::kOut};
  }

  // Copies a strided leaf into a register, for operation `user`.
  Slot Gather(Slot leaf, size_t user) {
    const Slot copy = Allocate(user, user);
    const gt_dtype dtype = expression_.leaves[leaf.index].dtype;
    program_.instructions_.push_back({FindScalarKernel("copy", dtype, dtype), {leaf}, copy});
    return copy;
  }

  // Never a register that operation `first` reads: the element sizes may differ.
  Slot Allocate(size_t first, size_t last) {
    auto free = std::ranges::find_if(busy_until_, [&](size_t until) { return until < first; });
    if (free == busy_until_.end()) free = busy_until_.emplace(free);
    *free = last;
    return {Slot::kRegister, static_cast<size_t>(free - busy_until_.begin())};
  }

  const Expression& expression_;
  const Device& device_;
  std::vector<size_t> last_use_;
  std::vector<size_t> busy_until_;
  std::vector<Slot> results_;
  TileProgram program_;
};

std::optional<TileProgram> TileProgram::Compile(const Expression& expression,
                                                const Device& device) {
  if (expression.leaves.size() > kMaxLeaves || expression.results > kMaxResults)
    return std::nullopt;
  return Compiler(expression, device).Compile();
}

void TileProgram::Run(const Tile* leaves, const Tile* results, int64_t rows, int64_t cols,
                      std::byte* scratch) const {
  const auto tile = [&](Slot slot) {
    if (slot.kind == Slot::kRegister) return Tile{scratch + slot.index * kRegisterBytes, cols, 1};
    return slot.kind == Slot::kLeaf ? leaves[slot.index] : results[slot.index];
  };
  for (const Instruction& instruction : instructions_) {
    std::array<Tile, 3> args;
    std::ranges::transform(instruction.args, args.begin(), tile);
    const Tile result = tile(instruction.result);
    // Where the rows follow one another, one long row wastes fewer lanes.
    const auto follows = [&](const Tile& t) { return t.row_stride == cols * t.col_stride; };
    if (follows(result) &&
        std::all_of(args.begin(), args.begin() + instruction.args.size(), follows)) {
      instruction.kernel(args.data(), result, 1, rows * cols);
    } else {
      instruction.kernel(args.data(), result, rows, cols);
    }
  }
}

}  // namespace geartrain::cpu
