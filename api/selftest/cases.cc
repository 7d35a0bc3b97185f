#include "api/selftest/cases.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "core/ops/ops.h"

namespace geartrain::selftest {
namespace {

using enum Values;

// Sizes that leave a remainder in any vector, that are 1, or that outgrow a tile.
class Cases {
 public:
  explicit Cases(gt_dtype dtype, std::vector<Case>& all) : dtype_(dtype), all_(all) {}

  void AddAll() {
    for (const OpDef& def : AllOps()) {
      if ((def.traits & GT_TRAIT_ELEMENTWISE) != 0) Elementwise(def);
    }
    Movement();
    Indexing();
    Reductions();
    Rows();
    Products();
    Convolutions();
    Attention();
    QuantizedProducts();
    TensorCores();
    PairedProducts();
    Prologues();
    GroupedProducts();
    Transforms();
    LinearAlgebra();
    Structure();
  }

 private:
  Operand Of(Shape shape, Values values = kAny) const {
    return {{dtype_, std::move(shape)}, values};
  }
  Operand Weight(Shape shape) const {
    return {{dtype_, std::move(shape)}, kAny, /*constant=*/true};
  }
  static Operand Index(Shape shape, Values values = kIndices) {
    return {{GT_I64, std::move(shape)}, values};
  }
  static Operand Flags(Shape shape) { return {{GT_BOOL, std::move(shape)}}; }

  void AddText(std::string_view op, std::vector<Operand> operands, std::string_view body) {
    all_.push_back({std::string(op), std::move(operands),
                    absl::StrReplaceAll(body, {{"'", "\""}, {"DTYPE", ShortName(dtype_)}})});
  }

  // One node on all the operands.
  void Add(std::string_view op, std::vector<Operand> operands, std::string_view attrs = "",
           int results = 1) {
    std::string names;
    for (size_t i = 0; i < operands.size(); ++i) absl::StrAppend(&names, i == 0 ? "%" : ", %", i);
    std::string defined = "%y0";
    std::string outputs = "output(%y0)";
    for (int i = 1; i < results; ++i) {
      absl::StrAppend(&defined, ", %y", i);
      absl::StrAppend(&outputs, " output(%y", i, ")");
    }
    AddText(op, std::move(operands),
            absl::Substitute("$0 = $1($2) {$3} $4", defined, op, names, attrs, outputs));
  }

  void Elementwise(const OpDef& def) {
    const std::string_view op = def.name;
    if (op == "convert") {
      for (const gt_dtype to : sdk::AllDtypes()) {
        if (to != dtype_)
          Add(op, {Of({3, 37}, kEdgeCases)}, absl::StrCat("dtype = ", ShortName(to)));
      }
    } else if (op == "select") {
      Add(op, {Flags({3, 37}), Of({3, 37}, kEdgeCases), Of({37})});
      Add(op, {Flags({3, 1}), Of({}), Of({3, 2001})});
    } else if (op == "random") {
      for (const char* dtype : {"dtype = i64", "dtype = f32"})
        Add(op, {Of({3, 1}, kEdgeCases), Of({2001})}, dtype);
    } else if (op == "special") {
      for (const std::string_view kind : def.attrs[0].choices) {
        Add(op, {Of({19}, kPositive)}, absl::StrCat("kind = '", kind, "'"));
        Add(op, {Of({19}, kPositive), Of({19}, kPositive)}, absl::StrCat("kind = '", kind, "'"));
      }
    } else if (def.min_operands == 1) {
      for (const Shape& shape : {Shape{}, {0, 3}, {3, 2001}}) Add(op, {Of(shape)});
      Add(op, {Of({3, 37}, kEdgeCases)});
      if (op == "gelu") Add(op, {Of({3, 37})}, "tanh = 1");
    } else {
      const Values right = IsFloat(dtype_) ? kEdgeCases : kPositive;
      Add(op, {Of({3, 37}, kEdgeCases), Of({3, 37}, right)});
      Add(op, {Of({5, 1, 7}), Of({3, 1}, kPositive)});
      Add(op, {Of({}), Of({3, 2001}, kPositive)});
      Add(op, {Of({3, 37}), Weight({37})});
    }
  }

