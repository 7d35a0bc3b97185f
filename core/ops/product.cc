// The ops that contract operands with each other.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

Shape BatchOf(const Type& type) { return {type.shape.begin(), type.shape.end() - 2}; }

absl::StatusOr<Types> InferMatmul(const Node& node) {
  const Type& a = node.operand_type(0);
  const Type& b = node.operand_type(1);
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_REQUIRE(a.rank() >= 2 && b.rank() >= 2, "both ranks must be at least 2");
  const int64_t swap_a = node.Int("transpose_a");
  const int64_t swap_b = node.Int("transpose_b");
  const Dim depth_a = a.dim(a.rank() - 1 - swap_a);
  const Dim depth_b = b.dim(b.rank() - 2 + swap_b);
  GT_REQUIRE(MayEqual(depth_a, depth_b), "the inner sizes ", depth_a, " and ", depth_b, " differ");
  GT_ASSIGN_OR_RETURN(Shape shape, Broadcast(BatchOf(a), BatchOf(b)));
  shape.push_back(a.shape[a.rank() - 2 + swap_a]);
  shape.push_back(b.shape[b.rank() - 1 - swap_b]);
  return Types{{a.dtype, shape}};
}

void RelateMatmul(const Node& node, IndexMap& map) {
  const Shape batch = BatchOf(node.result_type());
  const std::string labels = Letters(batch.size());
  const std::string row = Letters(1, batch.size());
  const std::string depth = Letters(1, batch.size() + 1);
  const std::string column = Letters(1, batch.size() + 2);
  map.operands[0] = BroadcastLabels(BatchOf(node.operand_type(0)), batch, labels) +
                    (node.Int("transpose_a") != 0 ? depth + row : row + depth);
  map.operands[1] = BroadcastLabels(BatchOf(node.operand_type(1)), batch, labels) +
                    (node.Int("transpose_b") != 0 ? column + depth : depth + column);
  map.results[0] = labels + row + column;
}

absl::StatusOr<gt_dtype> QuantizedResultDtype(const Node& node) {
  const gt_dtype dtype = node.operand_type(0).dtype;
  GT_REQUIRE(IsFloat(dtype) || dtype == GT_I8, "the first operand must be a float or i8");
  GT_REQUIRE(node.Int("x_bits") == 8 || node.Int("x_bits") == 16, "x_bits must be 8 or 16");
  return dtype == GT_I8 ? GT_F32 : dtype;
}

absl::StatusOr<Types> InferQuantizedMatmul(const Node& node) {
  GT_RETURN_IF_ERROR(CheckQuantizedMatrix(node));
  Shape shape = node.operand_type(0).shape;
  shape.back() = node.operand_type(1).shape[0];
  GT_ASSIGN_OR_RETURN(const gt_dtype dtype, QuantizedResultDtype(node));
  return Types{{dtype, shape}};
}

void RelateQuantizedMatmul(const Node& node, IndexMap& map) {
  const size_t leading = node.result_type().rank() - 1;
  const std::string column = Letters(1, leading);
  map.operands[0] = Letters(leading) + "*";
  map.operands[1] = map.operands[2] = column + "*";
  map.results[0] = Letters(leading) + column;
}

int ChannelAxis(const Node& node) {
  return node.Int("channels_last") != 0 ? node.operand_type(0).rank() - 1 : 1;
}

absl::Status CheckConv(const Node& node, const Type& filter) {
  const Type& x = node.operand_type(0);
  GT_REQUIRE(x.rank() >= 3 && filter.rank() == x.rank(),
             "the operands need one rank of at least 3");
  for (const char* name : {"strides", "dilations", "input_dilations"}) {
    GT_RETURN_IF_ERROR(CheckSmallList(node, name, x.rank() - 2, 1));
  }
  for (const char* name : {"low", "high"}) {
    GT_RETURN_IF_ERROR(CheckSmallList(node, name, x.rank() - 2, -kMaxSmall));
  }
  GT_RETURN_IF_ERROR(CheckSmallList(node, "groups", 1, 1));
  const Dim groups = node.Int("groups");
  GT_REQUIRE(MayEqual(Mod(filter.dim(0), groups), 0), groups, " groups do not divide ",
             filter.dim(0), " filters");
  GT_REQUIRE(MayEqual(filter.dim(1) * groups, x.dim(ChannelAxis(node))), "the filter takes ",
             filter.dim(1) * groups, " channels, not ", x.dim(ChannelAxis(node)));
  return absl::OkStatus();
}

absl::StatusOr<Type> Convolved(const Node& node, const Type& filter) {
  GT_RETURN_IF_ERROR(CheckConv(node, filter));
  Type result = node.operand_type(0);
  result.shape[ChannelAxis(node)] = filter.shape[0];
  const int first = ChannelAxis(node) == 1 ? 2 : 1;
  for (int i = 0; i < result.rank() - 2; ++i) {
    const auto at = [&](const char* name) { return Dim(node.Ints(name)[i]); };
    GT_REQUIRE(filter.dim(2 + i) != 0, "the filter's window is empty");
    Dim size = result.dim(first + i);
    if (at("input_dilations") != 1) size = Max((size - 1) * at("input_dilations") + 1, 0);
    result.shape[first + i] = WindowCount(size + at("low") + at("high"), filter.dim(2 + i),
                                          at("strides"), at("dilations"))
                                  .raw();
  }
  return result;
}

absl::StatusOr<Types> InferConv(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_ASSIGN_OR_RETURN(const Type result, Convolved(node, node.operand_type(1)));
  return Types{result};
}

