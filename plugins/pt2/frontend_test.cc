// Archives that PyTorch would not write, and size expressions. tests/python covers real exports.
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "miniz/miniz.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;
using Entries = std::map<std::string, std::string>;
using Edits = std::vector<std::pair<std::string_view, std::string_view>>;

constexpr std::string_view kWeightMeta = R"({"dtype": 7, "requires_grad": false, "layout": 7,
  "device": {"type": "cpu"}, "sizes": [{"as_int": 2}], "strides": [{"as_int": 1}],
  "storage_offset": {"as_int": 0}})";

constexpr std::string_view kRowsMeta = R"json({"dtype": 7, "requires_grad": false, "layout": 7,
  "device": {"type": "cpu"}, "storage_offset": {"as_int": 0},
  "sizes": [{"as_expr": {"expr_str": "Symbol('s0', integer=True)", "hint": {"as_int": 6}}},
            {"as_int": 2}],
  "strides": [{"as_int": 2}, {"as_int": 1}]})json";

// y = x + w, where x has a dynamic number of rows.
constexpr std::string_view kModel = R"({
  "schema_version": {"major": 8, "minor": 20}, "torch_version": "2.13.0",
  "range_constraints": {"s0": {"min_val": 2, "max_val": 20}}, "guards_code": ["True"],
  "graph_module": {
    "signature": {
      "input_specs": [{"parameter": {"parameter_name": "w"}}, {"user_input": {}}],
      "output_specs": [{"user_output": {}}]},
    "module_call_graph": [{"signature": {"forward_arg_names": ["x"], "out_spec": "[1, {}]",
      "in_spec": "[1, {\"type\": \"builtins.tuple\", \"children_spec\": [$ARGS, $KWARGS]}]"}}],
    "graph": {
      "inputs": [{"as_tensor": {"name": "w"}}, {"as_tensor": {"name": "x"}}],
      "outputs": [{"as_tensor": {"name": "y"}}],
      "nodes": [{"target": "torch.ops.aten.add.Tensor", "metadata": {},
        "inputs": [{"name": "self", "arg": {"as_tensor": {"name": "x"}}},
                   {"name": "other", "arg": {"as_tensor": {"name": "w"}}}],
        "outputs": [{"as_tensor": {"name": "y"}}]}],
      "tensor_values": {"w": $WEIGHT, "x": $ROWS, "y": $ROWS},
      "sym_int_values": {}, "sym_bool_values": {}}}})";

Entries Program(const Edits& model_edits = {}, const Edits& weight_edits = {}) {
  const float weight[] = {10, 20};
  const std::string model = absl::StrReplaceAll(
      absl::StrReplaceAll(kModel, model_edits),
      {{"$WEIGHT", kWeightMeta},
       {"$ROWS", kRowsMeta},
       {"$ARGS", R"({\"type\": \"builtins.tuple\", \"children_spec\": [{}]})"},
       {"$KWARGS",
        R"({\"type\": \"builtins.dict\", \"context\": \"[]\", \"children_spec\": []})"}});
  const std::string config =
      absl::StrCat(R"({"config": {"w": {"path_name": "weight_0", "use_pickle": false, )",
                   R"("tensor_meta": )", kWeightMeta, "}}}");
  return {{"archive_format", "pt2"},
          {"models/model.json", model},
          {"data/weights/weight_0", {reinterpret_cast<const char*>(weight), sizeof(weight)}},
          {"data/weights/model_weights_config.json", absl::StrReplaceAll(config, weight_edits)},
          {"data/constants/model_constants_config.json", R"({"config": {}})"}};
}

std::string Zip(const Entries& entries) {
  mz_zip_archive zip = {};
  mz_zip_writer_init_heap(&zip, 0, 0);
  for (const auto& [name, bytes] : entries) {
    mz_zip_writer_add_mem(&zip, ("model/" + name).c_str(), bytes.data(), bytes.size(), 0);
  }
  void* data = nullptr;
  size_t size = 0;
  mz_zip_writer_finalize_heap_archive(&zip, &data, &size);
  std::string file(static_cast<const char*>(data), size);
  mz_free(data);
  mz_zip_writer_end(&zip);
  return file;
}