  void Movement() {
    Add("transpose", {Of({67, 35})}, "permutation = [1, 0]");
    Add("transpose", {Of({2, 3, 1, 5, 7})}, "permutation = [3, 0, 4, 2, 1]");
    Add("broadcast", {Of({3, 1})}, "shape = [2, 3, 37]");
    Add("broadcast", {Of({})}, "shape = [2001]");
    Add("slice", {Of({5, 37})}, "starts = [1, 3], shape = [2, 11], steps = [3, 2]");
    Add("reverse", {Of({3, 5, 7})}, "axes = [0, 2]");
    Add("update_slice", {Of({5, 37}), Of({2, 11})}, "starts = [1, 3], steps = [3, 2]");
    Add("concat", {Of({3, 5}), Of({3, 0}), Of({3, 37})}, "axis = 1");
    Add("concat", {Of({1, 37}), Of({4, 37})}, "axis = 0");
    Add("pad", {Of({3, 5, 7}), Of({})}, "low = [0, 2, 1], high = [1, 0, 3]");
  }

  void Indexing() {
    Add("gather", {Weight({3, 37}), Index({2, 5})}, "axis = 0");
    Add("gather", {Of({2, 3, 5}), Index({7}, kWrapping)}, "axis = 1, wrap = 1");
    Add("gather", {Of({3, 3, 2}), Index({4, 1}), Index({5})}, "axis = 0");
    Add("blend", {Of({2, 3, 19}), Index({7}), Of({7}), Index({7}), Of({7})}, "axis = 1");
    Add("blend", {Of({5, 3}), Index({37}), Of({37})}, "axis = 1");
    // These three are out of range, which must be an error.
    Add("gather", {Of({2, 5}), Index({19})}, "axis = 0");
    Add("scatter", {Of({3, 5}), Of({19, 5}), Index({19}, kWrapping)}, "axis = 0");
    Add("scatter", {Of({2, 5}), Of({19, 5}), Index({19})}, "axis = 0, kind = 'sum'");
    Add("scatter", {Of({3, 2001}), Of({19, 2001}), Index({19})}, "axis = 0, kind = 'sum'");
    for (const char* kind : {"replace", "sum", "product", "max", "min"}) {
      Add("scatter", {Of({3, 3}), Of({4, 5}), Index({4, 1}), Index({5})},
          absl::StrCat("axis = 0, kind = '", kind, "'"));
      Add("scatter", {Of({2, 3, 5}), Of({2, 7, 5}), Index({7}, kWrapping)},
          absl::StrCat("axis = 1, wrap = 1, kind = '", kind, "'"));
    }
  }

  void Reductions() {
    for (const std::string_view kind : {"sum", "product", "max", "min", "mean"}) {
      const std::string start = absl::StrCat("kind = '", kind, "', ");
      const Values values = kind == "max" || kind == "min" ? kEdgeCases : kAny;
      for (const char* axes : {"[2]", "[0]", "[0, 2]", "[1, 2]"})
        Add("reduce", {Of({3, 1, 7}, values)}, start + "axes = " + axes);
      if (kind != "product") Add("reduce", {Of({2, 2001}, kPositive)}, start + "axes = [1]");
      Add("reduce", {Of({3, 0})}, start + "axes = [1]");
      for (const char* axis : {"axis = 0", "axis = 1"}) {
        Add("arg_reduce", {Of({5, 37}, values)}, start + axis);
        Add("scan", {Of({5, 7}, values)}, start + axis);
      }
      Add("window_reduce", {Of({2, 9, 7, 19})},
          start +
              "window = [1, 3, 2, 1], strides = [1, 2, 1, 1], dilations = [1, 1, 2, 1], low = [0, "
              "1, 0, 0], high = [0, 1, 1, 0]");
    }
    Add("window_scatter", {Of({2, 9, 7, 19}, kIndices), Of({2, 4, 6, 19})},
        "window = [1, 3, 2, 1], strides = [1, 2, 1, 1], dilations = [1, 1, 2, 1], low = [0, 1, 0, "
        "0], "
        "high = [0, 0, 1, 0]");
    for (const Shape& shape :
         {Shape{3, 37, 5}, {2, 5003, 19}, {1, 3, 2001}, {41, 53, 1}, {1, 99991, 1}}) {
      AddText("fusion", {Of(shape, kPositive), Of({shape[2]}, kPositive)},
              "%p = mul(%0, %1) %y = reduce(%p) {kind = 'mean', axes = [1]} output(%y)");
    }
    Add("sort", {Of({3, 37}, kEdgeCases)}, "axis = 1", 2);
    Add("sort", {Of({19, 3}, kIndices)}, "axis = 0, descending = 1", 2);
    Add("top_k", {Of({3, 2001}, kEdgeCases)}, "axis = 1, descending = 1, skip = 0, count = 5", 2);
    Add("top_k", {Of({19, 3}, kIndices)}, "axis = 0, skip = 9, count = 2", 2);
  }

