// Elementwise ops: load a run of each operand into lanes, apply a scalar function, store.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "geartrain/kit/random.h"
#include "geartrain/kit/special.h"

namespace geartrain::reference {
namespace {

// Replaces each a[i] by a function of it, or of a[i] and b[i], or of all three.
template <typename Lane>
using LaneFunction = void (*)(Lane* a, const Lane* b, const Lane* c, int64_t count);

template <typename Lane, typename Scalar>
void Apply(Lane* a, const Lane* b, const Lane* c, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<Scalar, Lane>) {
      a[i] = Scalar()(a[i]);
    } else if constexpr (std::is_invocable_v<Scalar, Lane, Lane>) {
      a[i] = Scalar()(a[i], b[i]);
    } else {
      a[i] = Scalar()(a[i], b[i], c[i]);
    }
  }
}

template <typename Lane>
struct Entry {
  template <typename Scalar>
  constexpr Entry(std::string_view name, Scalar /*function*/)
      : name(name), function(Apply<Lane, Scalar>) {}

  std::string_view name;
  LaneFunction<Lane> function;
};

template <typename Lane>
bool IsNegative(Lane x) {
  return std::is_signed_v<Lane> && x < Lane{0};
}

template <typename Lane>
constexpr Entry<Lane> kForAllTypes[] = {
    {"convert", [](Lane x) { return x; }},
    {"sign", [](Lane x) { return (x > 0) - IsNegative(x); }},
    {"add", [](Lane a, Lane b) { return Add(a, b); }},
    {"sub", [](Lane a, Lane b) { return Sub(a, b); }},
    {"mul", [](Lane a, Lane b) { return Mul(a, b); }},
    {"max", [](Lane a, Lane b) { return Max(a, b); }},
    {"min", [](Lane a, Lane b) { return Min(a, b); }},
    {"eq", [](Lane a, Lane b) { return a == b; }},
    {"ne", [](Lane a, Lane b) { return a != b; }},
    {"lt", [](Lane a, Lane b) { return a < b; }},
    {"le", [](Lane a, Lane b) { return a <= b; }},
    {"select", [](Lane condition, Lane a, Lane b) { return condition != 0 ? a : b; }},
};

double HardSigmoid(double x) { return Min(Max(x + 3, 0.0), 6.0) / 6; }

double TanhGelu(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

constexpr Entry<double> kForFloats[] = {
    {"detach", [](double x) { return x; }},
    {"neg", [](double x) { return -x; }},
    {"abs", [](double x) { return std::abs(x); }},
    {"exp", [](double x) { return std::exp(x); }},
    {"expm1", [](double x) { return std::expm1(x); }},
    {"log", [](double x) { return std::log(x); }},
    {"log1p", [](double x) { return std::log1p(x); }},
    {"log2", [](double x) { return std::log2(x); }},
    {"log10", [](double x) { return std::log10(x); }},
    {"sqrt", [](double x) { return std::sqrt(x); }},
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
    {"sin", [](double x) { return std::sin(x); }},
    {"cos", [](double x) { return std::cos(x); }},
    {"tan", [](double x) { return std::tan(x); }},
    {"tanh", [](double x) { return std::tanh(x); }},
    {"erf", [](double x) { return std::erf(x); }},
    {"sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"floor", [](double x) { return std::floor(x); }},
    {"ceil", [](double x) { return std::ceil(x); }},
    {"trunc", [](double x) { return std::trunc(x); }},
    {"round", [](double x) { return std::nearbyint(x); }},
    {"div", [](double a, double b) { return a / b; }},
    {"rem", [](double a, double b) { return std::fmod(a, b); }},
    {"pow", [](double a, double b) { return std::pow(a, b); }},
    {"atan2", [](double a, double b) { return std::atan2(a, b); }},
    {"gelu", [](double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }},
    {"gelu/tanh", [](double x) { return TanhGelu(x); }},
    {"silu", [](double x) { return x / (1 + std::exp(-x)); }},
    {"hardsigmoid", [](double x) { return HardSigmoid(x); }},
    {"hardswish", [](double x) { return x * HardSigmoid(x); }},
};

template <typename Lane>
Lane Negate(Lane x) {
  return Sub(Lane{0}, x);
}

template <typename Lane>
bool IsMinusOne(Lane x) {
  return std::cmp_equal(x, -1);
}

template <typename Lane>
Lane Power(Lane base, Lane exponent) {
  if (IsNegative(exponent)) {
    if (base != 1 && !IsMinusOne(base)) return 0;
    return exponent % 2 == 0 ? 1 : base;
  }
  Lane power = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) power = Mul(power, base);
    base = Mul(base, base);
  }
  return power;
}

template <typename Lane>
bool ShiftsEverythingOut(Lane count) {
  return IsNegative(count) || count > 63;
}

template <typename Lane>
Lane ShiftRight(Lane x, Lane count) {
  if (!ShiftsEverythingOut(count)) return x >> count;
  return IsNegative(x) ? ~Lane{0} : 0;
}

