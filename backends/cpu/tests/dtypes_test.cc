// Each kind of op in each dtype that the CPU computes: arithmetic, lines along an axis, and
// scatters.
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"
#include "gmock/gmock.h"

namespace geartrain::testing {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Type {
  gt_dtype dtype;
  const char* name;
};
constexpr Type kFloats[] = {{GT_F32, "f32"}, {GT_F64, "f64"}};
constexpr Type kNumbers[] = {{GT_F32, "f32"}, {GT_F64, "f64"}, {GT_I32, "i32"}, {GT_I64, "i64"}};
constexpr Type kIntegers[] = {{GT_I8, "i8"},   {GT_U8, "u8"},   {GT_I16, "i16"}, {GT_U16, "u16"},
                              {GT_I32, "i32"}, {GT_U32, "u32"}, {GT_I64, "i64"}};

bool IsFloat(const Type& type) { return type.name[0] == 'f'; }
double ToleranceOf(const Type& type) { return type.dtype == GT_F64 ? 1e-13 : 1e-5; }

// Whole numbers with many ties. Floats also get NaN, and zeros of both signs.
TestTensor Coarse(const Type& type, const Ints& shape, double spread) {
  TestTensor x = RandomTensor(GT_F64, shape, 3);
  x.dtype = type.dtype;
  for (double& value : x.values) value = std::round(value * spread);
  for (size_t i = 700; IsFloat(type) && i < x.values.size(); i += 4001) x.values[i] = kNan;
  return x;
}

const std::vector<Ints>& LineShapes() {
  static const std::vector<Ints> kShapes = {{1, 1, 1},    {300, 5, 1},   {7, 100, 1}, {1, 40001, 1},
                                            {2, 9, 1100}, {1, 11003, 3}, {3, 70, 20}};
  return kShapes;
}

TEST_P(CpuTest, IntegerArithmeticAtTheEdges) {
  for (const Type& type : kIntegers) {
    Ints right = {1, 2, 7, 63, 64, 100};
    if (type.name[0] == 'i') right.insert(right.end(), {-1, -3, -128});
    if (type.dtype == GT_I64) right.insert(right.end(), {int64_t{1} << 40, INT64_MIN});
    std::vector<double> left(right.begin(), right.end());
    left.push_back(0);
    const Ints rows = {std::ssize(left), 1};
    for (const char* op :
         {"add(%a, %b)", "sub(%a, %b)", "mul(%a, %b)", "div(%a, %b)", "rem(%a, %b)", "pow(%a, %b)",
          "max(%a, %b)", "xor(%a, %b)", "gcd(%a, %b)", "shift_left(%b, %a)", "shift_right(%b, %a)",
          "lt(%a, %b)", "neg(%a)", "abs(%a)", "sign(%a)", "not(%a)"}) {
      ExpectOnCpu(absl::Substitute(
                      "%a = input : $0$1 %b = constant {data = $2} : $0[$3] %y = $4 output(%y)",
                      type.name, List(rows), List(right), right.size(), op),
                  {{type.dtype, rows, left}}, "elementwise");
    }
  }
}

TEST_P(CpuTest, DivisionByZeroIsAnError) {
  const auto got = RunIr(R"(
    %a = input : i64[40000]  %b = input : i64[40000]  %q = div(%a, %b)
    %f = convert(%q) {dtype = f32}  %y = reduce(%f) {kind = "sum", axes = [0]}  output(%y))",
                         {RandomTensor(GT_I64, {40000}, 1), RandomTensor(GT_I64, {40000}, 2)},
                         {.device = "cpu", .passes = true, .threads = 3});
  EXPECT_EQ(got.status().code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(got.status().message(), ::testing::HasSubstr("division by zero"));
}

TEST_P(CpuTest, FloatArithmeticAtTheEdges) {
  const std::vector<double> values = {kNan, kInf, -kInf, 0, -0.0, -3, 1.5, 1, -1, 0.25, 4};
  for (const Type& type : kFloats) {
    for (const char* op :
         {"rem(%a, %b)", "pow(%a, %b)", "atan2(%a, %b)", "div(%a, %b)", "min(%a, %b)", "le(%a, %b)",
          "tan(%a)", "ceil(%a)", "sign(%a)", "log2(%a)", "log10(%a)", "exp(%a)", "tanh(%a)",
          "sigmoid(%a)", "erf(%a)", "special(%a) {kind = \"erfc\"}", "convert(%a) {dtype = i16}",
          "special(%a, %b) {kind = \"nextafter\"}"}) {
      ExpectOnCpu(absl::Substitute("%a = input : $0[11, 1] %b = input : $0[11] %y = $1 output(%y)",
                                   type.name, op),
                  {{type.dtype, {11, 1}, values}, {type.dtype, {11}, values}}, "elementwise",
                  ToleranceOf(type));
    }
  }
}

TEST_P(CpuTest, LinesAlongAnAxis) {
  for (const Type& type : kNumbers) {
    for (const Ints& shape : LineShapes()) {
      const auto check = [&](std::string_view op, const char* kernel, double spread = 40) {
        ExpectOnCpu(
            absl::StrCat("%x = input : ", type.name, List(shape), " %y = ", op, " output(%y)"),
            {Coarse(type, shape, spread)}, kernel, ToleranceOf(type));
      };
      for (const std::string_view kind : {"sum", "product", "max", "min"}) {
        const double spread = kind == "product" ? 1 : 40;
        check(absl::Substitute("reduce(%x) {kind = \"$0\", axes = [1]}", kind), "reduce", spread);
        check(absl::Substitute("scan(%x) {kind = \"$0\", axis = 1}", kind), "scan", spread);
      }
      check("reduce(%x) {kind = \"sum\", axes = [0, 2]}", "reduce");
      check("arg_reduce(%x) {kind = \"max\", axis = 1}", "arg_reduce");
      check("arg_reduce(%x) {kind = \"min\", axis = 1}", "arg_reduce", 4000);
    }
  }
}

TEST_P(CpuTest, SortsAndPartsOfThemAreStable) {
  for (const Type& type : {kNumbers[0], kNumbers[1], kNumbers[3], kIntegers[0]}) {
    for (const Ints& shape : {Ints{40, 5, 1}, {2, 3001, 1}, {1, 900, 3}}) {
      const auto check = [&](std::string_view op, const char* kernel) {
        ExpectOnCpu(
            absl::StrCat("%x = input : ", type.name, List(shape), " %y, %i = ", op,
                         ", axis = 1, descending = ", Between(0, 1), "} output(%y) output(%i)"),
            {Coarse(type, shape, static_cast<double>(OneOf({1, 100})))}, kernel, 0);
      };
      check(absl::StrCat("top_k(%x) {skip = 0, count = ", shape[1]), "sort");
      for (const int64_t skip : {int64_t{0}, int64_t{1}, shape[1] / 2, shape[1] - 3}) {
        for (const int count : {1, 3})
          check(absl::StrCat("top_k(%x) {skip = ", skip, ", count = ", count), "top_k");
      }
    }
  }
}

TEST_P(CpuTest, ScattersOfEveryKind) {
  for (const Type& type : kNumbers) {
    for (const int64_t row : {1, 7, 500}) {
      const int64_t count = 30000 / row;
      TestTensor places = Coarse(kNumbers[3], {count}, 9);
      for (const std::string_view kind : {"replace", "sum", "product", "max", "min"}) {
        const double spread = kind == "product" ? 1 : 40;
        ExpectOnCpu(absl::Substitute(R"(
          %x = input : $0[10, $1]  %u = input : $0[$2, $1]  %i = input : i64[$2]
          %y = scatter(%x, %u, %i) {axis = 0, wrap = 1, kind = "$3"}  output(%y))",
                                     type.name, row, count, kind),
                    {Coarse(type, {10, row}, 5), Coarse(type, {count, row}, spread), places},
                    "scatter", 0);
      }
    }
  }
}