absl::StatusOr<ModelPtr> Load(std::string_view file) {
  return LoadModel(TemporaryFile(file).path(), {});
}

std::string Complaint(std::string_view file) { return std::string(Load(file).status().message()); }

// The last element of the result for `rows` rows of ones.
absl::StatusOr<float> RunWithRows(gt_model* model, int64_t rows) {
  std::vector<float> ones(2 * rows, 1);
  const int64_t shape[] = {rows, 2};
  const gt_tensor input = {ones.data(), shape, nullptr, GT_F32, 2};
  gt_tensor output = {};
  const absl::Status status = TakeStatus(gt_model_run(model, &input, 1, &output, 1));
  if (!status.ok()) return status;
  const float last = static_cast<const float*>(output.data)[2 * rows - 1];
  gt_tensor_free(&output);
  return last;
}

// The guard is written in terms of N, the number of rows.
std::string WithGuard(std::string_view guard) {
  const std::string text = absl::StrReplaceAll(guard, {{"N", "L['x'].size()[0]"}});
  return Zip(Program({{"True", text}}));
}

TEST(Pt2Test, RunsAtEverySizeInRangeAndAtOne) {
  const absl::StatusOr<ModelPtr> model = Load(Zip(Program()));
  ASSERT_TRUE(model.ok()) << model.status();
  for (const int64_t rows : {1, 2, 20}) EXPECT_EQ(RunWithRows(model->get(), rows).value_or(0), 21);
  EXPECT_FALSE(RunWithRows(model->get(), 21).ok());
}

TEST(Pt2Test, GuardsFollowPython) {
  const std::map<std::string, std::function<bool(int64_t)>> guards = {
      {"N % 3 == 0 or N < 2 and not N > 5", [](int64_t n) { return n % 3 == 0 || n < 2; }},
      {"20 - N - 2*N**2 // 9 >= 1", [](int64_t n) { return 20 - n - 2 * n * n / 9 >= 1; }},
      {"(-N) // 4 == -2", [](int64_t n) { return n > 4 && n <= 8; }},
      {"math.trunc(1.5*float(N)) != 10", [](int64_t n) { return n != 7; }},
      {"math.ceil(N / 3) <= max(1, min(2, N))", [](int64_t n) { return n <= 6; }},
      {"(N if N > 3 else 6) == 6", [](int64_t n) { return n <= 3 || n == 6; }},
      {"Equality(PythonMod(Add(N, Integer(-7)), Integer(4)), Integer(3))",
       [](int64_t n) { return n % 4 == 2; }},
  };
  for (const auto& [guard, holds] : guards) {
    const absl::StatusOr<ModelPtr> model = Load(WithGuard(guard));
    ASSERT_TRUE(model.ok()) << guard << ": " << model.status();
    for (int64_t rows = 1; rows <= 12; ++rows) {
      EXPECT_EQ(RunWithRows(model->get(), rows).ok(), holds(rows)) << guard << " at " << rows;
    }
  }
}

TEST(Pt2Test, RefusesGuardsThatItCannotKeepExactly) {
  EXPECT_THAT(Complaint(WithGuard("math.floor(1.7*N) > 3")), HasSubstr("how floats are rounded"));
  EXPECT_THAT(Complaint(WithGuard("N / 3 * 3 == N")), HasSubstr("how floats are rounded"));
  EXPECT_THAT(Complaint(WithGuard("1 < N < 9")), HasSubstr("cannot be read"));
  EXPECT_THAT(Complaint(WithGuard("L['z'].size()[0] > 1")), HasSubstr("other than an input"));
  EXPECT_THAT(Complaint(WithGuard(std::string(999, '(').append("1"))), HasSubstr("too deeply"));
}