// Loads keep the value and stores truncate, so these are right for the narrow types as well.
template <typename Lane>
constexpr Entry<Lane> kForIntegers[] = {
    {"neg", [](Lane x) { return Negate(x); }},
    {"abs", [](Lane x) { return IsNegative(x) ? Negate(x) : x; }},
    // The hardware traps on INT64_MIN / -1.
    {"div", [](Lane a, Lane b) { return IsMinusOne(b) ? Negate(a) : a / b; }},
    {"rem", [](Lane a, Lane b) { return IsMinusOne(b) ? 0 : a % b; }},
    {"pow", [](Lane a, Lane b) { return Power(a, b); }},
    {"random", [](int64_t key, int64_t counter) { return RandomBits(key, counter); }},
    {"gcd",
     [](Lane a, Lane b) {
       return static_cast<Lane>(std::gcd<uint64_t, uint64_t>(IsNegative(a) ? Negate(a) : a,
                                                             IsNegative(b) ? Negate(b) : b));
     }},
    {"not", [](Lane x) { return ~x; }},
    {"not/bool", [](Lane x) { return x ^ 1; }},
    {"and", [](Lane a, Lane b) { return a & b; }},
    {"or", [](Lane a, Lane b) { return a | b; }},
    {"xor", [](Lane a, Lane b) { return a ^ b; }},
    {"shift_left", [](Lane a, Lane b) { return ShiftsEverythingOut(b) ? 0 : a << b; }},
    {"shift_right", [](Lane a, Lane b) { return ShiftRight(a, b); }},
};

template <typename Lane, size_t kSize>
LaneFunction<Lane> Find(const Entry<Lane> (&own)[kSize], std::string_view name) {
  for (const Entry<Lane>& entry : own) {
    if (entry.name == name) return entry.function;
  }
  for (const Entry<Lane>& entry : kForAllTypes<Lane>) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

std::string_view FunctionName(sdk::Node node) {
  if (node.Is("gelu") && node.GetFlag("tanh")) return "gelu/tanh";
  if (node.Is("not") && node.result().dtype() == GT_BOOL) return "not/bool";
  return node.op();
}

template <typename Lane>
Kernel MakeElementwise(sdk::Node node,
                       const std::function<std::remove_pointer_t<LaneFunction<Lane>>>& function) {
  if (function == nullptr) {
    throw std::invalid_argument(absl::StrCat(node.op(), " is not defined for this dtype"));
  }
  const Ints sizes = node.result().sizes();
  std::vector<gt_dtype> dtypes;
  std::vector<Ints> strides = {Strides(sizes)};
  for (const sdk::Value operand : node.operands()) {
    dtypes.push_back(operand.dtype());
    strides.push_back(Strides(operand.sizes(), sizes.size()));
  }
  const Loop loop(sizes, strides);
  const gt_dtype result_dtype = node.result().dtype();
  const bool divides = std::is_integral_v<Lane> && (node.Is("div") || node.Is("rem"));

  Kernel kernel;
  kernel.flops = static_cast<double>(Product(sizes));
  kernel.run = [=](const Call& call) {
    bool zero_divisor = false;
    loop.ForEachRun(kRunLength, [&](const Offsets& at, const Axis& run) {
      Lane lanes[3][kRunLength];
      for (size_t i = 0; i < dtypes.size(); ++i) {
        Load(dtypes[i], call.operands[i], {at[i + 1], run.size, run.strides[i + 1]}, lanes[i]);
      }
      if (divides && std::count(lanes[1], lanes[1] + run.size, 0) > 0) {
        zero_divisor = true;
        return;
      }
      function(lanes[0], lanes[1], lanes[2], run.size);
      Store(result_dtype, call.results[0], {at[0], run.size}, lanes[0]);
    });
    return zero_divisor ? absl::InvalidArgumentError("integer division by zero") : absl::OkStatus();
  };
  return kernel;
}

Kernel Special(sdk::Node node) {
  const SpecialFunction special = FindSpecial(node.GetString("kind"), node.result().dtype());
  return MakeElementwise<double>(node, [=](double* a, const double* b, const double*, int64_t n) {
    for (int64_t i = 0; i < n; ++i) a[i] = special(a[i], special.binary != nullptr ? b[i] : 0);
  });
}

Kernel Fractions(sdk::Node node) {
  const Ints sizes = node.result().sizes();
  const Loop loop(sizes, {Strides(sizes), Strides(node.operand(0).sizes(), sizes.size()),
                          Strides(node.operand(1).sizes(), sizes.size())});
  return {.run = [loop](const Call& call) {
    loop.ForEach([&](const Offsets& at) {
      static_cast<float*>(call.results[0])[at[0]] =
          RandomFraction(static_cast<const int64_t*>(call.operands[0])[at[1]],
                         static_cast<const int64_t*>(call.operands[1])[at[2]]);
    });
    return absl::OkStatus();
  }};
}

}  // namespace

bool HasElementwiseKernel(std::string_view op) {
  return Find(kForFloats, op) != nullptr || Find(kForIntegers<int64_t>, op) != nullptr;
}

Kernel Elementwise(sdk::Node node) {
  if (node.Is("special")) return Special(node);
  if (node.Is("random") && node.result().dtype() == GT_F32) return Fractions(node);
  // The last operand decides, because the first of `select` is its condition.
  return WithLaneOf(node.operands().back().dtype(), [&]<typename Lane>(Lane) {
    if constexpr (std::is_integral_v<Lane>) {
      return MakeElementwise<Lane>(node, Find(kForIntegers<Lane>, FunctionName(node)));
    } else {
      return MakeElementwise<Lane>(node, Find(kForFloats, FunctionName(node)));
    }
  });
}

}  // namespace geartrain::reference