absl::StatusOr<Types> InferQuantizedConv(const Node& node) {
  const Type& codes = node.operand_type(1);
  const Type& scales = node.operand_type(2);
  GT_REQUIRE(codes.dtype == GT_U8 && codes.fixed(), "the codes must be u8, of fixed shape");
  GT_ASSIGN_OR_RETURN(Type result, Convolved(node, codes));
  GT_REQUIRE(IsFloat(scales.dtype) && scales.shape == Shape{codes.shape[0]},
             "the scales must be a float for each output channel");
  GT_ASSIGN_OR_RETURN(result.dtype, QuantizedResultDtype(node));
  return Types{result};
}

absl::StatusOr<Types> InferFilterGradient(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  const Type filter = {node.operand_type(0).dtype, node.Ints("shape")};
  GT_RETURN_IF_ERROR(CheckType(filter));
  GT_ASSIGN_OR_RETURN(const Type result, Convolved(node, filter));
  GT_REQUIRE(MayEqual(result, node.operand_type(1)), "the gradient must be ", result.text());
  return Types{filter};
}

void RelateFilterGradient(const Node& node, IndexMap& map) {
  map.operands[0][0] = map.operands[1][0] = 'a';
  if (node.Int("groups") != 1) return;
  map.operands[0][ChannelAxis(node)] = map.results[0][1] = 'b';
  map.operands[1][ChannelAxis(node)] = map.results[0][0] = 'c';
}

void RelateConv(const Node& node, IndexMap& map) {
  map.operands[0][0] = map.results[0][0] = 'a';
  if (node.Int("groups") != 1) return;
  map.operands[0][ChannelAxis(node)] = map.operands[1][1] = 'b';
  map.results[0][ChannelAxis(node)] = map.operands[1][0] = 'c';
  if (node.operands.size() > 2) map.operands[2][0] = 'c';
}

OperandTraits Factor(const Node& /*node*/, size_t /*index*/) { return {GT_OPERAND_LINEAR, 0}; }

OperandTraits QuantizedFactor(const Node& node, size_t index) {
  return index == 1 ? OperandTraits() : Factor(node, index);
}

}  // namespace

absl::Status CheckQuantizedMatrix(const Node& node) {
  const Type& x = node.operand_type(0);
  const Type& codes = node.operand_type(1);
  const Type& scales = node.operand_type(2);
  const int64_t bits = node.Int("bits");
  GT_REQUIRE(bits == 4 || bits == 8, "bits must be 4 or 8");
  GT_REQUIRE(x.rank() >= 2, "the first operand's rank must be at least 2");
  GT_REQUIRE(codes.dtype == GT_U8 && codes.rank() == 2 && codes.fixed(),
             "the codes must be a u8 matrix of fixed shape");
  GT_REQUIRE(IsFloat(scales.dtype) && scales.rank() == 2 && scales.fixed() &&
                 scales.shape[0] == codes.shape[0],
             "the scales must be a float matrix with as many rows as the codes");
  GT_REQUIRE(codes.shape[1] > 0 && scales.shape[1] > 0 && codes.shape[1] % scales.shape[1] == 0,
             "each scale must have the same number of bytes of codes, and at least one");
  const Dim depth = codes.dim(1) * (8 / bits);
  GT_REQUIRE(MayEqual(x.dim(x.rank() - 1), depth), "the inner sizes ", x.dim(x.rank() - 1), " and ",
             depth, " differ");
  return absl::OkStatus();
}

std::vector<OpDef> ProductOps() {
  constexpr uint32_t kProduct = GT_TRAIT_PRODUCT | GT_TRAIT_SUMS;
  const std::vector<AttrDef> conv = {
      Ints("strides"),
      Ints("dilations"),
      Ints("input_dilations"),
      Dims("low"),
      Dims("high"),
      {"groups", AttrType::kInt, /*optional=*/true, /*default_int=*/1},
      Flag("channels_last")};
  std::vector<AttrDef> with_shape = conv;
  with_shape.push_back(Dims("shape"));
  const AttrDef x_bits = {"x_bits", AttrType::kInt, /*optional=*/true, /*default_int=*/16};
  std::vector<AttrDef> with_x_bits = conv;
  with_x_bits.push_back(x_bits);
  return {
      {.name = "matmul",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {Flag("transpose_a"), Flag("transpose_b")},
       .dtypes = DtypeClass::kNumber,
       .traits = kProduct,
       .infer = InferMatmul,
       .relate = RelateMatmul,
       .operand = Factor},
      {.name = "quantized_matmul",
       .min_operands = 3,
       .max_operands = 3,
       .attrs = {{"bits", AttrType::kInt}, x_bits},
       .dtypes = DtypeClass::kNumber,
       .traits = kProduct | GT_TRAIT_COMPOSITE,
       .infer = InferQuantizedMatmul,
       .relate = RelateQuantizedMatmul,
       .operand = QuantizedFactor},
      {.name = "conv",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = conv,
       .dtypes = DtypeClass::kNumber,
       .traits = kProduct | GT_TRAIT_CONVOLUTION,
       .infer = InferConv,
       .relate = RelateConv,
       .operand = Factor},
      {.name = "quantized_conv",
       .min_operands = 3,
       .max_operands = 3,
       .attrs = with_x_bits,
       .dtypes = DtypeClass::kNumber,
       .traits = kProduct | GT_TRAIT_CONVOLUTION | GT_TRAIT_COMPOSITE,
       .infer = InferQuantizedConv,
       .relate = RelateConv,
       .operand = QuantizedFactor},
      {.name = "filter_gradient",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = with_shape,
       .dtypes = DtypeClass::kFloat,
       .traits = kProduct | GT_TRAIT_CONVOLUTION,
       .infer = InferFilterGradient,
       .relate = RelateFilterGradient,
       .operand = Factor},
  };
}

}  // namespace geartrain::ops
