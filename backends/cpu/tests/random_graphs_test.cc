// Seeded random graphs through every pass, against the unoptimized reference.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"

namespace geartrain::testing {
namespace {

// Every value has rank 4, so that any op can follow any other.
class RandomGraph {
 public:
  explicit RandomGraph(uint32_t seed) : random_(seed) {
    values_.push_back(
        Leaf("input", {Between(1, 2), Pick(Ints{1, 4, 18}), Between(1, 9), Pick(Ints{1, 6, 20})}));
    using Maker = Value (RandomGraph::*)(const Value&);
    const std::vector<Maker> makers = {
        &RandomGraph::Unary,       &RandomGraph::WithLeaf, &RandomGraph::WithLeaf,
        &RandomGraph::WithEarlier, &RandomGraph::Reshape,  &RandomGraph::Permute,
        &RandomGraph::Slice,       &RandomGraph::Matmul,   &RandomGraph::Conv,
        &RandomGraph::Conv,        &RandomGraph::Pool,     &RandomGraph::Reduce,
        &RandomGraph::Norm,        &RandomGraph::Concat,   &RandomGraph::Attention,
        &RandomGraph::Pad};
    for (int64_t steps = Between(4, 16); steps > 0; --steps) {
      const Value operand = Between(0, 4) == 0 ? Pick(values_) : values_.back();
      const Value made = (this->*Pick(makers))(operand);
      if (Count(made.shape) <= 20000) values_.push_back(made);
    }
    absl::StrAppend(&ir_, "output(", values_.back().name, ")\noutput(", Pick(values_).name, ")\n");
  }

  const std::string& ir() const { return ir_; }

 private:
  struct Value {
    std::string name;
    Ints shape;
  };
  using Names = std::vector<std::string>;

  static int64_t Count(const Ints& shape) {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  }
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }

  Value Leaf(const std::string& op, const Ints& shape) {
    Value value = {absl::StrCat("%v", names_++), shape};
    absl::StrAppend(&ir_, value.name, " = ", op, " : f32", List(shape), "\n");
    return value;
  }
  template <typename... Args>
  Value Node(const Ints& shape, std::string_view format, const Args&... args) {
    return Leaf(absl::Substitute(format, args...), shape);
  }
  std::string Weight(const Ints& shape) { return Leaf("constant {data = random}", shape).name; }
  // Keeps values near 1, so that one tolerance fits all graphs.
  Value Damped(const Value& x, int64_t terms) {
    const Value factor =
        Node({}, "constant {data = [$0]}", 1 / std::sqrt(static_cast<double>(terms)));
    return Node(x.shape, "mul($0, $1)", x.name, factor.name);
  }

