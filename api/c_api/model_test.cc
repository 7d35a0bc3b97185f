// Loading and running models through the C API.
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "api/testing/toy_installation.h"
#include "tests/support/ir_testing.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;

TestTensor Vector(std::vector<double> values) {
  return {GT_F32, {static_cast<int64_t>(values.size())}, values};
}

TestTensor Filled(std::vector<int64_t> shape, double value) {
  TestTensor tensor = RandomTensor(GT_F32, shape, 0);
  std::ranges::fill(tensor.values, value);
  return tensor;
}

::testing::AssertionResult Gives(const ModelPtr& model, const Tensors& inputs,
                                 const Tensors& want) {
  const absl::StatusOr<Tensors> got = RunModel(model.get(), inputs);
  return got.ok() ? Close(*got, want, 0) : ::testing::AssertionFailure() << got.status();
}

std::string Report(gt_status* (*function)(const gt_model*, char**), const ModelPtr& model) {
  return TakeText([&](char** json) { return function(model.get(), json); }).value();
}

class Models : public ::testing::Test, public ToyInstallation {
 protected:
  std::string Report(gt_status* (*function)(const char*, const gt_options*, char**),
                     const TemporaryFile& file) {
    return TakeText([&](char** json) {
             return function(file.path(), RawOptions(options()).get(), json);
           })
        .value();
  }
};

TEST_F(Models, OutputsOfEveryOriginAreTheCallersOwn) {
  ModelPtr model = Load(R"(
    %x = input : f32[2]  %none = input : f32[0]
    %c = constant {data = [5, 6]} : f32[2]
    %n = neg(%x)  %r = reshape(%n) {shape = [1, 2]}  %twice = add(%n, %n)  %skipped = exp(%none)
    output(%r) output(%n) output(%x) output(%c) output(%twice) output(%skipped))")
                       .value();
  EXPECT_TRUE(Gives(model, {Vector({1, 2}), Vector({})},
                    {{GT_F32, {1, 2}, {-1, -2}},
                     Vector({-1, -2}),
                     Vector({1, 2}),
                     Vector({5, 6}),
                     Vector({-2, -4}),
                     Vector({})}));
  // Only the workspaces are left for the arena.
  EXPECT_THAT(testing::Report(gt_model_memory, model),
              HasSubstr(R"({"weights_bytes":8,"arena_bytes":64,"lower_bound_bytes":64,)"));
}

TEST_F(Models, AReshapeKeepsItsOperandAlive) {
  const ModelPtr model = Load(R"(
    %x = input : f32[2]  %a = neg(%x)  %r = reshape(%a) {shape = [2]}
    %b = add(%x, %x)  %c = add(%b, %b)  %d = add(%c, %c)  %e = add(%d, %r)  output(%e))")
                             .value();
  EXPECT_TRUE(Gives(model, {Vector({1, 2})}, {Vector({7, 14})}));
}

TEST_F(Models, UpdatesReadOldValuesAndWaitForSuccess) {
  const ModelPtr model = Load(R"(
    %x = input : f32[1]
    %a = state {data = [1]} : f32[1]  %b = state {data = [2]} : f32[1]
    %alias = reshape(%a) {shape = [1]}
    update(%a, %b) update(%b, %alias)
    %root = sqrt(%x) @{name = "root_1", module = "head", line = "m.py:7"}
    output(%a) output(%root))")
                             .value();
  EXPECT_TRUE(Gives(model, {Vector({4})}, {Vector({1}), Vector({2})}));
  EXPECT_EQ(Outcome(RunModel(model.get(), {Vector({-1})})),
            "sqrt (node root_1, module head, m.py:7): a negative number");
  EXPECT_TRUE(Gives(model, {Vector({4})}, {Vector({2}), Vector({2})}));
  EXPECT_TRUE(Gives(model, {Vector({4})}, {Vector({1}), Vector({2})}));
}

