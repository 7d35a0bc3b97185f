// The ops whose operands broadcast together, and whose result elements are independent.
#include <algorithm>
#include <iterator>

#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

absl::StatusOr<Types> BroadcastOperands(const Node& node, gt_dtype dtype) {
  Shape shape = node.operand_type(0).shape;
  for (size_t i = 1; i < node.operands.size(); ++i) {
    GT_ASSIGN_OR_RETURN(shape, Broadcast(shape, node.operand_type(i).shape));
  }
  return Types{{dtype, shape}};
}

absl::StatusOr<Types> InferArithmetic(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  return BroadcastOperands(node, node.operand_type(0).dtype);
}

absl::StatusOr<Types> InferComparison(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  return BroadcastOperands(node, GT_BOOL);
}

absl::StatusOr<Types> InferSelect(const Node& node) {
  GT_REQUIRE(node.operand_type(0).dtype == GT_BOOL, "the condition must be bool");
  GT_RETURN_IF_ERROR(CheckSameDtype(node, 1));
  return BroadcastOperands(node, node.operand_type(1).dtype);
}

absl::StatusOr<Types> InferConvert(const Node& node) {
  return BroadcastOperands(node, static_cast<gt_dtype>(node.Int("dtype")));
}

absl::StatusOr<Types> InferRandom(const Node& node) {
  const auto dtype = static_cast<gt_dtype>(node.Int("dtype"));
  GT_REQUIRE(node.operand_type(0).dtype == GT_I64, "the key must be i64");
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_REQUIRE(dtype == GT_I64 || dtype == GT_F32, "the result must be i64 or f32");
  return BroadcastOperands(node, dtype);
}

constexpr std::string_view kUnarySpecials[] = {
    "lgamma", "digamma", "erfc", "erfcx", "erfinv", "ndtri", "airy_ai", "i0", "i0e", "i1",
    "i1e",    "j0",      "j1",   "y0",    "y1",     "k0",    "k0e",     "k1", "k1e", "signbit"};
constexpr std::string_view kBinarySpecials[] = {"zeta", "igamma", "igammac", "nextafter"};
constexpr std::string_view kPolynomials[] = {"chebyshev_t", "chebyshev_u", "chebyshev_v",
                                             "chebyshev_w", "hermite_h",   "hermite_he",
                                             "laguerre_l",  "legendre_p"};

absl::StatusOr<Types> InferSpecial(const Node& node) {
  const std::string_view kind = node.String("kind");
  const size_t operands = std::ranges::count(kUnarySpecials, kind) > 0 ? 1 : 2;
  GT_REQUIRE(node.operands.size() == operands, kind, " takes ", operands, " operands");
  return InferArithmetic(node);
}

OperandTraits Linear(const Node& /*node*/, size_t /*index*/) { return {GT_OPERAND_LINEAR}; }
OperandTraits Sensitive(const Node& /*node*/, size_t /*index*/) { return {GT_OPERAND_SENSITIVE}; }

OperandTraits Divisor(const Node& node) {
  if (IsFloat(node.operand_type(0).dtype)) return {GT_OPERAND_SENSITIVE};
  return {GT_OPERAND_SENSITIVE | GT_OPERAND_CHECKED, 1};
}

OperandTraits DivOperand(const Node& node, size_t index) {
  if (index == 1) return Divisor(node);
  return IsFloat(node.operand_type(0).dtype) ? Linear(node, index) : OperandTraits();
}

OperandTraits RemOperand(const Node& node, size_t index) {
  return index == 1 ? Divisor(node) : Sensitive(node, index);
}

OperandTraits SelectOperand(const Node& /*node*/, size_t index) {
  return index == 0 ? OperandTraits() : kAdditive;
}

OperandTraits ConvertOperand(const Node& node, size_t index) {
  return IsFloat(node.result_type().dtype) ? kAdditive : Sensitive(node, index);
}

// A polynomial's degree has a limit.
OperandTraits SpecialOperand(const Node& node, size_t index) {
  if (index == 0 || std::ranges::count(kPolynomials, node.String("kind")) == 0) return {};
  return {GT_OPERAND_CHECKED, 0};
}

