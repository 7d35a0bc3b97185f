// A weight that is (codes - zero) * scale goes to `quantized_matmul` or `quantized_conv` as codes.
// Where the activations are dequantized codes too, the product takes theirs, so that its sums are
// exact. Neither op knows zero points, which become corrections after it.
#include "plugins/simplify/quantized.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "geartrain/kit/elements.h"
#include "geartrain/kit/quantized.h"
#include "plugins/simplify/codes.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

bool IsOneNumber(Value x) { return !x || WithoutOnes(Unbroadcast(x).shape()).empty(); }

// The number that x holds everywhere, or `otherwise` if x is null.
std::optional<double> KnownNumber(Value x, double otherwise) {
  if (!x) return otherwise;
  const Value constant = ConstantBehind(x);
  return constant ? ScalarValue(constant) : std::nullopt;
}

// The weight as the rows that `x` has along its first axis, or along its last.
std::optional<CodedRows> RowsOf(Value x, const Dequantized& weight, bool by_columns,
                                int64_t fewest_bits) {
  if (!x.fixed()) return std::nullopt;
  const int64_t rows = x.dim(by_columns ? -1 : 0).raw();
  std::vector<Node> views = weight.views;
  if (!views.empty() && views.back().Is("transpose") && x.rank() == 2) {
    by_columns = by_columns != (views.back().GetInts("permutation")[0] == 1);
    views.pop_back();
  }
  if (!std::ranges::all_of(views, [](Node view) { return view.Is("reshape"); })) return {};
  return CodedRows::Of(weight, rows, by_columns, fewest_bits);
}

// Builds the constants that stand for one weight.
class StoredWeight {
 public:
  StoredWeight(Builder& builder, MadeBuffers& made, const Dequantized& source, CodedRows coded)
      : builder_(builder),
        made_(made),
        source_(source.codes.node().GetBuffer("data")),
        narrow_scales_(source.scale && ConstantBehind(source.scale).dtype() == GT_BF16),
        coded_(std::move(coded)) {}

  const CodedRows& coded() const { return coded_; }
  Shape PerGroup() const { return {coded_.rows, coded_.groups}; }

  Value Codes(const Shape& shape) { return Shared(GT_U8, shape, coded_.codes); }
  Value CodeMatrix() { return Codes({coded_.rows, coded_.depth * coded_.bits / 8}); }
  Value Scales(const Shape& shape, double factor = 1) {
    return Floats(narrow_scales_ && factor == 1 ? GT_BF16 : GT_F32, shape, coded_.scales, factor);
  }
  Value Offsets(double factor = 1) { return Floats(GT_F32, PerGroup(), coded_.offsets, factor); }
  Value Sums(const Shape& shape, double factor) {
    return Floats(GT_F32, shape, coded_.sums, factor);
  }

 private:
  Value Floats(gt_dtype dtype, const Shape& shape, const std::vector<double>& numbers,
               double factor) {
    const size_t size = gt_dtype_size(dtype);
    std::vector<uint8_t> bytes(numbers.size() * size);
    for (size_t i = 0; i < numbers.size(); ++i)
      StoreFromDouble(dtype, numbers[i] * factor, &bytes[i * size]);
    return Shared(dtype, shape, bytes);
  }

  Value Shared(gt_dtype dtype, const Shape& shape, const std::vector<uint8_t>& bytes) {
    for (auto [known, end] = made_.equal_range(source_.raw()); known != end; ++known) {
      const sdk::Buffer& buffer = known->second;
      if (buffer.size() == bytes.size() &&
          std::memcmp(buffer.data(), bytes.data(), bytes.size()) == 0) {
        return builder_.Constant(dtype, shape, buffer);
      }
    }
    const Value constant = builder_.Constant(dtype, shape, bytes);
    if (constant) made_.emplace(source_.raw(), constant.node().GetBuffer("data"));
    return constant;
  }

  Builder& builder_;
  MadeBuffers& made_;
  sdk::Buffer source_;
  bool narrow_scales_;
  CodedRows coded_;
};

// What a product reads in place of activations, which are (x - zero) * scale. A number that is
// known goes into the weight's constants, and has no value.
struct Activations {
  Value x;
  double known_zero = 0;
  double known_scale = 1;
  Value zero;
  Value scale;
};

// Whether the views leave each row with a scale and zero point of its own.
bool KeepsRows(const Dequantized& x) {
  return x.scale.dim(-1) == 1 && x.zero.dim(-1) == 1 && std::ranges::all_of(x.views, [](Node view) {
           return view.Is("reshape") && view.result().dim(-1) == view.operand(0).dim(-1);
         });
}