  void Rows() {
    for (const int64_t width : {1, 37, 2001}) {
      Add("softmax", {Of({3, width})}, "axis = 1");
      Add("softmax", {Of({3, width})}, "axis = 1, log = 1");
      Add("layer_norm", {Of({3, width}), Weight({width}), Weight({width})}, "epsilon = 0.01");
      Add("rms_norm", {Of({3, width}), Of({width})}, "epsilon = 0.01");
    }
    Add("softmax", {Of({19, 3}, kEdgeCases)}, "axis = 1");
    Add("softmax", {Of({5, 3, 7})}, "axis = 0");
  }

  void Products() {
    for (const Shape& sizes :
         {Shape{1, 1, 1}, {1, 67, 130}, {13, 37, 19}, {7, 1100, 3}, {3, 0, 5}}) {
      const int64_t m = sizes[0], k = sizes[1], n = sizes[2];
      Add("matmul", {Of({m, k}), Of({k, n})});
      Add("matmul", {Of({m, k}), Weight({n, k})}, "transpose_b = 1");
      Add("matmul", {Of({k, m}), Weight({k, n})}, "transpose_a = 1");
    }
    Add("matmul", {Of({1100, 13}), Of({1100, 330})}, "transpose_a = 1");
    Add("matmul", {Of({13, 1100}), Of({330, 1100})}, "transpose_b = 1");
    AddText("fusion", {Of({3, 2001}), Of({3, 2001}), Flags({})},
            "%s = add(%0, %1) %y = select(%2, %s, %0) %z = mul(%s, %1) output(%y) output(%z)");
    Add("matmul", {Of({2, 1, 5, 7}), Of({3, 7, 19})});
    AddText("fusion", {Of({13, 37}), Weight({37, 19}), Weight({19}), Of({13, 19})},
            "%p = matmul(%0, %1) %b = add(%p, %2) %r = add(%b, %3) %y = max(%r, %3) output(%y)");
    AddText(
        "fusion", {Of({37, 5}), Of({5, 37})},
        "%t = transpose(%0) {permutation = [1, 0]} %m = mul(%t, %1) %y = min(%m, %t) output(%y)");
  }

  void Convolutions() {
    const auto add = [&](Shape x, const Shape& filter, std::string_view attrs) {
      Add("conv", {Of(x), Weight(filter)}, attrs);
      Add("conv", {Of(x), Of(filter)}, attrs);
      AddText("filter_gradient", {Of(std::move(x)), Of(filter)},
              absl::Substitute(
                  "%g = conv(%0, %1) {$0} %y = filter_gradient(%0, %g) {$0, shape = $1} output(%y)",
                  attrs, ShapeText(filter)));
    };
    constexpr std::string_view kPlain =
        "strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1], ";
    add({2, 3, 9, 7}, {19, 3, 3, 3}, absl::StrCat(kPlain, "low = [1, 1], high = [1, 1]"));
    add({1, 37, 5, 3}, {5, 37, 1, 1}, absl::StrCat(kPlain, "low = [0, 0], high = [0, 0]"));
    add({1, 19, 7, 9}, {19, 1, 3, 5},
        absl::StrCat(kPlain, "low = [1, 2], high = [0, 2], groups = 19"));
    add({2, 7, 5, 6}, {4, 3, 2, 2},
        absl::StrCat(kPlain, "low = [0, -1], high = [1, 0], groups = 2, channels_last = 1"));
    add({2, 5, 19}, {3, 5, 3},
        "strides = [2], dilations = [3], input_dilations = [1], low = [2], high = [1]");
    add({1, 3, 4, 5}, {2, 3, 3, 3},
        "strides = [1, 1], dilations = [1, 1], input_dilations = [2, 3], low = [2, 2], high = [2, "
        "1]");
    add({1, 2, 4, 5, 3}, {3, 2, 2, 3, 1},
        "strides = [1, 2, 1], dilations = [1, 1, 1], input_dilations = [1, 1, 1], low = [1, 0, 0], "
        "high = [0, 1, 0]");
  }