struct Strides : Models {
  gt_tensor View(int offset, const int64_t* strides) {
    return {&memory[offset], kShape, strides, GT_F32, 2};
  }
  std::string Swap(gt_tensor a, gt_tensor b) {
    const gt_tensor inputs[] = {a, b};
    return Outcome(TakeStatus(gt_model_run(swap.get(), inputs, 2, nullptr, 0)));
  }

  static constexpr int64_t kShape[] = {2, 2};
  std::array<float, 8> memory = {0, 1, 2, 3, 4, 5, 6, 7};
  const ModelPtr swap =
      Load(R"(%a = input {name = "a"} : f32[2, 2]  %b = input {name = "b"} : f32[2, 2]
                                update(%a, %b) update(%b, %a))")
          .value();
};

TEST_F(Strides, AnyLayoutIsRead) {
  const ModelPtr model = Load("%x = input : f32[2, 2] %n = neg(%x) output(%n)").value();
  const auto run = [&](gt_tensor input) {
    gt_tensor output = {};
    EXPECT_EQ(Outcome(TakeStatus(gt_model_run(model.get(), &input, 1, &output, 1))), "OK");
    const std::vector<float> values(static_cast<float*>(output.data),
                                    static_cast<float*>(output.data) + 4);
    gt_tensor_free(&output);
    return values;
  };
  EXPECT_THAT(run(View(1, std::array<int64_t, 2>{1, 4}.data())), ElementsAre(-1, -5, -2, -6));
  EXPECT_THAT(run(View(7, std::array<int64_t, 2>{-2, -1}.data())), ElementsAre(-7, -6, -5, -4));
  EXPECT_THAT(run(View(3, std::array<int64_t, 2>{0, 1}.data())), ElementsAre(-3, -4, -3, -4));
  alignas(float) std::array<char, 17> misaligned;
  std::memcpy(&misaligned[1], &memory[1], 16);
  EXPECT_THAT(run({&misaligned[1], kShape, nullptr, GT_F32, 2}), ElementsAre(-1, -2, -3, -4));
}

TEST_F(Strides, MutatedInputsAreWrittenBack) {
  EXPECT_EQ(Swap(View(0, nullptr), View(4, nullptr)), "OK");
  EXPECT_THAT(memory, ElementsAre(4, 5, 6, 7, 0, 1, 2, 3));
  constexpr int64_t kEveryOther[] = {4, 2};
  EXPECT_EQ(Swap(View(0, kEveryOther), View(1, kEveryOther)), "OK");
  EXPECT_THAT(memory, ElementsAre(5, 4, 7, 6, 1, 0, 3, 2));
}

TEST_F(Strides, InputsThatCannotBeMutatedAreRefused) {
  gt_tensor read_only = View(4, nullptr);
  read_only.flags = GT_TENSOR_READ_ONLY;
  EXPECT_THAT(Swap(View(0, nullptr), read_only), HasSubstr("input 'b', which is read-only"));
  EXPECT_THAT(Swap(View(0, nullptr), View(3, nullptr)), HasSubstr("shares memory with input 'b'"));
  for (const std::array<int64_t, 2> strides : {std::array<int64_t, 2>{0, 1}, {1, 1}}) {
    EXPECT_THAT(Swap(View(0, strides.data()), View(4, nullptr)),
                HasSubstr("whose elements share memory"));
  }
  EXPECT_THAT(Swap(View(0, std::array<int64_t, 2>{INT64_MAX, 1}.data()), View(4, nullptr)),
              HasSubstr("impossible strides"));
  EXPECT_THAT(memory, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
}

constexpr char kDynamic[] = R"(
  symbol s in [1, 8]
  %x = input {name = "x", example = [4]} : f32[2 * s]
  %y = input {name = "y", example = [3, 2]} : f32[s + 1, 2]
  require {holds = 1 - eq(s, 7), message = "seven is unlucky"}
  %n = neg(%x) output(%n))";

Tensors DynamicInputs(int64_t s) { return {Filled({2 * s}, 1), Filled({s + 1, 2}, 1)}; }