// Takes the codes of `x`, as i8, if it has one scale for all or, with `by_rows`, for each row.
Activations ActivationsOf(Builder& builder, Value x, bool by_rows) {
  const std::optional<Dequantized> match = Dequantized::Of(x);
  if (!match || !((IsOneNumber(match->scale) && IsOneNumber(match->zero)) ||
                  (by_rows && KeepsRows(*match)))) {
    return {x};
  }
  const auto for_each_row = [&](Value numbers) {
    if (IsOneNumber(numbers))
      return builder.Convert(builder.Reshape(Unbroadcast(numbers), {}), GT_F32);
    Shape before = match->shape;
    Shape after = x.shape();
    before.back() = after.back() = 1;
    return builder.Reshape(builder.Broadcast(builder.Convert(numbers, GT_F32), before), after);
  };
  Activations found = {match->codes};
  if (found.x.dtype() == GT_U8) {
    const Value lowered = builder.Op("xor", {found.x, builder.Scalar(GT_U8, 0x80)});
    found = {builder.Convert(lowered, GT_I8), -128};
  }
  found.x = builder.Reshape(found.x, match->shape);
  for (const Node view : match->views) found.x = Builder::First(builder.Clone(view, {found.x}));

  if (const std::optional<double> zero = KnownNumber(match->zero, 0)) {
    found.known_zero += *zero;
  } else {
    found.zero = for_each_row(match->zero);
    if (found.known_zero != 0)
      found.zero = builder.Op("add", {found.zero, builder.Scalar(GT_F32, found.known_zero)});
    found.known_zero = 0;
  }
  if (const std::optional<double> scale = KnownNumber(match->scale, 1)) {
    found.known_scale = *scale;
  } else {
    found.scale = for_each_row(match->scale);
  }
  return found;
}

// x - zero, in float32.
Value StepsOf(Builder& builder, const Activations& from) {
  return builder.Op("sub", {builder.Convert(from.x, GT_F32),
                            from.zero ? from.zero : builder.Scalar(GT_F32, from.known_zero)});
}

// Takes off what the zero point added to the sums. `outputs` is the shape of one number for each.
Value WithoutZero(Builder& builder, Value sums, const Activations& from, StoredWeight& weight,
                  const Shape& outputs) {
  if (from.zero) {
    const Value excess = builder.Op("mul", {from.zero, weight.Sums(outputs, from.known_scale)});
    return builder.Op("sub", {sums, excess});
  }
  if (from.known_zero == 0) return sums;
  return builder.Op("add", {sums, weight.Sums(outputs, -from.known_zero * from.known_scale)});
}

Value Finished(Builder& builder, Value sums, const Activations& from, gt_dtype dtype) {
  return builder.Convert(from.scale ? builder.Op("mul", {sums, from.scale}) : sums, dtype);
}

// What the offsets add: each is multiplied by the sum of its group's activations.
Value ProductWithOffsets(Builder& builder, const Activations& from, StoredWeight& weight) {
  const CodedRows& coded = weight.coded();
  Shape shape = from.x.shape();
  shape.back() = coded.groups;
  Shape grouped = shape;
  grouped.emplace_back(coded.depth / coded.groups);
  const Value totals = builder.Op("reduce", {builder.Reshape(StepsOf(builder, from), grouped)},
                                  {{"kind", "sum"}, {"axes", from.x.rank()}});
  return builder.Op("matmul", {builder.Reshape(totals, shape), weight.Offsets(from.known_scale)},
                    {{"transpose_b", 1}});
}

// Whether an integer product is of bytes as they are, and too shallow to wrap around.
bool SumsBytes(Node matmul, const Dequantized& right) {
  constexpr int64_t kDeepest = INT32_MAX / (UINT8_MAX * UINT8_MAX);
  const std::optional<Dequantized> left = Dequantized::Of(matmul.operand(0));
  const Dim depth = matmul.operand(1).dim(matmul.GetFlag("transpose_b") ? 1 : 0);
  return left && !left->scale && !left->zero && !right.scale && !right.zero &&
         depth.upper_bound() <= kDeepest;
}

