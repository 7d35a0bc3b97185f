#include "plugins/simplify/codes.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>

#include "geartrain/kit/quantized.h"

namespace geartrain::simplify {
namespace {

// The scales of smaller groups would take more room than their codes save.
constexpr int64_t kSmallestGroup = 8;

// The scale may come before a product or lookup, or after it.
bool IsScaledWithin(int steps, Value x) {
  return steps > 0 && std::ranges::any_of(x.users(), [&](Node user) {
           if (user.Is("mul")) return true;
           const bool hands_on = user.Has(GT_TRAIT_VIEW | GT_TRAIT_PRODUCT) || user.Is("convert") ||
                                 ((user.Is("sub") || user.Is("gather")) && user.operand(0) == x);
           return hands_on && IsScaledWithin(steps - 1, user.result());
         });
}

bool ChangesPrecision(Node node) {
  return node.Is("convert") && sdk::IsFloat(node.operand(0).dtype()) &&
         sdk::IsFloat(node.result().dtype());
}

// Reads (codes - zero), or the codes alone.
bool MatchSteps(Value x, Dequantized& match) {
  if (x.shape() != match.shape) return false;
  match.zero = x.node().Is("sub") ? x.node().operand(1) : Value();
  if (match.zero) x = x.node().operand(0);
  if (x.shape() != match.shape) return false;
  if (x.node().Is("reshape")) x = x.node().operand(0);
  if (!x.node().Is("convert") || !IsByte(x.node().operand(0).dtype())) return false;
  match.codes = x.node().operand(0);
  return true;
}

// A constant that is broadcast against a weight, or one number for all of it.
class PerWeight {
 public:
  PerWeight(Value constant, const Shape& shape, double otherwise) : otherwise_(otherwise) {
    if (!constant) return;
    elements_.emplace(constant);
    int64_t inner = 1;
    int64_t stride = 1;
    for (int64_t axis = -1; axis >= -std::ssize(shape); --axis) {
      const int64_t size = shape.end()[axis].raw();
      if (constant.dim(axis) != 1) axes_.push_back({inner, size, stride});
      inner *= size;
      stride *= constant.dim(axis).raw();
    }
  }

  // The greatest divisor of `count` such that each so many neighbouring weights share a number.
  int64_t Run(int64_t count) const {
    return axes_.empty() ? count : std::gcd(count, axes_.front().inner);
  }
  bool RepeatsEvery(int64_t count) const {
    return axes_.empty() || count % (axes_.back().inner * axes_.back().size) == 0;
  }
  double At(int64_t weight) const {
    int64_t place = 0;
    for (const Axis& axis : axes_) place += weight / axis.inner % axis.size * axis.stride;
    return elements_ ? (*elements_)[place] : otherwise_;
  }

 private:
  // One along which the number changes. `inner` counts weights, and `stride` numbers.
  struct Axis {
    int64_t inner, size, stride;
  };

  std::optional<Elements> elements_;
  double otherwise_;
  std::vector<Axis> axes_;  // From the last.
};

// The codes by rows, with signed ones raised by 128.
std::vector<uint8_t> UnsignedRows(Value codes, int64_t rows, bool by_columns) {
  const Elements elements(codes);
  const auto* from = reinterpret_cast<const uint8_t*>(elements.data());
  const uint8_t flip = codes.dtype() == GT_I8 ? 0x80 : 0;
  const int64_t depth = elements.size() / rows;
  const int64_t row_step = by_columns ? 1 : depth;
  const int64_t step = by_columns ? rows : 1;
  std::vector<uint8_t> all(elements.size());
  uint8_t* to = all.data();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < depth; ++k) *to++ = from[row * row_step + k * step] ^ flip;
  }
  return all;
}

struct GroupOfCodes {
  explicit GroupOfCodes(std::span<const uint8_t> codes) {
    for (const uint8_t code : codes) {
      least = std::min(least, code);
      most = std::max(most, code);
      sum += code;
    }
  }

  uint8_t least = UINT8_MAX;
  uint8_t most = 0;
  int64_t sum = 0;
};

void PackHalves(std::vector<uint8_t>& codes) {
  const size_t bytes = codes.size() / 2;
  uint8_t* all = codes.data();
  for (size_t i = 0; i < bytes; ++i) all[i] = all[2 * i] | all[2 * i + 1] << 4;
  codes.resize(bytes);
}

}  // namespace

