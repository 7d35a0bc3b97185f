// What a manifest declares: keys of the configuration, and when its pass runs.
#include <string>

#include "absl/strings/str_cat.h"
#include "api/testing/toy_installation.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

using ::testing::AllOf;

class Manifests : public ::testing::Test, public ToyInstallation {
 protected:
  // The IR after the passes, or the error.
  std::string Result(std::string_view ir = "%x = input : f32[2] output(%x)") const {
    const absl::StatusOr<std::string> text = Optimize(ir, nullptr);
    return text.ok() ? *text : Outcome(text);
  }
  // What a pass reads under a key, without its quotes, or the error.
  std::string Read(std::string_view key, std::string config) {
    options().config = std::move(config);
    std::string text =
        Result(absl::StrCat("metadata ask = \"", key, "\" %x = input : f32[2] output(%x)"));
    std::erase_if(text, [](char c) { return c == '"' || c == '\\'; });
    return text;
  }
  void AddEngine() {
    Add("a", R"(kind: PASS stages: FUSE
      keys { name: 'spare_wheels' type: INT min: 0 max: 9 default: '1' }
      keys { name: 'turbo' type: BOOL needs: 'engine' }
      keys { name: 'engine' type: OBJECT
        keys { name: 'type' type: STRING required: true choices: ['petrol', 'steam'] }
        keys { name: 'power' type: FLOAT above: 0 default: '90' for_types: 'petrol' }
        keys { name: 'power' type: FLOAT above: 0 default: '5' for_types: 'steam' }
        keys { name: 'coal' type: BOOL default: 'true' for_types: 'steam' }
        keys { name: 'gears' type: OBJECT repeated: true inherits: true
          keys { name: 'ratio' type: FLOAT required: true } } })");
  }
};

TEST_F(Manifests, KeysHaveTheirDefaultsInBothFormats) {
  AddEngine();
  EXPECT_THAT(Read("spare_wheels", ""), HasSubstr("answer = 1\n"));
  EXPECT_THAT(Read("spare_wheels", "spare_wheels: 3"), HasSubstr("answer = 3\n"));
  EXPECT_THAT(Read("spare_wheels", R"({"spareWheels": 4})"), HasSubstr("answer = 4\n"));
  EXPECT_THAT(Read("engine", "engine { type: 'petrol' }"),
              AllOf(HasSubstr("power:90"), Not(HasSubstr("coal"))));
  EXPECT_THAT(Read("engine", R"({"engine": {"type": "steam"}})"),
              AllOf(HasSubstr("power:5"), HasSubstr("coal:true")));
}

TEST_F(Manifests, AnInnerObjectInheritsWhatItLeavesOut) {
  AddEngine();
  const std::string engine =
      Read("engine", "engine { type: 'petrol' power: 7 gears { ratio: 2 } }");
  EXPECT_THAT(engine, ::testing::ContainsRegex("power:7.*power:7"));
  EXPECT_THAT(Read("engine", "engine { type: 'petrol' gears { ratio: 2 power: 3 } }"),
              AllOf(HasSubstr("power:90"), HasSubstr("power:3")));
}

