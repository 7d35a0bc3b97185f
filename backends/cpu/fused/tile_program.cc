#include "backends/cpu/fused/tile_program.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "geartrain/kit/special.h"
#include "geartrain/sdk/dtype.h"

namespace geartrain::cpu {
namespace {

bool IsCode(gt_dtype dtype) { return dtype == GT_I8 || dtype == GT_U8; }

TileKernel FindInFloat32(const Operation& operation, const Device& device) {
  return operation.operand_dtype == GT_F32 ? device.elementwise.find(operation.op) : nullptr;
}

TileKernel CopyOf(gt_dtype dtype, const Device& device) {
  return CopyKernelFor(device.isa, static_cast<int64_t>(gt_dtype_size(dtype)));
}

TileKernel FindConversion(gt_dtype from, gt_dtype to, const Device& device) {
  const ElementwiseKernels& kernels = device.elementwise;
  if (from == to ||
      (sdk::IsInteger(from) && sdk::IsInteger(to) && gt_dtype_size(from) == gt_dtype_size(to)))
    return CopyOf(from, device);
  if (from == GT_BF16 && to == GT_F32) return device.conversions.widen;
  if (from == GT_F32 && to == GT_BF16) return device.conversions.narrow;
  if (IsCode(from) && to == GT_F32) return kernels.find(from == GT_I8 ? "from_i8" : "from_u8");
  if (from == GT_F32 && IsCode(to)) return kernels.find("to_bytes");
  return FindArithmetic(device.isa, "convert", from, to);
}

// The type that a conversion with no kernel goes through, where that changes no result.
std::optional<gt_dtype> Stopover(gt_dtype from, gt_dtype to) {
  if (from == GT_U64 || to == GT_U64) return std::nullopt;
  if (sdk::IsHalf(from)) return GT_F32;
  if (sdk::IsHalf(to)) return gt_dtype_size(from) <= 2 ? std::optional(GT_F32) : std::nullopt;
  return from != GT_I64 && to != GT_I64 ? std::optional(GT_I64) : std::nullopt;
}

double* DoublesOf(const Tile& tile, int64_t row) {
  return static_cast<double*>(tile.data) + row * tile.row_stride;
}

void RunBinary(double (*function)(double, double), const Tile* args, const Tile& out, int64_t rows,
               int64_t cols) {
  for (int64_t row = 0; row < rows; ++row) {
    const double* a = DoublesOf(args[0], row);
    std::transform(a, a + cols, DoublesOf(args[1], row), DoublesOf(out, row), function);
  }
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
    const size_t first_result = expression_.operations.size() - expression_.results;
    const Slot result = index < first_result ? Allocate(index, std::max(index, last_use_[index]))
                                             : Slot{Slot::kOut, index - first_result};
    results_.push_back(result);
    const gt_dtype dtype = operation.operand_dtype;
    if (gt_dtype_size(dtype) == 8) program_.best_elements_ = kMaxElements / 2;
    if (operation.op == "copy") {
      program_.instructions_.push_back(
          {CopyOf(dtype, device_), {SlotOf(operation.args[0])}, result});
      return true;
    }
    if (operation.op == "convert") {
      return Convert(Arguments(operation, index, /*most_splats=*/0)[0], dtype,
                     operation.result_dtype, result, index);
    }
    const bool divides = sdk::IsInteger(dtype) && (operation.op == "div" || operation.op == "rem");
    program_.may_fail_ = program_.may_fail_ || divides;
    Instruction instruction = {FindInFloat32(operation, device_), {}, result};
    int most_splats = operation.op == "select" ? 3 : operation.args.size() == 2 ? 1 : 0;
    if (!instruction.kernel) {
      const TileKernel arithmetic =
          FindArithmetic(device_.isa, operation.op, dtype, operation.result_dtype);
      most_splats = arithmetic != nullptr && !divides ? 3 : 0;
      instruction.kernel =
          arithmetic != nullptr ? arithmetic : FindFunction(device_.isa, operation.op, dtype);
    }
    instruction.args = Arguments(operation, index, most_splats);
    if (!instruction.kernel) return EmitWidened(operation, std::move(instruction), index);
    program_.instructions_.push_back(std::move(instruction));
    return true;
  }

