// Simplified graphs must compute what the original ones do, whatever the rules meet.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

using Ints = std::vector<int64_t>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::string List(const Ints& ints) { return absl::StrCat("[", absl::StrJoin(ints, ", "), "]"); }

int64_t Count(const Ints& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

// Builds a graph of float64 values. Its numbers are small integers, so even reassociated sums are
// exact; with `special` there are no sums, but NaN, infinities and negative zeros.
class RandomGraph {
 public:
  RandomGraph(uint32_t seed, bool special) : random_(seed), special_(special) {
    Leaf({2, 1, 3});
    for (int i = 0; i < 14; ++i) Grow();
    for (const size_t back : {1, 2, 5}) {
      absl::StrAppend(&ir_, "output(", values_[values_.size() - back].name, ")\n");
    }
  }

  const std::string& ir() const { return ir_; }
  const Tensors& inputs() const { return inputs_; }

 private:
  struct Value {
    std::string name;
    Ints shape;
  };

  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }

  std::vector<double> Numbers(const Ints& shape, bool uniform) {
    constexpr double kNumbers[] = {0, 1, 1, -1, 2, 3, -0.0, -0.0, kInf, -kInf, kNan};
    std::vector<double> numbers(Count(shape));
    for (size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] =
          uniform && i > 0 ? numbers[0] : kNumbers[Below(special_ ? std::size(kNumbers) : 6)];
    }
    return numbers;
  }

  std::string Define(std::string_view text) {
    std::string name = absl::StrCat("%v", names_++);
    absl::StrAppend(&ir_, name, " = ", text, "\n");
    return name;
  }

  template <typename... Pieces>
  std::string Add(const Ints& shape, const Pieces&... pieces) {
    values_.push_back({Define(absl::StrCat(pieces..., " : f64", List(shape))), shape});
    return values_.back().name;
  }

  std::string Leaf(const Ints& shape) {
    if (Below(3) == 0) {
      inputs_.push_back({GT_F64, shape, Numbers(shape, false)});
      return Add(shape, "input");
    }
    const auto append = [](std::string* text, double number) {
      absl::StrAppend(text, number, number == 0 ? ".0" : "");
    };
    return Add(shape, "constant {data = [",
               absl::StrJoin(Numbers(shape, Below(2) == 0), ", ", append), "]}");
  }

  // A value that broadcasts to `shape`.
  std::string Companion(Ints shape) {
    const Value& old = values_[Below(values_.size())];
    if (old.shape == shape) return old.name;
    shape.erase(shape.begin(), shape.begin() + Below(shape.size() + 1));
    for (int64_t& size : shape) size = Below(2) == 0 ? 1 : size;
    return Leaf(shape);
  }

  void Grow() {
    using Step = void (RandomGraph::*)(const Value&);
    constexpr Step kSteps[] = {&RandomGraph::Binary,    &RandomGraph::Binary,
                               &RandomGraph::Select,    &RandomGraph::Reshape,
                               &RandomGraph::Transpose, &RandomGraph::Broadcast,
                               &RandomGraph::Slice,     &RandomGraph::Gather,
                               &RandomGraph::Concat,    &RandomGraph::Matmul};
    // Mostly the latest value, since rules match chains.
    const Value x = Below(4) == 0 ? values_[Below(values_.size())] : values_.back();
    if (x.shape.empty()) return Broadcast(x);
    if (Count(x.shape) > 100 || x.shape.size() > 4) return Slice(x);
    (this->*kSteps[Below(std::size(kSteps) - (special_ ? 1 : 0))])(x);
  }

  void Binary(const Value& x) {
    constexpr const char* kOps[] = {"add", "sub", "mul", "div"};
    const char* op = kOps[Below(special_ ? 4 : 3)];
    std::string a = x.name;
    std::string b = Companion(x.shape);
    if (Below(3) == 0) std::swap(a, b);
    Add(x.shape, op, "(", a, ", ", b, ")");
  }

  void Select(const Value& x) {
    const std::string other = Companion(x.shape);
    std::string condition = Define(absl::StrCat("lt(", other, ", ", Companion(x.shape), ")"));
    if (Below(2) == 0) condition = Define(absl::StrCat("not(", condition, ")"));
    const std::string negated = Add(x.shape, "neg(", x.name, ")");
    Add(x.shape, "select(", condition, ", ", negated, ", ", other, ")");
  }

  void Reshape(const Value& x) {
    Ints shape = x.shape;
    if (Below(2) == 0) std::erase(shape, 1);
    if (Below(2) == 0) shape.insert(shape.begin() + Below(shape.size() + 1), 1);
    if (Below(3) == 0) std::shuffle(shape.begin(), shape.end(), random_);
    Add(shape, "reshape(", x.name, ") {shape = ", List(shape), "}");
  }

  void Transpose(const Value& x) {
    Ints permutation(x.shape.size());
    std::iota(permutation.begin(), permutation.end(), 0);
    std::shuffle(permutation.begin() + Below(permutation.size()), permutation.end(), random_);
    Ints shape;
    for (const int64_t axis : permutation) shape.push_back(x.shape[axis]);
    Add(shape, "transpose(", x.name, ") {permutation = ", List(permutation), "}");
  }

  void Broadcast(const Value& x) {
    Ints shape = x.shape;
    if (shape.empty() || Below(2) == 0) shape.insert(shape.begin(), 1);
    for (int64_t& size : shape) size = size == 1 ? 1 + Below(3) : size;
    Add(shape, "broadcast(", x.name, ") {shape = ", List(shape), "}");
  }

  void Slice(const Value& x) {
    Ints starts;
    Ints steps;
    Ints shape;
    for (const int64_t size : x.shape) {
      const bool whole = Below(2) == 0;
      starts.push_back(whole ? 0 : Below(size));
      steps.push_back(whole ? 1 : 1 + Below(2));
      shape.push_back((size - starts.back() - 1) / steps.back() + 1);
    }
    Add(shape, "slice(", x.name, ") {starts = ", List(starts), ", shape = ", List(shape),
        ", steps = ", List(steps), "}");
  }

  void Gather(const Value& x) {
    const int64_t axis = Below(x.shape.size());
    const int64_t size = x.shape[axis];
    Ints shape = x.shape;
    shape[axis] = 1 + Below(size);
    Ints places(shape[axis]);
    std::iota(places.begin(), places.end(), Below(2 * size - shape[axis] + 1) - size);
    const std::string index =
        Define(absl::StrCat("constant {data = ", List(places), "} : i64[", shape[axis], "]"));
    Add(shape, "gather(", x.name, ", ", index, ") {axis = ", axis, ", wrap = 1}");
  }

  void Concat(const Value& x) {
    const int64_t axis = Below(x.shape.size());
    Ints shape = x.shape;
    shape[axis] = Below(2);
    const std::string part = Leaf(shape);
    values_.pop_back();  // The other steps expect values that are not empty.
    shape[axis] += x.shape[axis];
    Add(shape, "concat(", part, ", ", x.name, ") {axis = ", axis, "}");
  }

  void Matmul(const Value& x) {
    if (x.shape.size() < 2) return Broadcast(x);
    const int64_t depth = x.shape.back();
    const int64_t columns = 1 + Below(3);
    Ints shape = x.shape;
    shape[shape.size() - 2] = depth;
    shape.back() = columns;
    std::string weight = Leaf({columns, depth});
    weight = Add({depth, columns}, "transpose(", weight, ") {permutation = [1, 0]}");
    if (Below(2) == 0) weight = Add(shape, "broadcast(", weight, ") {shape = ", List(shape), "}");
    shape[shape.size() - 2] = x.shape[shape.size() - 2];
    Add(shape, "matmul(", x.name, ", ", weight, ")");
  }

  std::mt19937 random_;
  bool special_;
  int names_ = 0;
  std::string ir_;
  Tensors inputs_;
  std::vector<Value> values_;
};