TEST(Pt2Test, RefusesAnArgumentThatItDoesNotKnow) {
  const Edits edit = {{R"("w"}}}],
        "outputs")",
                       R"("w"}}}, {"name": "novel", "arg": {"as_int": 1}}], "outputs")"}};
  EXPECT_THAT(Complaint(Zip(Program(edit))), HasSubstr("argument novel is not supported"));
}

TEST(Pt2Test, ChecksResultsAgainstTheirRecordedTypes) {
  EXPECT_THAT(Complaint(Zip(Program({{R"("y": $ROWS)", R"("y": $WEIGHT)"}}))),
              HasSubstr("gives float32[x.shape[0], 2], where the export relied on float32[2]"));
}

TEST(Pt2Test, ChecksWeights) {
  const auto complaint = [](std::string_view from, std::string_view to) {
    return Complaint(Zip(Program({}, {{from, to}})));
  };
  EXPECT_THAT(complaint(R"("as_int": 2)", R"("as_int": 3)"), HasSubstr("w: it reaches beyond"));
  EXPECT_THAT(complaint(R"("as_int": 0)", R"("as_int": 1)"), HasSubstr("reaches beyond"));
  EXPECT_THAT(complaint(R"("as_int": 1)", R"("as_int": 9223372036854775807)"), HasSubstr("beyond"));
  EXPECT_THAT(complaint(R"("as_int": 1)", R"("as_int": -1)"), HasSubstr("negative"));
  EXPECT_THAT(complaint("weight_0", "weight_1"), HasSubstr("weight_1: it is missing"));
  EXPECT_THAT(complaint(R"(pickle": false)", R"(pickle": true)"), HasSubstr("never run"));
  EXPECT_THAT(complaint(R"("dtype": 7)", R"("dtype": 29)"), HasSubstr("float8"));
  EXPECT_THAT(complaint(R"("layout": 7)", R"("layout": 1)"), HasSubstr("sparse"));
}

TEST(Pt2Test, NamesOtherKindsOfFile) {
  using namespace std::string_view_literals;
  const std::string whole = Zip(Program());
  EXPECT_THAT(Complaint(""), HasSubstr("empty"));
  EXPECT_THAT(Complaint(whole.substr(0, whole.size() - 30)), HasSubstr("cut off"));
  EXPECT_THAT(Complaint("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(Complaint("\x02\0\0\0\0\0\0\0{}"sv), HasSubstr("safetensors"));
  EXPECT_THAT(Complaint("\x08\x0a\x12\x07pytorch"), HasSubstr("ONNX"));
  EXPECT_THAT(Complaint("some text"), HasSubstr("not a .pt2 archive"));
  EXPECT_THAT(Complaint(Zip({{"data.pkl", "."}})), HasSubstr("torch.save"));
  EXPECT_THAT(Complaint(Zip({{"data.pkl", "."}, {"constants.pkl", "."}})),
              HasSubstr("TorchScript"));
  EXPECT_THAT(Complaint(Zip({{"data/aotinductor/model/a.so", "."}})), HasSubstr("AOTInductor"));
  EXPECT_THAT(Complaint(Zip({{"serialized_exported_program.json", "{}"}})), HasSubstr("older"));
  EXPECT_THAT(Complaint(Zip(Program({{R"("major": 8)", R"("major": 9)"}}))), HasSubstr("upgrade"));
  EXPECT_THAT(Complaint(Zip(Program({{"nodes", "steps"}}))), HasSubstr("\"nodes\" is missing"));
}

TEST(Pt2Test, DamageGivesAMessageOrAModelThatRuns) {
  const std::string whole = Zip(Program());
  std::mt19937 random(0);
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] =
        "\0\xff"
        "019a\"{"[random() % 8];
    const absl::StatusOr<ModelPtr> model = Load(damaged);
    if (model.ok()) {
      EXPECT_EQ(gt_model_output_count(model->get()), 1);
      RunWithRows(model->get(), 6).IgnoreError();
    } else {
      EXPECT_NE(model.status().code(), absl::StatusCode::kInternal) << model.status();
    }
  }
}

}  // namespace
}  // namespace geartrain::testing