OpDef Special() {
  std::vector<std::string_view> kinds(std::begin(kUnarySpecials), std::end(kUnarySpecials));
  std::ranges::copy(kBinarySpecials, std::back_inserter(kinds));
  std::ranges::copy(kPolynomials, std::back_inserter(kinds));
  return {.name = "special",
          .min_operands = 1,
          .max_operands = 2,
          .attrs = {Kind(kinds)},
          .dtypes = DtypeClass::kFloat,
          .traits = GT_TRAIT_ELEMENTWISE | GT_TRAIT_DTYPE_BOUND,
          .infer = InferSpecial,
          .relate = RelateBroadcast,
          .operand = SpecialOperand};
}

struct Group {
  std::vector<const char*> names;
  size_t operands;
  DtypeClass dtypes;
  uint32_t traits = 0;
  decltype(OpDef::operand) operand = nullptr;
  decltype(OpDef::infer) infer = InferArithmetic;
  std::vector<AttrDef> attrs;
};

}  // namespace

std::vector<OpDef> ElementwiseOps() {
  using enum DtypeClass;
  const Group groups[] = {
      {{"neg"}, 1, kNumber, 0, AllAdditive},
      {{"abs"}, 1, kNumber},
      {{"sign"}, 1, kNumber, 0, Sensitive},
      {{"exp", "expm1", "log1p", "sin", "cos", "tan", "tanh", "erf", "sigmoid"}, 1, kFloat},
      {{"log", "sqrt", "rsqrt", "floor", "ceil", "trunc", "round"}, 1, kFloat, 0, Sensitive},
      {{"add"}, 2, kNumber, GT_TRAIT_COMMUTATIVE, AllAdditive},
      {{"sub"}, 2, kNumber, 0, AllAdditive},
      {{"mul"}, 2, kNumber, GT_TRAIT_COMMUTATIVE, Linear},
      {{"div"}, 2, kNumber, 0, DivOperand},
      {{"rem"}, 2, kNumber, 0, RemOperand},
      {{"pow"}, 2, kNumber, 0, Sensitive},
      {{"max", "min"}, 2, kAny, GT_TRAIT_COMMUTATIVE},
      {{"atan2"}, 2, kFloat, 0, Sensitive},
      {{"not"}, 1, kIntegerOrBool},
      {{"and", "or", "xor"}, 2, kIntegerOrBool, GT_TRAIT_COMMUTATIVE},
      {{"shift_left", "shift_right", "gcd"}, 2, kInteger},
      {{"eq", "ne"}, 2, kAny, GT_TRAIT_COMMUTATIVE, Sensitive, InferComparison},
      {{"lt", "le"}, 2, kAny, 0, Sensitive, InferComparison},
      {{"select"}, 3, kAny, GT_TRAIT_MOVES_DATA, SelectOperand, InferSelect},
      {{"convert"},
       1,
       kAny,
       GT_TRAIT_DTYPE_BOUND,
       ConvertOperand,
       InferConvert,
       {{"dtype", AttrType::kDtype}}},
      {{"random"}, 2, kAny, 0, nullptr, InferRandom, {{"dtype", AttrType::kDtype}}},
      {{"gelu"}, 1, kFloat, GT_TRAIT_COMPOSITE, nullptr, InferArithmetic, {Flag("tanh")}},
      {{"log2", "log10"}, 1, kFloat, GT_TRAIT_COMPOSITE, Sensitive},
      {{"silu", "hardsigmoid", "hardswish"}, 1, kFloat, GT_TRAIT_COMPOSITE},
  };
  std::vector<OpDef> defs;
  for (const Group& group : groups) {
    for (const char* name : group.names) {
      defs.push_back({.name = name,
                      .min_operands = group.operands,
                      .max_operands = group.operands,
                      .attrs = group.attrs,
                      .dtypes = group.dtypes,
                      .traits = group.traits | GT_TRAIT_ELEMENTWISE,
                      .infer = group.infer,
                      .relate = RelateBroadcast,
                      .operand = group.operand});
    }
  }
  defs.push_back(Special());
  return defs;
}

}  // namespace geartrain::ops