TEST_F(Manifests, AWrongValueIsNamed) {
  AddEngine();
  for (const auto& [config, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"spare_wheels: -1", "spare_wheels must be at least 0, but is -1"},
           {"spare_wheels: 10", "at most 9, but is 10"},
           {"turbo: true", "turbo needs an engine"},
           {"engine {}", "engine: type must be given, as one of petrol, steam"},
           {"engine { type: 'stem' }", "did you mean 'steam'"},
           {"engine { type: 'STEAM' }", "did you mean 'steam'"},
           {"engine { type: 'petrol' coal: false }", "engine: petrol takes no coal"},
           {"engine { type: 'steam' power: nan }", "power must be finite and above 0"},
           {"engine { type: 'steam' gears {} }", "engine: gears[0]: ratio must be given"},
           {"engine { type: 'electric' }", "'electric'; expected one of petrol, steam"},
           {R"({"engine": "steam"})", "engine must be an object, but is steam"},
           {R"({"engine": {"power": [1]}})", "engine: power must be a number, but is [1]"},
           {R"({"engine": {"gears": [{"ratio": true}]}})", "engine: gears: ratio must be a "},
           {R"({"turbo": 1})", "turbo must be true or false, but is 1"},
           {R"({"memory_budget": "2GB"})", "memory_budget must be a whole number from 0 to 2^64"},
           {"spare_wheel: 1", "unknown key 'spare_wheel'; did you mean 'spare_wheels'"},
           {"engine {\n gears [{ ratio: 1 }, < ratoi: 2 >] }",
            "line 2, column 30: unknown key 'ratoi'"},
           {"engine { type: 'steam' } powr: 1", "unknown key 'powr'"},
           {"spare_wheels: 'two' later: 1", "line 1, column 15: "},
           {R"({"engine": {"powr": 1}})", "engine: unknown key 'powr'; did you mean 'power'"}}) {
    EXPECT_THAT(Read("engine", config), HasSubstr(message)) << config;
  }
  EXPECT_THAT(Read("engine", "spare_wheels: 'two' later: 1"), Not(HasSubstr("later")));
}

TEST_F(Manifests, AKeyGoesWithItsPluginAndHasOneOwner) {
  EXPECT_THAT(Read("spare_wheels", "spare_wheels: 3"), HasSubstr("unknown key"));
  AddEngine();
  Add("b", "kind: PASS stages: FUSE keys { name: 'turbo' type: INT }");
  EXPECT_THAT(Read("turbo", "enabled_passes: 'b'"), HasSubstr("the key 'turbo' is already taken"));
  Add("b", "kind: PASS stages: FUSE keys { name: 'seed' type: INT }");
  EXPECT_THAT(Read("seed", ""),
              HasSubstr("b/manifest.textproto: the key 'seed' is geartrain's own"));
}

TEST_F(Manifests, APassCanWaitForItsOwnKey) {
  Add("a",
      "kind: PASS stages: FUSE needs_key: 'polish' keys { name: 'polish' type: BOOL default: "
      "'false' }");
  EXPECT_THAT(Read("polish", ""), Not(HasSubstr("trace")));
  EXPECT_THAT(Read("polish", "polish: false"), Not(HasSubstr("trace")));
  EXPECT_THAT(Read("polish", "polish: true"), HasSubstr("answer = true"));
}

TEST_F(Manifests, ABackEndAsksForPasses) {
  Add("a", "kind: PASS stages: FUSE opt_in: true");
  EXPECT_THAT(Result(), Not(HasSubstr("trace")));
  Add("toy", "kind: BACKEND fallback: true passes: ['a', 'not_installed']");
  EXPECT_THAT(Result(), HasSubstr("trace = \"a\""));
  options().config = "disabled_passes: 'a'";
  EXPECT_THAT(Result(), Not(HasSubstr("trace")));
}

// The pass notes each stage that it runs in, once for each graph.
TEST_F(Manifests, APassAtLoadEntersBodiesIfItSaysSo) {
  constexpr char kBranches[] = R"(%c = input : bool[] %x = input : f32[2]
    %y = case(%c, %x) {if_true = { %a = input : f32[2] output(%a) },
                       if_false = { %a = input : f32[2] output(%a) }}
    output(%y))";
  Add("a", "kind: PASS stages: [PREPARE, FUSE]");
  EXPECT_THAT(Result(kBranches), HasSubstr("stages = \"100 900 900 900 \""));
  Add("a", "kind: PASS stages: PREPARE enters_bodies: true");
  EXPECT_THAT(Result(kBranches), HasSubstr("stages = \"100 100 100 \""));
}

TEST_F(Manifests, APassIsNeverShownADtypeThatItDoesNotKnow) {
  Add("plain", "kind: PASS stages: FUSE", "libplain.so");
  EXPECT_THAT(Result("%x = input : f64[2] output(%x)"), HasSubstr("entries"));
  EXPECT_THAT(Result("%x = input : u32[2] output(%x)"),
              HasSubstr("the plugin 'plain' does not know uint32"));
}

}  // namespace
}  // namespace geartrain::testing
