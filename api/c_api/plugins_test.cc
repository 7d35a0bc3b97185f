// Finding, loading and ordering plugins, and the configuration that they receive.
#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "api/testing/toy_installation.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;

constexpr char kModel[] = "%x = input : f32[2] output(%x)";

class Plugins : public ::testing::Test, public ToyInstallation {
 protected:
  // The IR after the passes, or the error.
  std::string Result(const char* passes = nullptr, std::string_view ir = kModel) const {
    const absl::StatusOr<std::string> text = Optimize(ir, passes);
    return text.ok() ? *text : Outcome(text);
  }
  std::string Report(gt_status* (*function)(const gt_options*, char**)) {
    return TakeText([&](char** json) { return function(RawOptions(options()).get(), json); })
        .value();
  }
};

TEST_F(Plugins, RunByStageThenConstraintsThenName) {
  Add("a", "kind: PASS stages: [FUSE, PREPARE] after: ['c', 'not_installed']");
  Add("b", "kind: PASS stages: [FUSE, SIMPLIFY]");
  Add("c", "kind: PASS stages: FUSE before: 'b'");
  EXPECT_THAT(Result(), HasSubstr("trace = \"abcab\""));
  EXPECT_THAT(Result("c, a,c"), HasSubstr("trace = \"cac\""));
  EXPECT_THAT(Result(""), Not(HasSubstr("trace")));
}

TEST_F(Plugins, CanBeFilteredDisabledOrDeleted) {
  Add("a", "kind: PASS stages: FUSE backends: 'picky'");
  Add("b", "kind: PASS stages: FUSE backends: ['picky', 'toy']");
  Add("c", "kind: PASS stages: FUSE");
  EXPECT_THAT(Result(), HasSubstr("trace = \"bc\""));
  options().config = "disabled_passes: 'b'";
  EXPECT_THAT(Result(), HasSubstr("trace = \"c\""));
  fs::remove_all(root() / "c");
  EXPECT_THAT(Result(), Not(HasSubstr("trace")));
  options().config = "disabled_passes: 'bnid'";
  EXPECT_THAT(Result(), AllOf(HasSubstr("no pass named 'bnid'"), HasSubstr("did you mean 'bind'")));
}

TEST_F(Plugins, WithoutSpecializingOnlyFixedShapesLoad) {
  fs::remove_all(root() / "bind");
  EXPECT_EQ(Outcome(Load(kModel)), "OK");
  EXPECT_THAT(Outcome(Load("symbol s in [1, 9] %x = input : f32[s] output(%x)")),
              HasSubstr("no pass of the stage SPECIALIZE"));
}

TEST_F(Plugins, ACycleNamesItsManifests) {
  Add("a", "kind: PASS stages: FUSE after: 'b'");
  Add("b", "kind: PASS stages: FUSE after: 'c' before: 'c'");
  Add("c", "kind: PASS stages: FUSE");
  EXPECT_THAT(Result(),
              AllOf(HasSubstr("cycle"), HasSubstr("/b/manifest.textproto"),
                    HasSubstr("/c/manifest.textproto"), Not(HasSubstr("/a/manifest.textproto"))));
}

TEST_F(Plugins, ABrokenPassIsExplainedAndStopsNothing) {
  constexpr char kPass[] = "name: 'a' kind: PASS stages: FUSE ";
  const std::pair<std::string, const char*> cases[] = {
      {"name: 'a' kind = PASS", "line 1, column 16"},
      {absl::StrCat(kPass, "libary: 'x'"), "unknown key 'libary'; did you mean 'library'?"},
      {absl::StrCat("format_version: 2 novel: 1", kPass), "format_version is 2"},
      {absl::StrCat(kPass, "format_version: 1 abi_version: 7"), "needs ABI version 7"},
      {absl::StrCat(kPass, "format_version: 1 abi_version: 1 library: '../toy/libtoy.so'"),
       "in the manifest's folder"},
      {absl::StrCat(kPass, "format_version: 1 abi_version: 1 library: 'gone.so'"),
       "gone.so: No such file"},
      {absl::StrCat(kPass, "format_version: 1 abi_version: 1 library: 'junk.so'"), "does not load"},
  };
  Write("a/junk.so", "not a library");
  for (const auto& [manifest, want] : cases) {
    Write("a/manifest.textproto", manifest);
    const auto explained = AllOf(HasSubstr("/a/manifest.textproto: "), HasSubstr(want));
    EXPECT_THAT(Result("a"), explained);
    EXPECT_THAT(Report(gt_plugins), explained);
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(Outcome(Load(kModel)), "OK");
    EXPECT_THAT(::testing::internal::GetCapturedStderr(), AllOf(HasSubstr("warning"), explained));
  }
}

TEST_F(Plugins, AManifestMustAgreeWithItsLibrary) {
  Add("other", "kind: PASS stages: FUSE", "libplain.so");
  EXPECT_THAT(Result("other"), HasSubstr("registers no pass named 'other', only plain, cut_off"));
}