TEST_F(Models, WrongInputsAreExplained) {
  const ModelPtr model = Load(kDynamic).value();
  const TestTensor y = Filled({2, 2}, 0);
  const std::pair<Tensors, const char*> cases[] = {
      {{y}, "takes 2 inputs (x, y), but got 1"},
      {{{GT_F64, {2}, {0, 0}}, y},
       "input 'x' is float64, but the model takes float32; convert it with .to(torch.float32)"},
      {{y, y}, "input 'x' has rank 2"},
      {{Filled({3}, 0), y}, "axis 0 is 3 and must be 2 * s with s from 1 to 8"},
      {DynamicInputs(9), "axis 0 is 18 and must be 2 * s with s from 1 to 8"},
      {{Filled({4}, 0), y}, "axis 0 is 2 and must be 3; axis 0 of input 'x' makes s = 2"},
      {{Filled({2}, 0), Filled({2, 5}, 0)},
       "input 'y' has the shape [2, 5], but the model takes [s + 1, 2]: axis 1 is 5 and must be 2"},
      {DynamicInputs(7), "seven is unlucky"},
  };
  for (const auto& [inputs, want] : cases)
    EXPECT_THAT(Outcome(RunModel(model.get(), inputs)), HasSubstr(want));
  EXPECT_TRUE(Gives(model, DynamicInputs(1), {Filled({2}, -1)}));
  EXPECT_THAT(Outcome(Load("symbol s in [1, 8] %x = input : f32[s * s]")),
              HasSubstr("'s' does not follow"));
  EXPECT_THAT(Outcome(RunModel(Load("%x = input : f32[3]")->get(), {Vector({1})})),
              HasSubstr("axis 0 is 1 and must be 3"));
}

TEST_F(Models, TheLeastRecentlyUsedPlanGoes) {
  options().config = "max_plans: 2";
  const ModelPtr model = Load(kDynamic).value();
  for (const int64_t s : {2, 3, 2, 4, 2, 3})
    EXPECT_TRUE(Gives(model, DynamicInputs(s), {Filled({2 * s}, -1)}));
  EXPECT_EQ(testing::Report(gt_model_stats, model),
            R"({"plans_compiled":4,"plans_cached":2,"calls":6,"calls_together":0,)"
            R"("plans_bound":0,"device":"toy","threads":1})");
}