// Whether `excess` is what the sums gain if signed activations are raised by 128. A file has that
// form when it was exported on a processor whose instructions want unsigned activations.
bool UndoesRaising(Value excess, Node matmul, const CodedRows& coded) {
  const std::optional<Dequantized> left = Dequantized::Of(matmul.operand(0));
  excess = Unbroadcast(excess);
  if (!left || left->codes.dtype() != GT_U8 || !IsConstant(excess) ||
      excess.element_count() != coded.rows || excess.dim(-1) != coded.rows) {
    return false;
  }
  const Elements numbers(excess);
  for (int64_t row = 0; row < coded.rows; ++row) {
    const double offset = coded.offsets.empty() ? 0 : coded.offsets[row];
    if (numbers[row] != 128 * (coded.sums[row] + offset * static_cast<double>(coded.depth)))
      return false;
  }
  return true;
}

// Gives the product, less `excess` if there is one.
Value MultiplyByCodes(Builder& builder, Node matmul, gt_dtype dtype, MadeBuffers& made,
                      Value excess = {}) {
  const Value matrix = matmul.operand(1);
  const std::optional<Dequantized> source = Dequantized::Of(matrix);
  if (!source || matrix.rank() != 2) return {};
  Value x = matmul.operand(0);
  if (!sdk::IsFloat(x.dtype()) && !SumsBytes(matmul, *source)) return {};
  std::optional<CodedRows> coded = RowsOf(matrix, *source, !matmul.GetFlag("transpose_b"), 4);
  if (!coded || (excess && !UndoesRaising(excess, matmul, *coded))) return {};
  StoredWeight weight(builder, made, *source, *std::move(coded));

  if (matmul.GetFlag("transpose_a")) {
    Ints order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[x.rank() - 1], order[x.rank() - 2]);
    x = builder.Transpose(x, order);
    if (!x) return {};
  }
  Activations from = ActivationsOf(builder, x, /*by_rows=*/true);
  if (excess) from.known_zero = 0;
  const bool has_offsets = !weight.coded().offsets.empty();
  if (has_offsets && sdk::IsFloat(from.x.dtype())) from.x = builder.Convert(from.x, GT_F32);
  Value sums =
      builder.Op("quantized_matmul",
                 {from.x, weight.CodeMatrix(), weight.Scales(weight.PerGroup(), from.known_scale)},
                 {{"bits", weight.coded().bits}});
  sums = WithoutZero(builder, sums, from, weight, {weight.coded().rows});
  if (has_offsets) sums = builder.Op("add", {sums, ProductWithOffsets(builder, from, weight)});
  return Finished(builder, sums, from, dtype);
}

// Pads the codes with their zero point, or gives null if that cannot be done.
Value PaddedCodes(Builder& builder, Node conv, const Activations& from) {
  std::vector<sdk::Attr> sides;
  for (const char* side : {"low", "high"}) {
    Shape padding = conv.GetDims(side);
    if (std::ranges::any_of(padding, [](Dim size) { return size.lower_bound() < 0; })) return {};
    padding.insert(conv.GetFlag("channels_last") ? padding.end() : padding.begin(), 0);
    padding.insert(padding.begin(), 0);
    sides.emplace_back(side, padding);
  }
  if (from.zero || from.known_zero != std::clamp<double>(std::round(from.known_zero), -128, 127))
    return {};
  return builder.Op("pad", {from.x, builder.Scalar(GT_I8, from.known_zero)}, sides);
}

Value ConvolveWithCodes(Builder& builder, Node conv, MadeBuffers& made) {
  const Value filter = conv.operand(1);
  const std::optional<Dequantized> source = Dequantized::Of(filter);
  std::optional<CodedRows> coded = source ? RowsOf(filter, *source, false, 8) : std::nullopt;
  if (!source || !coded || coded->groups != 1 || !coded->offsets.empty()) return {};
  StoredWeight weight(builder, made, *source, *std::move(coded));

  // Grouped convolutions are computed in float32, where a zero point is best taken off first.
  const bool is_dense =
      conv.GetInt("groups") == 1 && WithoutOnes(conv.GetDims("input_dilations")).empty();
  Activations from = is_dense ? ActivationsOf(builder, conv.operand(0), /*by_rows=*/false)
                              : Activations{conv.operand(0)};
  const Ints none(filter.rank() - 2, 0);
  Ints low = conv.GetInts("low");
  Ints high = conv.GetInts("high");
  if ((from.zero || from.known_zero != 0) && (low != none || high != none)) {
    if (const Value padded = PaddedCodes(builder, conv, from)) {
      from.x = padded;
      low = high = none;
    } else {
      from = {.x = StepsOf(builder, from), .known_scale = from.known_scale, .scale = from.scale};
    }
  }
  std::vector<sdk::Attr> attrs = {{"low", low}, {"high", high}};
  for (const char* name : {"strides", "dilations", "input_dilations", "groups", "channels_last"})
    attrs.emplace_back(name, conv.GetInts(name));
  const Value sums = builder.Op(
      "quantized_conv",
      {from.x, weight.Codes(filter.shape()), weight.Scales({filter.dim(0)}, from.known_scale)},
      attrs);
  Shape outputs(conv.GetFlag("channels_last") ? 1 : filter.rank() - 1, 1);
  outputs[0] = filter.dim(0);
  return Finished(builder, WithoutZero(builder, sums, from, weight, outputs), from,
                  conv.result().dtype());
}