TEST_F(Plugins, ShortTablesAreReadSafelyAndEntryIsCalledOnce) {
  Add("plain", "kind: PASS stages: FUSE", "libplain.so");
  Add("cut_off", "kind: PASS stages: FUSE", "libplain.so");
  Add("beyond", "kind: BACKEND", "libplain.so");
  EXPECT_THAT(Result("cut_off"), HasSubstr("leaves out a required function"));
  EXPECT_THAT(Report(gt_devices), HasSubstr("registers no backend named 'beyond'"));
  EXPECT_THAT(Result("plain"), HasSubstr("entries = \"one\""));
}

TEST_F(Plugins, AnUnneededLibraryIsNotLoaded) {
  Add("a", "kind: PASS stages: FUSE backends: 'picky'");
  Add("picky", "kind: BACKEND priority: -1");
  Write("a/libtoy.so", "loading this would fail with a warning");
  Write("picky/libtoy.so", "and so would this");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(Outcome(Load(kModel)), "OK");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST_F(Plugins, OnlyAnotherFolderIsADuplicate) {
  fs::create_directory_symlink(root() / "bind", root() / "link");
  options().plugin_dirs.push_back(root() / "bind");
  EXPECT_THAT(Result("bind"), HasSubstr("output("));
  const ToyInstallation second;
  options().plugin_dirs.push_back(second.root());
  EXPECT_THAT(Result("bind"), AllOf(HasSubstr("already taken"), HasSubstr(root().string()),
                                    HasSubstr(second.root().string())));
}

TEST_F(Plugins, AreFoundThroughTheEnvironment) {
  Add("a", "");
  Write("a/manifest.textproto",
        "\xEF\xBB\xBF"
        "format_version: 1\r\nname: 'a'\r\nkind: PASS\r\nstages: FUSE\r\nabi_version: "
        "1\r\nlibrary: 'libtoy.so'\r\n");
  options().plugin_dirs.clear();
  EXPECT_THAT(Result(), HasSubstr("no back end"));
  setenv("GEARTRAIN_PLUGIN_PATH", absl::StrCat(":/no/such/folder:", root().string()).c_str(), 1);
  EXPECT_THAT(Result(), HasSubstr("trace = \"a\""));
  unsetenv("GEARTRAIN_PLUGIN_PATH");
  options().plugin_dirs = {"/no/such/folder"};
  EXPECT_EQ(Result(), "there is no plugin folder '/no/such/folder'");

  std::filesystem::create_directory(root() / "empty");
  options().plugin_dirs = {root(), root() / "empty"};
  ::testing::internal::CaptureStderr();
  EXPECT_THAT(Result(), HasSubstr("trace = \"a\""));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              HasSubstr("there is no manifest.textproto in " + (root() / "empty").string()));
}

TEST_F(Plugins, AGuiltyPassIsNamed) {
  Add("faulty", "kind: PASS stages: FUSE");
  const auto load = [&](const char* fault) {
    return Outcome(Load(absl::StrCat("metadata fault = \"", fault, "\" ", kModel)));
  };
  EXPECT_THAT(load("throw"), HasSubstr("pass 'faulty': thrown on purpose"));
  EXPECT_THAT(load("order"), HasSubstr("pass 'faulty' left an invalid graph"));
  EXPECT_THAT(load("output"), HasSubstr("changed the model's inputs, outputs or state"));
}

TEST_F(Plugins, PassesCanEvaluateConstants) {
  Add("fold", "kind: PASS stages: SIMPLIFY");
  EXPECT_THAT(Result("fold", R"(%c = constant {data = [2, 3]} : f32[2]
                                %r = reshape(%c) {shape = [1, 2]} %p = mul(%r, %c) output(%p))"),
              HasSubstr("%0 = constant() {data = [4, 9]} : f32[1, 2]\noutput(%0)"));
}

TEST_F(Plugins, DevicesAreChosenByPriorityOrName) {
  Add("absent", "kind: BACKEND priority: 9");
  Add("picky", "kind: BACKEND priority: 5");
  EXPECT_THAT(Report(gt_devices),
              AllOf(HasSubstr(R"("default":"picky")"), HasSubstr("toy number 1"),
                    HasSubstr(R"({"backend":"absent","reason")")));
  const std::pair<const char*, const char*> cases[] = {
      {"toy:1", "OK"},
      {"toy:2", "does not exist"},
      {"toy:x", "must be an index"},
      {"absent", "does not exist"},
      {"tov", "no backend named 'tov'; installed are "}};
  for (const auto& [device, want] : cases) {
    options().device = device;
    EXPECT_THAT(Outcome(Load(kModel)), HasSubstr(want));
  }
}

TEST_F(Plugins, ReceiveTheConfiguration) {
  Add("a", "kind: PASS stages: FUSE");
  const std::pair<const char*, const char*> cases[] = {
      {"", "max_plans = \"32\""},
      {"max_plans: 3\r\n", "max_plans = \"3\""},
      {"\xEF\xBB\xBF {\"maxPlans\": 4}", "max_plans = \"4\""},
      {"{\"max_plan\": 4}", "unknown key 'max_plan'; did you mean 'max_plans'?"},
      {"disable_passes: 'a'", "did you mean 'disabled_passes'?"},
      {"{\"max_plans\": -1}", "configuration: "},
      {"{\"max_plans\"", "configuration: "},
      {"max_plans: 0", "at least 1"},
      {"format_version: 2", "reads version 1"},
  };
  for (const auto& [config, want] : cases) {
    options().config = config;
    EXPECT_THAT(Result(), HasSubstr(want)) << config;
  }
}