TEST_F(Models, ReportTheirSignature) {
  const ModelPtr model = Load(R"(metadata call = "{\"args\":[]}" symbol s in [1, inf]
                                 %x = input : f32[s, 3] update(%x, %x) output(%x))")
                             .value();
  EXPECT_EQ(
      testing::Report(gt_model_signature, model),
      R"({"inputs":[{"name":"input_0","dtype":"float32","shape":["s",3],"example":[2,3],"mutated":true}],)"
      R"("outputs":[{"name":"output_0","dtype":"float32","shape":["s",3]}],)"
      R"("symbols":[{"name":"s","min":1,"max":null}],"call":{"args":[]}})");
}

TEST_F(Models, ServeManyThreadsWhilePlansComeAndGo) {
  options().config = "max_plans: 1";
  const ModelPtr model =
      Load(R"(symbol s in [1, 8] %x = input : f32[s, 2] %w = constant {data = [2, 2]} : f32[2]
                                 %p = mul(%x, %w) %n = neg(%p) output(%n))")
          .value();
  const ModelPtr counter =
      Load(R"(%n = state {data = [0]} : f32[1] %one = constant {data = [1]} : f32[1]
                                   %next = add(%n, %one) update(%n, %next) output(%n))")
          .value();
  std::vector<std::jthread> threads;
  for (int64_t rows = 1; rows <= 4; ++rows) {
    threads.emplace_back([&, rows] {
      for (int call = 0; call < 200; ++call) {
        EXPECT_TRUE(Gives(model, {Filled({rows, 2}, call)}, {Filled({rows, 2}, -2 * call)}));
        EXPECT_TRUE(RunModel(counter.get(), {}).ok());
      }
    });
  }
  threads.clear();
  EXPECT_TRUE(Gives(counter, {}, {Vector({800})}));
}

TEST_F(Models, DeclinedNodesFallBackOrAreNamed) {
  Add("picky", "kind: BACKEND priority: 5");
  const std::string ir =
      R"(%x = input : f32[2] %n = neg(%x) %y = add(%n, %n) @{name = "sum"} output(%y))";
  const ModelPtr model = Load(ir).value();
  EXPECT_TRUE(Gives(model, {Vector({1, 2})}, {Vector({-2, -4})}));
  float data[] = {1, 2};
  const int64_t size = 2;
  const gt_tensor input = {data, &size, nullptr, GT_F32, 1};
  EXPECT_THAT(
      TakeText([&](char** json) {
        return gt_model_profile(model.get(), &input, 1, 3, json);
      }).value(),
      AllOf(
          HasSubstr(
              R"("kernel":"neg","backend":"picky","fallback":false,"shape":"f32[2]","flops":2.0,"bytes":16)"),
          HasSubstr(R"("kernel":"add","backend":"toy","fallback":true)")));

  const std::string worse = ir + R"( %e = exp(%x) @{module = "head", line = "m.py:7"})";
  EXPECT_THAT(Outcome(Load(worse)),
              HasSubstr("no back end can run exp(f32[2]) -> f32[2] (module head, m.py:7)"));
  EXPECT_THAT(Report(gt_check, TemporaryFile("geartrain-ir 1 " + worse)),
              AllOf(HasSubstr(R"({"ok":false,"unsupported":[{"what":"exp")"),
                    HasSubstr(R"("fallback":[{"op":"add","name":"sum")")));
}

// A file for the front end "floats".
std::string Floats(float value, size_t count) {
  const std::vector<float> values(count, value);
  return {reinterpret_cast<const char*>(values.data()), count * sizeof(float)};
}

bool IsMapped(const char* path) {
  std::stringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(std::filesystem::path(path).filename()) != std::string::npos;
}

TEST_F(Models, TheFileIsFreeOnceLoadedAndWeightsAreHeldOnce) {
  constexpr int64_t kWidth = 50000;
  // The variants are dynamic and packed, fixed and raw, and fixed and packed.
  for (const auto& [weight, want] : {std::pair(1.0F, 5), {2.0F, 7}, {4.0F, 20}}) {
    const TemporaryFile file(Floats(weight, kWidth));
    const ModelPtr model = LoadModel(file.path(), options()).value();
    EXPECT_FALSE(IsMapped(file.path()));
    std::filesystem::resize_file(file.path(), 0);
    EXPECT_TRUE(Gives(model, {Filled({1, kWidth}, 5)}, {Filled({1, kWidth}, want)}));
    EXPECT_THAT(testing::Report(gt_model_memory, model), HasSubstr(R"("weights_bytes":200000,)"));
  }
}

TEST_F(Models, DroppedWeightsAreRebuiltForAPlanThatReadsThemRaw) {
  options().config = "max_plans: 1";
  const ModelPtr model =
      Load(R"(symbol s in [1, 8] %x = input : f32[s, 2] %w = constant {data = [2, 3]} : f32[2]
                                 %p = mul(%x, %w) output(%p))")
          .value();
  EXPECT_TRUE(Gives(model, {Filled({3, 2}, 1)}, {{GT_F32, {3, 2}, {2, 3, 2, 3, 2, 3}}}));
  EXPECT_THAT(testing::Report(gt_model_memory, model), HasSubstr(R"("weights_bytes":16,)"));
  EXPECT_TRUE(Gives(model, {Filled({1, 2}, 1)}, {{GT_F32, {1, 2}, {2, 3}}}));
  EXPECT_THAT(testing::Report(gt_model_memory, model), HasSubstr(R"("weights_bytes":8,)"));
}

TEST_F(Models, AOneWayPackingKeepsTheOriginalOnlyForLaterPlans) {
  constexpr char kBody[] = "%w = constant {data = [2, 3]} : f32[2] %d = sub(%x, %w) output(%d)";
  const ModelPtr fixed = Load(absl::StrCat("%x = input : f32[1, 2] ", kBody)).value();
  const ModelPtr dynamic =
      Load(absl::StrCat("symbol s in [1, 8] %x = input : f32[s, 2] ", kBody)).value();
  for (const ModelPtr* model : {&fixed, &dynamic})
    EXPECT_TRUE(Gives(*model, {Filled({1, 2}, 0)}, {{GT_F32, {1, 2}, {-2, -3}}}));
  EXPECT_THAT(testing::Report(gt_model_memory, fixed), HasSubstr(R"("weights_bytes":8,)"));
  EXPECT_THAT(testing::Report(gt_model_memory, dynamic), HasSubstr(R"("weights_bytes":16,)"));
}

TEST_F(Models, NoStageMayPassTheLimitOnNodes) {
  const std::string ir = "%x = input : f32[1] %n = neg(%x) output(%n)";
  const TemporaryFile file(Floats(2, 2));
  const auto too_many = [](int limit) {
    return HasSubstr(absl::StrCat("more than ", limit, " nodes"));
  };
  options().config = "max_nodes: 2";
  EXPECT_THAT(Outcome(Load(ir)), too_many(2));
  EXPECT_THAT(Outcome(LoadModel(file.path(), options())), too_many(2));
  options().config = "max_nodes: 3";
  EXPECT_THAT(Outcome(Load(ir)), AllOf(HasSubstr("pass 'bind'"), too_many(3)));
  options().config = "max_nodes: 3 disabled_passes: 'bind'";
  EXPECT_EQ(Outcome(Load(ir)), "OK");
}

TEST_F(Models, EveryRefusalIsListed) {
  const TemporaryFile file(Floats(3, 2));
  EXPECT_THAT(Outcome(LoadModel(file.path(), options())),
              HasSubstr("\n  fft: complex numbers\n    (module first, m.py:1)\n    (module second, "
                        "m.py:2)\n  nonzero: "));
  EXPECT_FALSE(IsMapped(file.path()));
  EXPECT_THAT(Report(gt_check, file),
              AllOf(HasSubstr(R"("ok":false)"), HasSubstr(R"("module":"second")")));
  EXPECT_THAT(Report(gt_inspect, file),
              AllOf(HasSubstr(R"("weights_bytes":8,"nodes":4)"), HasSubstr("nonzero")));
}

TEST_F(Models, BadFilesAreNamedOnce) {
  const std::string fifo = root() / "fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  Write("foreign", "abc");
  Write("text", "geartrain-ir 1\n  oops");
  const std::pair<std::string, const char*> cases[] = {
      {root() / "missing", "No such file"},
      {root(), "is a directory"},
      {fifo, "is not a regular file"},
      {root() / "foreign", "not a file of floats"},
      {root() / "text", "2:3: there is no op 'oops'"}};
  for (const auto& [path, want] : cases) {
    EXPECT_THAT(Outcome(LoadModel(path.c_str(), options())),
                ::testing::StartsWith(absl::StrCat(path, ": ", want)));
  }
}

TEST_F(Models, NullArgumentsAreErrors) {
  const ModelPtr model = Load("%x = input : f32[1] output(%x)").value();
  const int64_t size = 1;
  const gt_tensor no_data = {nullptr, &size, nullptr, GT_F32, 1};
  const gt_options no_size = {};
  gt_tensor output = {};
  char* json = nullptr;
  for (gt_status* status :
       {gt_model_load(nullptr, nullptr, nullptr), gt_model_run(nullptr, nullptr, 0, nullptr, 0),
        gt_model_run(model.get(), &no_data, 1, &output, 1),
        gt_model_run(model.get(), &no_data, 1, &output, 0), gt_model_stats(model.get(), nullptr),
        gt_plugins(&no_size, &json)}) {
    EXPECT_EQ(TakeStatus(status).code(), absl::StatusCode::kInvalidArgument);
  }
  EXPECT_EQ(output.data, nullptr);
}

}  // namespace
}  // namespace geartrain::testing
