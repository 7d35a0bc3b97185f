// Discrete Fourier transforms along the last axis. A complex tensor is two real ones.
#include <algorithm>
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

// Gives the type of each operand.
absl::StatusOr<Type> Signal(const Node& node) {
  const Type& type = node.operand_type(0);
  GT_REQUIRE(type.rank() > 0 && MayBeAtMost(1, type.shape.back()), "there are no samples");
  GT_REQUIRE(MayEqual(type, node.operands.back()->type), "the parts must have one type");
  return type;
}

Dim HalfSpectrum(Dim length) { return FloorDiv(length, 2) + 1; }

absl::StatusOr<Types> InferFft(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Type type, Signal(node));
  return Types{type, type};
}

absl::StatusOr<Types> InferRfft(const Node& node) {
  GT_ASSIGN_OR_RETURN(Type type, Signal(node));
  type.shape.back() = HalfSpectrum(type.shape.back()).raw();
  return Types{type, type};
}

absl::StatusOr<Types> InferIrfft(const Node& node) {
  GT_ASSIGN_OR_RETURN(Type type, Signal(node));
  const Dim length = node.Int("length");
  GT_REQUIRE(MayBeAtMost(1, length) && MayEqual(type.shape.back(), HalfSpectrum(length)),
             "the frequencies are not those of ", length, " samples");
  type.shape.back() = length.raw();
  return Types{type};
}

void RelateAllButLast(const Node& node, IndexMap& map) {
  const std::string labels = Letters(node.operand_type(0).rank() - 1) + "*";
  std::ranges::fill(map.operands, labels);
  std::ranges::fill(map.results, labels);
}

OpDef Transform(const char* name, size_t operands, decltype(OpDef::infer) infer,
                std::vector<AttrDef> attrs = {}) {
  return {.name = name,
          .min_operands = operands,
          .max_operands = operands,
          .attrs = std::move(attrs),
          .dtypes = DtypeClass::kFloat,
          .traits = GT_TRAIT_SUMS,
          .infer = infer,
          .relate = RelateAllButLast};
}

}  // namespace

std::vector<OpDef> FourierOps() {
  return {Transform("fft", 2, InferFft), Transform("rfft", 1, InferRfft),
          Transform("irfft", 2, InferIrfft, {{"length", AttrType::kDim}})};
}

}  // namespace geartrain::ops