TEST_F(Plugins, PassesKnowTheirStageAndShareNotes) {
  Add("a", "kind: PASS stages: [PREPARE, FUSE]");
  Add("b", "kind: PASS stages: INSPECT");
  EXPECT_THAT(Result(), HasSubstr("stages = \"50 100 900 \""));
}

TEST_F(Plugins, SomePassesRunOnlyWhenAskedFor) {
  Add("a", "kind: PASS stages: FUSE opt_in: true");
  Add("b", "kind: PASS stages: FUSE needs_key: 'tp_size'");
  EXPECT_THAT(Result(), Not(HasSubstr("trace")));
  options().config = "enabled_passes: 'a' tp_size: 1";
  EXPECT_THAT(Result(), HasSubstr("trace = \"ab\""));
}

TEST_F(Plugins, OptionsAndOperatorsInAManifestAreChecked) {
  const std::pair<const char*, const char*> cases[] = {
      {"options {name: 'n' type: INT default: 'many'}", "the default 'many' is no int"},
      {"options {name: 'n' type: INT}", "needs one 'default'"},
      {"options {name: 'n' defalt: '1'}", "did you mean 'default'"},
      {"operators: 'nodot'", "must be named like"},
      {"operators: 'a.missing'", "registers no operator named 'a.missing'"}};
  for (const auto& [fields, want] : cases) {
    Add("a", absl::StrCat("kind: PASS stages: FUSE ", fields));
    EXPECT_THAT(Report(gt_plugins), HasSubstr(want));
  }
  EXPECT_THAT(Result("", "%y = a.missing output(%y)"), HasSubstr("/a/manifest.textproto"));
  Add("b", "kind: OPERATOR operators: 'a.missing'");
  EXPECT_THAT(Report(gt_plugins), HasSubstr("the operator 'a.missing' is already taken"));
}

TEST_F(Plugins, PatternsMatchEitherWayRoundAndOnlyWhatTheyShould) {
  Add("rewriting", "kind: PASS stages: FUSE");
  const std::string start =
      "%x = input : f32[2] %y = input : f32[2] %n = neg(%x) %m = mul(%y, %n) %s = add(%y, %m) "
      "output(%s)";
  EXPECT_THAT(Result("rewriting", start),
              AllOf(HasSubstr("%2 = mul(%0, %1)"), HasSubstr("sub(%1, %2)")));
  EXPECT_THAT(Result("rewriting", start + " output(%m)"), Not(HasSubstr("sub(")));
}

TEST_F(Plugins, APartitionIsReplacedWholeUnlessItLeadsBackToItself) {
  Add("rewriting", "kind: PASS stages: FUSE");
  const auto with = [&](const char* operand) {
    constexpr char kSource[] = R"( @{torch_fn = "twice_1;function.twice"} )";
    return Result("rewriting", absl::StrCat("%x = input : f32[2] %a = neg(%x)", kSource,
                                            "%between = mul(%a, %a) output(%between) %b = neg(",
                                            operand, ")", kSource, "output(%b)"));
  };
  EXPECT_THAT(with("%a"), AllOf(Not(HasSubstr("neg(")),
                                HasSubstr("%2 = mul(%1, %1) : f32[2]\noutput(%2)\noutput(%1)")));
  EXPECT_THAT(with("%between"), HasSubstr("depends on its own partition"));
}

TEST_F(Plugins, MemoryIsPlannedForADeviceThatIsNotThere) {
  Add("absent", "kind: BACKEND");
  options().device = "absent";
  for (const auto& [floats, bytes] : {std::pair(120, 512), {121, 1024}}) {
    const TemporaryFile file(
        absl::StrCat("geartrain-ir 1 %x = input : f32[", floats, "] %y = neg(%x) output(%y)"));
    gt_memory_profile* profile = nullptr;
    ASSERT_EQ(Outcome(TakeStatus(
                  gt_memory_plan(file.path(), RawOptions(options()).get(), nullptr, &profile))),
              "OK");
    size_t size = 0;
    EXPECT_THAT(TakeText([&](char** json) {
                  return gt_memory_write(profile, GT_MEMORY_JSON, json, &size);
                }).value(),
                AllOf(HasSubstr("\"capacity_bytes\":4096"),
                      HasSubstr(absl::StrCat("\"arena_bytes\":", bytes, ","))));
    gt_memory_free(profile);
  }
}

TEST_F(Plugins, InfoLogsTimesWithFileAndLine) {
  setenv("GEARTRAIN_LOG", "info", 1);
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(Outcome(Load(kModel)), "OK");
  unsetenv("GEARTRAIN_LOG");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::ContainsRegex("pipeline.cc:[0-9]+] pass 'bind' took"));
}

}  // namespace
}  // namespace geartrain::testing