  void Attention() {
    for (const Shape& sizes : {Shape{1, 1}, {1, 67}, {53, 53}, {5, 19}}) {
      const int64_t queries = sizes[0], keys = sizes[1];
      std::vector<Operand> operands = {Of({2, 4, queries, 7}), Of({2, 2, keys, 7}),
                                       Of({2, 2, keys, 19})};
      Add("attention", operands, "scale = 0.4");
      Add("attention", operands, "scale = 0.4, causal = 1");
      operands.push_back(Flags({2, 1, 1, keys}));
      Add("attention", operands, "scale = 0.4, causal = 1");
      Add("plain_attention", operands, "scale = 0.4, fill = -2.0");
      operands.back() = Of({1, 4, queries, keys});
      Add("plain_attention", operands, "scale = 0.4, fill = 0.0");
      Add("attention", operands, "scale = 0.4");
      operands.insert(operands.begin() + 3, Index({2, 4, queries, 1}, kAny));
      Add("dropout_attention", operands, "scale = 0.4, dropout = 0.25");
      operands.insert(operands.begin() + 4, Of({2, 4, queries, 19}));
      Add("attention_gradient", operands, "scale = 0.4, dropout = 0.25", 3);
      operands.pop_back();
      Add("attention_gradient", operands, "scale = 0.4, dropout = 0, causal = 1", 3);
    }
  }

  void QuantizedProducts() {
    const auto constant = [](gt_dtype dtype, Shape shape, Values values) {
      return Operand{{dtype, std::move(shape)}, values, /*constant=*/true};
    };
    struct Kind {
      int64_t x_bits;
      Values x;
      Values codes;
      gt_dtype scales;
    };
    // An int8 input is never rounded, and so may have its extremes.
    const Kind kinds[] = {{16, IsFloat(dtype_) ? kAny : kEdgeCases, kBytes, GT_F32},
                          {8, kSigns, kMiddleBytes, GT_BF16},
                          {8, kSigns, kEdgeCases, GT_F16}};
    for (const auto& [x_bits, x, codes, scales] : kinds) {
      if (!IsFloat(dtype_) && dtype_ != GT_I8) return;
      for (const Shape& sizes : {Shape{1, 96, 19, 3},
                                 {3, 128, 5, 1},
                                 {7, 256, 70, 2},
                                 {29, 352, 37, 11},
                                 {5, 42, 9, 1},
                                 {2, 6, 3, 3}}) {
        const int64_t m = sizes[0], k = sizes[1], n = sizes[2], groups = sizes[3];
        for (const int64_t bits : {4, 8}) {
          Add("quantized_matmul",
              {Of({m, k}, x), constant(GT_U8, {n, k * bits / 8}, codes),
               constant(scales, {n, groups}, kAny)},
              absl::StrCat("bits = ", bits, ", x_bits = ", x_bits));
        }
      }
      const auto convolve = [&](Shape image, const Shape& filter, std::string_view attrs) {
        Add("quantized_conv",
            {Of(std::move(image), x), constant(GT_U8, filter, codes),
             constant(scales, {filter[0]}, kAny)},
            absl::StrCat(attrs, ", x_bits = ", x_bits));
      };
      convolve({2, 37, 6, 7}, {19, 37, 3, 2},
               "strides = [2, 1], dilations = [1, 2], input_dilations = [1, 1], low = [1, -1], "
               "high = [2, 1]");
      convolve({1, 64, 9}, {33, 64, 1},
               "strides = [2], dilations = [1], input_dilations = [1], low = [0], high = [2]");
      convolve({1, 6, 5}, {4, 3, 2},
               "strides = [1], dilations = [1], input_dilations = [2], low = [1], high = [0], "
               "groups = 2");
    }
  }