  // Narrow integers are computed in int64, and special functions in float64.
  bool EmitWidened(const Operation& operation, Instruction instruction, size_t index) {
    const gt_dtype dtype = operation.operand_dtype;
    const gt_dtype wide = sdk::IsFloat(dtype) ? GT_F64 : GT_I64;
    const gt_dtype wide_result = operation.result_dtype == dtype ? wide : operation.result_dtype;
    if (sdk::IsFloat(dtype)) {
      const SpecialFunction special = FindSpecial(operation.op, dtype);
      if (special.unary != nullptr)
        instruction.table = &FunctionTable::Of(special.unary, dtype == GT_F64);
      instruction.binary = special.binary;
      program_.may_fail_ = program_.may_fail_ || special.binary != nullptr;
    } else if (dtype != GT_U64) {
      instruction.kernel = FindArithmetic(device_.isa, operation.op, wide, wide_result);
    }
    if (!instruction.kernel && !instruction.table && !instruction.binary) return false;
    if (dtype == wide) {
      program_.instructions_.push_back(std::move(instruction));
      return true;
    }
    for (Slot& arg : instruction.args) {
      const Slot narrow = std::exchange(arg, Allocate(index, index));
      if (!Convert(narrow, dtype, wide, arg, index)) return false;
    }
    const Slot result = std::exchange(instruction.result, Allocate(index, index));
    program_.instructions_.push_back(instruction);
    return Convert(instruction.result, wide_result, operation.result_dtype, result, index);
  }

  bool Convert(Slot x, gt_dtype from, gt_dtype to, Slot result, size_t user) {
    if (const TileKernel kernel = FindConversion(from, to, device_)) {
      program_.instructions_.push_back({kernel, {x}, result});
      return true;
    }
    const std::optional<gt_dtype> stopover = Stopover(from, to);
    if (!stopover) return false;
    const Slot between = Allocate(user, user);
    return Convert(x, from, *stopover, between, user) &&
           Convert(between, *stopover, to, result, user);
  }

  // So many of them may have a column stride of 0.
  std::vector<Slot> Arguments(const Operation& operation, size_t index, int most_splats) {
    std::vector<Slot> slots;
    for (const Term arg : operation.args) {
      Slot slot = SlotOf(arg);
      if (arg.kind == Term::kLeaf) {
        const int64_t stride = expression_.leaves[arg.index].view.strides.back();
        const bool splat = stride == 0 && most_splats-- > 0;
        if (stride != 1 && !splat) slot = Gather(slot, index);
      }
      slots.push_back(slot);
    }
    return slots;
  }

  Slot SlotOf(Term term) const {
    if (term.kind == Term::kOperation) return results_[term.index];
    return term.kind == Term::kLeaf ? Slot{Slot::kLeaf, term.index} : Slot{Slot::kOut};
  }

  // Copies a strided leaf into a register, for operation `user`.
  Slot Gather(Slot leaf, size_t user) {
    const Slot copy = Allocate(user, user);
    const gt_dtype dtype = expression_.leaves[leaf.index].dtype;
    program_.instructions_.push_back({CopyOf(dtype, device_), {leaf}, copy});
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
    if (instruction.table != nullptr) {
      for (int64_t row = 0; row < rows; ++row)
        instruction.table->Apply(DoublesOf(args[0], row), cols, DoublesOf(result, row));
    } else if (instruction.binary != nullptr) {
      RunBinary(instruction.binary, args.data(), result, rows, cols);
    } else if (follows(result) &&
               std::all_of(args.begin(), args.begin() + instruction.args.size(), follows)) {
      instruction.kernel(args.data(), result, 1, rows * cols);
    } else {
      instruction.kernel(args.data(), result, rows, cols);
    }
  }
}

}  // namespace geartrain::cpu