  Value Unary(const Value& x) {
    return Node(x.shape, "$0($1)", Pick(Names{"tanh", "neg", "gelu", "silu", "hardswish", "abs"}),
                x.name);
  }
  Value Binary(const Value& x, std::string other) {
    std::string first = x.name;
    if (Between(0, 3) == 0) std::swap(first, other);
    return Node(x.shape, "$0($1, $2)", Pick(Names{"add", "add", "sub", "mul", "max", "min"}), first,
                other);
  }
  Value WithLeaf(const Value& x) {
    Ints shape(x.shape.begin() + Between(0, 4), x.shape.end());
    for (int64_t& size : shape) size = Pick(Ints{1, size});
    return Binary(x, Between(0, 3) == 0 ? Leaf("input", shape).name : Weight(shape));
  }
  Value WithEarlier(const Value& x) {
    std::vector<Value> fitting = values_;
    std::erase_if(fitting, [&](const Value& value) {
      return !std::ranges::equal(value.shape, x.shape,
                                 [](int64_t a, int64_t b) { return a == 1 || a == b; });
    });
    return Binary(x, Pick(fitting).name);
  }
  Value Reshape(const Value& x) {
    Ints shape = x.shape;
    const int64_t from = Between(0, 3);
    const int64_t factor = shape[from] % 2 == 0 ? 2 : shape[from];
    shape[from] /= factor;
    shape[Between(0, 3)] *= factor;
    return Node(shape, "reshape($0) {shape = $1}", x.name, List(shape));
  }
  Value Permute(const Value& x) {
    const Ints order = Pick(
        std::vector<Ints>{{0, 2, 3, 1}, {0, 3, 1, 2}, {0, 2, 1, 3}, {0, 1, 3, 2}, {3, 1, 0, 2}});
    Ints shape;
    for (const int64_t axis : order) shape.push_back(x.shape[axis]);
    return Node(shape, "transpose($0) {permutation = $1}", x.name, List(order));
  }
  Value Slice(const Value& x) {
    const int64_t axis = Between(0, 3);
    if (Between(0, 3) == 0) return Node(x.shape, "reverse($0) {axes = [$1]}", x.name, axis);
    Ints starts(4, 0);
    Ints steps(4, 1);
    Ints shape = x.shape;
    starts[axis] = Between(0, shape[axis] / 2);
    steps[axis] = Between(1, 2);
    shape[axis] = (shape[axis] - starts[axis] - 1) / steps[axis] + 1;
    return Node(shape, "slice($0) {starts = $1, steps = $2, shape = $3}", x.name, List(starts),
                List(steps), List(shape));
  }
  Value Matmul(const Value& x) {
    Ints shape = x.shape;
    const bool by_itself = Between(0, 3) == 0;
    shape[3] = by_itself ? shape[2] : Pick(Ints{1, 6, 20, x.shape[3]});
    const std::string other = by_itself ? x.name : Weight({shape[3], x.shape[3]});
    return Damped(Node(shape, "matmul($0, $1) {transpose_b = 1}", x.name, other), x.shape[3]);
  }
  Value Conv(const Value& x) {
    const int64_t groups = Pick(Ints{1, 1, x.shape[1]});
    const int64_t taps = Pick(Ints{1, 3});
    const int64_t stride = Pick(Ints{1, 1, 2});
    const Ints shape = {x.shape[0], groups > 1 ? groups : Pick(Ints{1, 18, x.shape[1]}),
                        (x.shape[2] - 1) / stride + 1, (x.shape[3] - 1) / stride + 1};
    const Ints filter = {shape[1], x.shape[1] / groups, taps, taps};
    const std::string weight = Weight(filter);
    return Damped(
        Node(shape,
             "conv($0, $1) {groups = $2, strides = [$3, $3], low = [$4, $4], high = [$4, $4], "
             "dilations = [1, 1], input_dilations = [1, 1]}",
             x.name, weight, groups, stride, taps / 2),
        Count(filter) / filter[0]);
  }
  Value Pool(const Value& x) {
    return Node(x.shape,
                "window_reduce($0) {kind = \"max\", window = [1, 1, 2, 3], strides = [1, 1, 1, 1], "
                "dilations = [1, 1, 1, 1], low = [0, 0, 1, 1], high = [0, 0, 0, 1]}",
                x.name);
  }
  Value Reduce(const Value& x) {
    const Ints axes = Pick(std::vector<Ints>{{0}, {1}, {3}, {2, 3}, {0, 2}});
    Ints shape = x.shape;
    for (const int64_t axis : axes) shape[axis] = 1;
    return Node(shape, "reduce($0) {kind = \"$1\", axes = $2}", x.name, Pick(Names{"mean", "max"}),
                List(axes));
  }
  Value Norm(const Value& x) {
    if (Between(0, 1) == 0) return Node(x.shape, "softmax($0) {axis = $1}", x.name, Between(0, 3));
    return Node(x.shape, "layer_norm($0, $1, $1) {epsilon = 0.1}", x.name, Weight({x.shape[3]}));
  }
  Value Concat(const Value& x) {
    const int64_t axis = Between(0, 3);
    Ints shape = x.shape;
    shape[axis] *= 2;
    return Node(shape, "concat($0, $1) {axis = $2}", x.name, Unary(x).name, axis);
  }
  Value Pad(const Value& x) {
    const Ints shape = {x.shape[0], x.shape[1], x.shape[2] + 1, x.shape[3] + 2};
    const Value fill = Node({}, "constant {data = [$0]}", Between(0, 1));
    return Node(shape, "pad($0, $1) {low = [0, 0, 0, 1], high = [0, 0, 1, 1]}", x.name, fill.name);
  }
  Value Attention(const Value& x) {
    const Value keys = Unary(x);
    return Node(x.shape, "attention($0, $1, $0) {scale = 0.1, causal = $2}", x.name, keys.name,
                Between(0, 1));
  }

  std::mt19937 random_;
  std::string ir_;
  std::vector<Value> values_;
  int names_ = 0;
};

TEST_P(CpuTest, RandomGraphsMatchTheReference) {
  // Each instruction set gets graphs of its own.
  const uint32_t first_seed = static_cast<uint32_t>(GetParam()[3]) * 100000;
  for (uint32_t seed = first_seed; seed < first_seed + 300; ++seed) {
    const RandomGraph graph(seed);
    ASSERT_TRUE(MatchesReference(graph.ir(), {.device = "cpu", .passes = true, .threads = 2}, 1e-4))
        << "seed " << seed << "\n"
        << graph.ir();
  }
}

}  // namespace
}  // namespace geartrain::testing