  // The sizes and types that an accelerator has its own kernels for.
  void TensorCores() {
    if (!IsFloat(dtype_)) return;
    for (const Shape& sizes : {Shape{1, 700}, {3, 130}, {70, 70}}) {
      const int64_t queries = sizes[0], keys = sizes[1];
      std::vector<Operand> operands = {Of({1, 2, queries, 32}), Of({1, 1, keys, 32}),
                                       Of({1, 1, keys, 32})};
      Add("attention", operands, "scale = 0.1, causal = 1");
      operands.push_back(Flags({1, 1, 1, keys}));
      Add("attention", operands, "scale = 0.1");
      // Some queries see no key.
      operands.back() = Flags({1, 2, queries, 1});
      Add("attention", operands, "scale = 0.1");
    }
    Add("matmul", {Of({3, 2312}), Weight({11, 2312})}, "transpose_b = 1");
    if (!sdk::IsHalf(dtype_)) return;
    constexpr std::string_view kWidened =
        "%x = convert(%0) {dtype = f32} %w = convert(%1) {dtype = f32} "
        "%b = convert(%2) {dtype = f32} %p = $0 %s = add(%p, %b) "
        "%r = convert(%s) {dtype = DTYPE} %y = add(%r, %3) output(%y)";
    for (const int64_t rows : {1, 13}) {
      AddText("matmul", {Of({rows, 40}), Weight({24, 40}), Weight({24}), Of({rows, 24})},
              absl::Substitute(kWidened, "matmul(%x, %w) {transpose_b = 1}"));
    }
    AddText("conv", {Of({2, 5, 7, 8}), Weight({16, 8, 3, 3}), Weight({16}), Of({2, 5, 7, 16})},
            absl::Substitute(kWidened,
                             "conv(%x, %w) {strides = [1, 1], dilations = [1, 1], input_dilations "
                             "= [1, 1], low = [1, 1], high = [1, 1], channels_last = 1}"));
  }

  // A processor multiplies bfloat16 two terms at a time, so a row of odd length ends in half a
  // pair.
  void PairedProducts() {
    if (dtype_ != GT_BF16) return;
    for (const int64_t depth : {2, 3, 35}) {
      Add("matmul", {Of({13, depth}, kEdgeCases), Weight({67, depth})}, "transpose_b = 1");
      Add("matmul", {Of({13, depth}), Of({depth, 67}, kEdgeCases)});
    }
    Add("matmul", {Of({31, 1201}), Weight({1201, 70})});
    Add("conv", {Of({1, 3, 12, 9}, kEdgeCases), Weight({67, 3, 3, 3})},
        "strides = [2, 2], dilations = [1, 1], input_dilations = [1, 1], low = [1, 1], "
        "high = [1, 1]");
    Add("attention", {Of({1, 2, 51, 33}), Of({1, 1, 131, 33}), Of({1, 1, 131, 67})},
        "scale = 0.2, causal = 1");
  }

  // An operand is computed on the way in.
  void Prologues() {
    const auto add = [&](const Shape& shape, std::vector<Operand> others, std::string_view user) {
      others.insert(others.begin(), {Of(shape), Of({shape.back()})});
      AddText("fusion", std::move(others), absl::StrCat("%x = max(%0, %1) ", user, " output(%y)"));
    };
    add({2, 72}, {Weight({19, 72})}, "%y = matmul(%x, %2) {transpose_b = 1}");
    add({3, 1100}, {Weight({1100})}, "%y = rms_norm(%x, %2) {epsilon = 0.01}");
    add({2, 8}, {Of({3, 8}), Index({2})}, "%y = scatter(%2, %x, %3) {axis = 0}");
    add({1, 2, 1, 16}, {Of({1, 1, 9, 16})}, "%y = attention(%x, %2, %2) {scale = 0.25}");
    add({1, 1, 9, 16}, {Of({1, 2, 1, 16})}, "%y = attention(%2, %x, %0) {scale = 0.25}");
  }

  // The second group is empty, and the last rows are in none.
  void GroupedProducts() {
    const std::string ends = "%e = constant {data = [1, 1, 20]} : i64[3] ";
    AddText("grouped_matmul", {Of({23, 32}), Of({3 * 32, 19})},
            ends + "%y = grouped_matmul(%0, %1, %e) output(%y)");
    AddText("grouped_matmul", {Of({23, 32}), Weight({3 * 19, 32})},
            ends + "%y = grouped_matmul(%0, %1, %e) {transpose_b = 1} output(%y)");
    AddText("grouped_outer", {Of({23, 5}), Of({23, 19})},
            ends + "%y = grouped_outer(%0, %1, %e) output(%y)");
    AddText("grouped_quantized_matmul",
            {Of({23, 32}), {{GT_U8, {3 * 19, 32}}, kAny, /*constant=*/true}, Weight({3 * 19, 1})},
            ends + "%y = grouped_quantized_matmul(%0, %1, %2, %e) {bits = 8} output(%y)");
  }