TEST_P(CpuTest, WindowsAlongTheLastAxis) {
  for (const Type& type : kFloats) {
    for (const int stride : {1, 2, 3}) {
      ExpectOnCpu(absl::Substitute(R"(
        %x = input : $0[2, 9, 1100]
        %y = window_reduce(%x) {kind = "$1", window = [1, 2, 3], strides = [1, 2, $2],
                                dilations = [1, 1, 2], low = [0, 1, 3], high = [0, 0, 1]}
        output(%y))",
                                   type.name, stride == 2 ? "max" : "sum", stride),
                  "window_reduce", ToleranceOf(type));
    }
  }
}

TEST_P(CpuTest, SoftmaxDownColumnsAndOverShortRows) {
  for (const Ints& shape : {Ints{300, 5, 1}, {70, 21, 1}, {2, 150, 300}, {3, 4, 7}}) {
    TestTensor x = Coarse(kFloats[0], shape, 9);
    x.values[3] = -kInf;
    x.values[40] = kInf;
    for (const int log : {0, 1}) {
      ExpectOnCpu(absl::StrCat("%x = input : f32", List(shape),
                               " %y = softmax(%x) {axis = 1, log = ", log, "} output(%y)"),
                  {x}, ".*softmax");
    }
  }
}

}  // namespace
}  // namespace geartrain::testing
