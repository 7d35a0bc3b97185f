// Movement, as copies into views of the result, and indexing.
#include "absl/strings/str_cat.h"
#include "backends/npu/steps/steps.h"

namespace geartrain::npu {
namespace {

using sdk::Ints;

Access Part(const Access& whole, const Ints& starts, const Ints& sizes, const Ints& steps) {
  return WithView(whole, whole.view.Sliced(starts, sizes, steps));
}

// Sees x as [outer, places, inner], and the gathered tensor as [outer, picks, inner].
struct Addressing {
  Addressing(sdk::Node node, const std::vector<Access>& indices, const Ints& gathered,
             Program& program) {
    const Ints sizes = node.operand(0).sizes();
    const int64_t first = node.GetInt("axis");
    const int64_t end = first + std::ssize(indices);
    const int64_t after = std::ssize(sizes) - end;
    whole = {SizeOf(sizes, 0, first), SizeOf(sizes, first, end),
             SizeOf(sizes, end, std::ssize(sizes))};
    picked = {whole[0], SizeOf(gathered, first, std::ssize(gathered) - after), whole[2]};
    for (int64_t axis = first; axis < end; ++axis) {
      const Access index =
          InRange(indices[axis - first], axis, sizes[axis], node.GetFlag("wrap"), program);
      places = axis == first
                   ? index
                   : Binary(program, "Add",
                            Binary(program, "Mul", places, Integer(program, sizes[axis])), index);
    }
    places = Reshaped(program, places, {picked[1]});
  }

  // CANN does not check indices, so a stray one is reported here, and clamped.
  static Access InRange(const Access& index, int64_t axis, int64_t size, bool wraps,
                        Program& program) {
    const int64_t lowest = wraps ? -size : 0;
    program.Expect(index,
                   {lowest, size - 1, absl::StatusCode::kOutOfRange,
                    absl::StrCat("index $0 is out of range for axis ", axis, " of size ", size)});
    const Access raised = Binary(program, "Maximum", index, Integer(program, lowest));
    Access clamped = Binary(program, "Minimum", raised, Integer(program, size - 1));
    if (!wraps) return clamped;
    const Access negative = Binary(program, "LtTensor", clamped, Integer(program, 0));
    return Select(program, negative, Binary(program, "Add", clamped, Integer(program, size)),
                  clamped);
  }

  Ints whole;
  Ints picked;
  Access places;
};

// CANN's own scatters leave open which of several picks of a place wins. Here each place finds its
// last.
absl::Status Replace(const Access& x, const Access& updates, const Addressing& addressing,
                     Program& program) {
  constexpr int64_t kMaxPairs = int64_t{1} << 24;
  const int64_t places = addressing.whole[1];
  const int64_t picks = addressing.picked[1];
  if (places > kMaxPairs / picks) return Declined();
  const Access hits =
      Binary(program, "EqTensor", Sequence(program, 0, {places, 1}), addressing.places);
  const Access last = Highest(
      program, Select(program, hits, Sequence(program, 0, {picks}), Integer(program, -1)), 1);
  const Access pick = Binary(program, "Maximum", last, Integer(program, 0));
  const Access chosen = program.Scratch(x.dtype, addressing.whole);
  program.Add("IndexSelect", updates, int64_t{1}, Reshaped(program, pick, {places}), chosen);
  program.Add("SWhere", Binary(program, "EqTensor", last, pick), chosen,
              Reshaped(program, x, addressing.whole),
              Reshaped(program, program.Result(), addressing.whole));
  return absl::OkStatus();
}

}  // namespace

absl::Status PlanSequence(sdk::Node node, const std::vector<Access>& /*operands*/,
                          Program& program) {
  const Access result = program.Result();
  if (node.Is("iota")) {
    program.Add("Arange", Scalar<int64_t>{0}, Scalar<int64_t>{result.operand_elements}, kOne,
                result);
  } else {
    program.Add("InplaceFillScalar", result, Scalar<int64_t>{node.GetInt("value")});
  }
  program.Describe("npu_sequence");
  return absl::OkStatus();
}

absl::Status PlanAssert(sdk::Node node, const std::vector<Access>& operands, Program& program) {
  const Access holds = program.Scratch(GT_I64, operands[0].view.sizes);
  program.Add("Cast", Contiguous(program, operands[0]), Type{GT_I64}, holds);
  program.Expect(
      holds, {1, 1, absl::StatusCode::kInvalidArgument, std::string(node.GetString("message"))});
  Fill(program, program.Result(), 1);
  program.Describe("npu_assert");
  return absl::OkStatus();
}

absl::Status PlanConcat(sdk::Node node, const std::vector<Access>& operands, Program& program) {
  const int64_t axis = node.GetInt("axis");
  int64_t start = 0;
  for (const Access& part : operands) {
    program.Add("InplaceCopy", Sliced(program.Result(), axis, start, part.view.sizes[axis]), part);
    start += part.view.sizes[axis];
  }
  program.Describe("npu_concat");
  return absl::OkStatus();
}

absl::Status PlanPad(sdk::Node node, const std::vector<Access>& operands, Program& program) {
  const Ints& sizes = operands[0].view.sizes;
  program.Add("InplaceCopy", program.Result(), operands[1]);
  program.Add("InplaceCopy",
              Part(program.Result(), node.GetInts("low"), sizes, Ints(sizes.size(), 1)),
              operands[0]);
  program.Describe("npu_pad");
  return absl::OkStatus();
}

absl::Status PlanUpdateSlice(sdk::Node node, const std::vector<Access>& operands,
                             Program& program) {
  program.Add("InplaceCopy", program.Result(), operands[0]);
  program.Add(
      "InplaceCopy",
      Part(program.Result(), node.GetInts("starts"), operands[1].view.sizes, node.GetInts("steps")),
      operands[1]);
  program.Describe("npu_update_slice");
  return absl::OkStatus();
}

absl::Status PlanGather(sdk::Node node, const std::vector<Access>& operands, Program& program) {
  const Addressing addressing(node, {operands.begin() + 1, operands.end()}, node.result().sizes(),
                              program);
  program.Add("IndexSelect", Reshaped(program, operands[0], addressing.whole), int64_t{1},
              addressing.places, Reshaped(program, program.Result(), addressing.picked));
  program.Describe("aclnnIndexSelect");
  return absl::OkStatus();
}

absl::Status PlanScatter(sdk::Node node, const std::vector<Access>& operands, Program& program) {
  const Addressing addressing(node, {operands.begin() + 2, operands.end()}, operands[1].view.sizes,
                              program);
  const Access updates = Reshaped(program, operands[1], addressing.picked);
  program.Describe("npu_scatter");
  if (node.GetString("kind") == "replace")
    return Replace(operands[0], updates, addressing, program);
  // The half types would round after each term.
  if (node.GetString("kind") != "sum" || IsIn(updates.dtype, Only(GT_F16) | Only(GT_BF16)))
    return Declined();
  // It adds into its first argument, whatever its last.
  const Access sums = Reshaped(program, program.Result(), addressing.whole);
  program.Add("InplaceCopy", program.Result(), operands[0]);
  program.Add("IndexAdd", sums, int64_t{1}, addressing.places, updates, kOne, sums);
  return absl::OkStatus();
}

}  // namespace geartrain::npu