  // Lengths with small factors, and a prime.
  void Transforms() {
    for (const int64_t length : {1, 60, 67}) {
      const Operand samples = Of({3, length});
      const Operand spectrum = Of({3, length / 2 + 1});
      Add("fft", {samples, samples}, "", 2);
      Add("rfft", {samples}, "", 2);
      Add("irfft", {spectrum, spectrum}, absl::StrCat("length = ", length));
    }
  }

  // Singular vectors and eigenvectors are not unique, so only their values are compared.
  void LinearAlgebra() {
    const Operand square = Of({2, 5, 5}, kDefinite);
    Add("lu", {square}, "", 2);
    Add("qr", {Of({2, 5, 3})}, "", 2);
    Add("swap_rows", {Of({2, 3, 5}), Index({2, 3})});
    Add("cholesky", {square});
    Add("triangular_solve", {square, Of({2, 5, 3})}, "upper = 1");
    Add("reflect", {Of({2, 5, 3}), Of({2, 3}), Of({2, 5, 2})});
    Add("matrix_exp", {Of({2, 3, 3})});
    AddText("svd", {square}, "%u, %s, %v = svd(%0) output(%s)");
    AddText("eigh", {square}, "%w, %v = eigh(%0) output(%w)");
  }

  void Structure() {
    AddText("loop", {Of({37}), Index({})},
            "%go = constant {data = [1]} : bool[] %y, %n = loop(%go, %0, %1) {body = { %x = input "
            ": DTYPE[37] %i = input : i64[] "
            "%one = constant {data = [1]} : i64[] %end = constant {data = [4]} : i64[] %j = "
            "add(%i, %one) %more = lt(%j, %end) "
            "%twice = add(%x, %x) output(%more) output(%twice) output(%j) }} output(%y)");
    AddText("scan_loop", {Of({37}), Of({5, 37})},
            "%n = size {value = 5} %y, %rows = scan_loop(%n, %0, %1) {length = 5, carried = 1, "
            "sliced = 1, reverse = 1, body = { %last = input : DTYPE[37] %row = input : DTYPE[37] "
            "%next = max(%last, %row) output(%next) output(%last) }} output(%y) output(%rows)");
    // Whatever the flag, one node takes each body.
    AddText("case", {Flags({}), Of({37}), Of({37})},
            absl::StrReplaceAll(
                "%other = not(%0) %y, %z = case(%0, %1, %2) {BODIES} "
                "%v, %w = case(%other, %y, %2) {BODIES} output(%z) output(%v) output(%w)",
                {{"BODIES",
                  "if_true = { %a = input : DTYPE[37] %b = input : DTYPE[37] %c = max(%a, %b) "
                  "output(%c) output(%a) }, "
                  "if_false = { %a = input : DTYPE[37] %b = input : DTYPE[37] "
                  "%c = reverse(%a) {axes = [0]} %d = min(%c, %b) output(%d) output(%c) }"}}));
    if (dtype_ != GT_I64) return;
    // The first is too large to be folded.
    AddText("iota", {}, "%y = iota {size = 600001} output(%y)");
    AddText("size", {Of({3})}, "%n = size {value = 7} %y = add(%0, %n) output(%y)");
    AddText("within_room", {Index({})},
            "%n = size {value = 9} %y = within_room(%0, %n) {room = 'room'} output(%y)");
    for (const Values values : {kPositive, kIndices}) {
      AddText(
          "assert", {Of({37}, values)},
          "%holds = convert(%0) {dtype = bool} %y = assert(%holds) {message = 'zero'} output(%0)");
    }
  }

  gt_dtype dtype_;
  std::vector<Case>& all_;
};

}  // namespace

std::vector<Case> AllCases() {
  std::vector<Case> all;
  for (const gt_dtype dtype : sdk::AllDtypes()) Cases(dtype, all).AddAll();
  return all;
}

}  // namespace geartrain::selftest