// Dequantizes only the rows that are looked up.
Value LookUpCodes(Builder& builder, Node gather, MadeBuffers& made) {
  const Value table = gather.operand(0);
  if (gather.GetInt("axis") != 0 || gather.operand_count() != 2 || table.rank() != 2) return {};
  const std::optional<Dequantized> source = Dequantized::Of(table);
  std::optional<CodedRows> coded = source ? RowsOf(table, *source, false, 4) : std::nullopt;
  if (!source || !coded) return {};
  StoredWeight weight(builder, made, *source, *std::move(coded));
  const auto look_up = [&](Value rows) {
    return Builder::First(builder.Clone(gather, {rows, gather.operand(1)}));
  };
  const Value codes = look_up(weight.CodeMatrix());
  const Value scales = look_up(weight.Scales(weight.PerGroup()));
  if (!builder.status().ok()) return {};
  Value rows = Dequantize(builder, codes, scales, weight.coded().bits, GT_F32);
  if (!weight.coded().offsets.empty()) {
    Shape shape = scales.shape();
    shape.emplace_back(1);
    const Value offsets = builder.Reshape(look_up(weight.Offsets()), shape);
    shape.back() = weight.coded().depth / weight.coded().groups;
    rows = builder.Op("add", {builder.Reshape(rows, shape), offsets});
  }
  return builder.Convert(builder.Reshape(rows, gather.result().shape()), table.dtype());
}

// A model corrects for its own zero points with these. Folding would widen the whole weight first.
Value SumRowsOfCodes(Builder& builder, Node reduce) {
  const Value x = reduce.operand(0);
  if (x.dtype() != GT_I64 || !x.node().Is("convert") || reduce.GetString("kind") != "sum" ||
      reduce.GetInts("axes") != Ints{x.rank() - 1}) {
    return {};
  }
  const Value codes = x.node().operand(0);
  if (codes.dtype() != GT_I8 || !IsConstant(codes)) return {};
  const auto* row = reinterpret_cast<const int8_t*>(Elements(codes).data());
  const int64_t depth = x.dim(-1).raw();
  std::vector<int64_t> sums(reduce.result().element_count());
  for (int64_t& sum : sums) {
    sum = std::accumulate(row, row + depth, int64_t{0});
    row += depth;
  }
  return builder.Constant(GT_I64, reduce.result().shape(), sums);
}

}  // namespace

// A product reads the transpose for nothing, where folding would copy the weight.
Value SinkTransposeOfCodes(Builder& builder, Node node) {
  if (!node.Is("convert")) return {};
  const Node transpose = node.operand(0).node();
  if (!transpose.Is("transpose") || !IsConstant(transpose.operand(0)) || !WidensCodes(node))
    return {};
  return Builder::First(
      builder.Clone(transpose, {builder.Convert(transpose.operand(0), node.result().dtype())}));
}

Value UseQuantizedWeights(Builder& builder, Node node, MadeBuffers& made) {
  if (node.Is("reduce")) return SumRowsOfCodes(builder, node);
  const gt_dtype dtype = node.result().dtype();
  if (dtype != GT_F32 && !sdk::IsHalf(dtype)) return {};
  if (node.Is("matmul")) return MultiplyByCodes(builder, node, dtype, made);
  if (node.Is("conv")) return ConvolveWithCodes(builder, node, made);
  if (node.Is("gather")) return LookUpCodes(builder, node, made);
  // float32 does not hold every integer sum, so such a product is taken where it is converted.
  const Value sums = node.Is("convert") ? node.operand(0) : Value();
  if (sums.dtype() != GT_I32) return {};
  const bool is_lessened = sums.node().Is("sub");
  const Node product = is_lessened ? sums.node().operand(0).node() : sums.node();
  if (!product.Is("matmul") || product.result().shape() != sums.shape()) return {};
  return MultiplyByCodes(builder, product, dtype, made,
                         is_lessened ? sums.node().operand(1) : Value());
}

}  // namespace geartrain::simplify