std::vector<bool> NegativeZeros(const Tensors& tensors) {
  std::vector<bool> negative;
  for (const TestTensor& tensor : tensors) {
    for (const double x : tensor.values) negative.push_back(x == 0 && std::signbit(x));
  }
  return negative;
}

TEST(RandomGraphs, KeepTheirResults) {
  for (uint32_t seed = 0; seed < 600; ++seed) {
    const bool special = seed % 2 == 0;
    const RandomGraph graph(seed, special);
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", graph.ir()));
    const auto want = RunIr(graph.ir(), graph.inputs());
    const auto got = RunIr(graph.ir(), graph.inputs(), {.passes = true});
    ASSERT_TRUE(want.ok()) << want.status();
    ASSERT_TRUE(got.ok()) << got.status();
    ASSERT_TRUE(Close(*got, *want, 0));
    if (special) {
      ASSERT_EQ(NegativeZeros(*got), NegativeZeros(*want));
    }
  }
}

TEST(RandomGraphs, SettleInOneRun) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    const RandomGraph graph(seed, /*special=*/false);
    const auto once = RunPasses(graph.ir(), "simplify");
    ASSERT_TRUE(once.ok()) << once.status();
    ASSERT_EQ(*once, RunPasses(graph.ir(), "simplify,simplify").value_or("")) << graph.ir();
  }
}

}  // namespace
}  // namespace geartrain::testing