bool WidensCodes(Node node) {
  // From a weight through an integer product to its scale takes five.
  constexpr int kMostSteps = 6;
  if (!node.Is("convert") || !IsByte(node.operand(0).dtype())) return false;
  const gt_dtype dtype = node.result().dtype();
  return (sdk::IsFloat(dtype) || dtype == GT_I32) && IsScaledWithin(kMostSteps, node.result());
}

std::optional<Dequantized> Dequantized::Of(Value x) {
  Dequantized match;
  for (; x.node().Has(GT_TRAIT_VIEW) || ChangesPrecision(x.node()); x = x.node().operand(0)) {
    if (!x.node().Is("convert")) match.views.push_back(x.node());
  }
  std::ranges::reverse(match.views);
  match.shape = x.shape();
  if (!x.node().Is("mul")) return MatchSteps(x, match) ? std::optional(match) : std::nullopt;
  for (const size_t side : {0, 1}) {
    match.scale = x.node().operand(1 - side);
    if (MatchSteps(x.node().operand(side), match)) return match;
  }
  return std::nullopt;
}

Value ConstantBehind(Value x) {
  x = Unbroadcast(x);
  const Node node = x.node();
  if (node.Is("convert") &&
      (sdk::IsHalf(node.operand(0).dtype()) || IsByte(node.operand(0).dtype())) &&
      (x.dtype() == GT_F32 || x.dtype() == GT_F64)) {
    x = node.operand(0);
  }
  return IsConstant(x) ? x : Value();
}

std::optional<CodedRows> CodedRows::Of(const Dequantized& weight, int64_t rows, bool by_columns,
                                       int64_t fewest_bits) {
  const Value scale = weight.scale ? ConstantBehind(weight.scale) : Value();
  const Value zero = weight.zero ? ConstantBehind(weight.zero) : Value();
  if (!IsConstant(weight.codes) || weight.codes.element_count() == 0 || (weight.scale && !scale) ||
      (weight.zero && !zero) || !std::ranges::all_of(weight.shape, &Dim::fixed)) {
    return std::nullopt;
  }
  const PerWeight scales(scale, weight.shape, 1);
  const PerWeight zeros(zero, weight.shape, 0);
  const int64_t depth = weight.codes.element_count() / rows;
  const int64_t size = by_columns ? depth : zeros.Run(scales.Run(depth));
  if (by_columns ? !scales.RepeatsEvery(rows) || !zeros.RepeatsEvery(rows)
                 : size < std::min(depth, kSmallestGroup)) {
    return std::nullopt;
  }

  CodedRows coded = {.rows = rows,
                     .depth = depth,
                     .groups = depth / size,
                     .bits = size % 2 == 0 ? fewest_bits : 8,
                     .codes = UnsignedRows(weight.codes, rows, by_columns),
                     .sums = std::vector<double>(rows)};
  const auto codes_of = [&](int64_t i) { return std::span(coded.codes).subspan(i * size, size); };
  std::vector<GroupOfCodes> groups;
  groups.reserve(rows * coded.groups);
  for (int64_t i = 0; i < rows * coded.groups; ++i) {
    const GroupOfCodes& group = groups.emplace_back(codes_of(i));
    if (group.most - group.least >= 1 << coded.bits) coded.bits = 8;
  }

  const int middle = MiddleCode(coded.bits);
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    const int64_t place = by_columns ? i : i * size;
    const double step = scales.At(place);
    const double zero_code = zeros.At(place) + (weight.codes.dtype() == GT_I8 ? 128 : 0);
    if (!std::isfinite(static_cast<float>(step)) || !std::isfinite(zero_code)) return std::nullopt;
    // The code that becomes the middle one is the zero point, or the nearest that lets all fit.
    const double origin = std::clamp<double>(std::round(zero_code), groups[i].most + 1 - middle,
                                             groups[i].least + middle);
    const int shift = middle - static_cast<int>(origin);
    for (uint8_t& code : shift != 0 ? codes_of(i) : std::span<uint8_t>()) code += shift;
    coded.scales.push_back(step);
    coded.offsets.push_back((origin - zero_code) * step);
    coded.sums[i / coded.groups] +=
        (static_cast<double>(groups[i].sum) - origin * static_cast<double>(size)) * step;
  }
  if (std::ranges::all_of(coded.offsets, [](double offset) { return offset == 0; }))
    coded.offsets.clear();
  if (coded.bits == 4) PackHalves(coded.codes);
  return coded;
}

}  // namespace geartrain::simplify
