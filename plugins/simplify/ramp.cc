#include "plugins/simplify/ramp.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <utility>
#include <vector>

namespace geartrain::simplify {
namespace {

// With these limits no sum wraps around, since no tensor has 2^56 bytes.
constexpr int64_t kLargestStart = int64_t{1} << 32;
constexpr int64_t kSteepestSlope = 64;

// Empty where an axis is only taken to have the size that the shape gives it.
std::optional<Ramp> Widened(std::optional<Ramp> ramp, const Shape& shape) {
  if (!ramp) return std::nullopt;
  const size_t added = shape.size() - ramp->shape.size();
  for (size_t axis = 0; axis < ramp->shape.size(); ++axis) {
    if (ramp->shape[axis] != 1 && ramp->shape[axis] != shape[added + axis]) return std::nullopt;
  }
  ramp->slopes.insert(ramp->slopes.begin(), added, 0);
  ramp->shape = shape;
  return ramp;
}

class RampReader {
 public:
  std::optional<Ramp> Read(Value x) {
    if (x.dtype() != GT_I64 || --visits_left_ < 0) return std::nullopt;
    std::optional<Ramp> ramp = ReadNode(x.node());
    if (!ramp || !ramp->start.valid()) return std::nullopt;
    for (size_t axis = 0; axis < ramp->shape.size(); ++axis) {
      if (ramp->shape[axis] == 1) ramp->slopes[axis] = 0;
      if (std::abs(ramp->slopes[axis]) > kSteepestSlope) return std::nullopt;
    }
    return ramp;
  }

  std::optional<Ramp> ReadSum(Node node, int64_t sign) {
    const Shape shape = node.result().shape();
    std::optional<Ramp> sum = Widened(Read(node.operand(0)), shape);
    if (!sum) return std::nullopt;
    const std::optional<Ramp> term = Widened(Read(node.operand(1)), shape);
    if (!term) return std::nullopt;
    sum->start = sum->start + term->start * sign;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      sum->slopes[axis] += sign * term->slopes[axis];
    return sum;
  }

 private:
  std::optional<Ramp> ReadNode(Node node) {
    if (node.Is("constant")) return ReadConstant(node.result());
    if (node.Is("iota")) return Ramp{node.result().shape(), 0, {1}};
    if (node.Is("size")) return Ramp{{}, node.GetInt("value"), {}};
    if (node.Is("add") || node.Is("sub")) return ReadSum(node, node.Is("add") ? 1 : -1);
    if (node.Is("broadcast")) return Widened(Read(node.operand(0)), node.result().shape());
    if (node.Is("reshape")) return ReadReshape(node);
    if (node.Is("slice")) return ReadSlice(node);
    return node.Is("concat") ? ReadConcat(node) : std::nullopt;
  }

  static std::optional<Ramp> ReadConstant(Value x) {
    const std::optional<Range> range = MatchRange(x);
    if (!range || range->start > kLargestStart || range->start < -kLargestStart)
      return std::nullopt;
    Ramp ramp = {x.shape(), range->start, Ints(x.rank(), 0)};
    if (range->count > 1) ramp.slopes[x.rank() + range->axis] = 1;
    return ramp;
  }

  std::optional<Ramp> ReadReshape(Node node) {
    const std::optional<Ramp> source = Read(node.operand(0));
    const Shape shape = node.result().shape();
    if (!source || WithoutOnes(source->shape) != WithoutOnes(shape)) return std::nullopt;
    Ramp ramp = {shape, source->start, Ints(shape.size(), 0)};
    size_t from = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      while (source->shape[from] == 1) ++from;
      ramp.slopes[axis] = source->slopes[from++];
    }
    return ramp;
  }

  std::optional<Ramp> ReadSlice(Node node) {
    std::optional<Ramp> ramp = Read(node.operand(0));
    if (!ramp) return std::nullopt;
    const Shape starts = node.GetDims("starts");
    const Ints steps = node.GetInts("steps");
    ramp->shape = node.result().shape();
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      ramp->start = ramp->start + starts[axis] * ramp->slopes[axis];
      ramp->slopes[axis] *= steps[axis];
    }
    return ramp;
  }

  // Each part must go on where the last one ended.
  std::optional<Ramp> ReadConcat(Node node) {
    const int64_t axis = node.GetInt("axis");
    std::vector<Ramp> parts;
    int64_t slope = 0;
    for (const Value operand : node.operands()) {
      std::optional<Ramp> part = Read(operand);
      if (!part) return std::nullopt;
      if (part->shape[axis] != 1) slope = part->slopes[axis];
      parts.push_back(*std::move(part));
    }
    Ramp whole = {node.result().shape(), parts[0].start, parts[0].slopes};
    whole.slopes[axis] = slope;
    Dim next = whole.start;
    for (Ramp& part : parts) {
      if (part.shape[axis] == 1) part.slopes[axis] = slope;
      if (part.start != next || part.slopes != whole.slopes) return std::nullopt;
      next = next + part.shape[axis] * slope;
    }
    return whole;
  }

  int visits_left_ = 64;
};

}  // namespace

std::optional<Ramp> Ramp::Of(Value x) { return RampReader().Read(x); }

std::optional<Ramp> Ramp::OfDifference(Node node) { return RampReader().ReadSum(node, -1); }

Dim Ramp::Least() const {
  Dim least = start;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    least = least + (shape[axis] - 1) * std::min<int64_t>(slopes[axis], 0);
  return least;
}

Dim Ramp::Most() const {
  Dim most = start;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    most = most + (shape[axis] - 1) * std::max<int64_t>(slopes[axis], 0);
  return most;
}

std::optional<int64_t> Ramp::CountingAxis() const {
  const auto one = std::ranges::find(slopes, 1);
  if (one == slopes.end() || std::ranges::count(slopes, 0) != std::ssize(slopes) - 1)
    return std::nullopt;
  return one - slopes.end();
}

bool Ramp::IsFlat() const { return std::ranges::count(slopes, 0) == std::ssize(slopes); }

}  // namespace geartrain::simplify
