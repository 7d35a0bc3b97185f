// The rules that only a plan's graph gets: parts of sorts, blends, leaky ReLU and written
// attention.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

using Edit = std::pair<const char*, const char*>;

// The text becomes one `op` as it is and after each of `harmless`, and none after each of
// `spoiling`.
void ExpectRule(const std::string& ir, const char* op, std::vector<Edit> harmless,
                const std::vector<Edit>& spoiling) {
  const auto count = [&](const Edit& edit) {
    const std::string edited = absl::StrReplaceAll(ir, {{edit.first, edit.second}});
    EXPECT_TRUE(MatchesReference(edited, {.passes = true})) << edit.second;
    return CountOps(RunPasses(edited, "specialize,simplify").value_or(""), op);
  };
  harmless.emplace_back("output", "output");
  for (const Edit& edit : harmless) EXPECT_EQ(count(edit), 1) << edit.second;
  for (const Edit& edit : spoiling) EXPECT_EQ(count(edit), 0) << edit.second;
}

TEST(Selections, ASliceOfASortIsATopK) {
  ExpectRule(R"(
    %x = input : f32[3, 10]
    %s, %p = sort(%x) {axis = 1, descending = 1}
    %y = slice(%s) {starts = [0, 2], shape = [3, 4], steps = [1, 1]}
    %i = slice(%p) {starts = [0, 2], shape = [3, 4], steps = [1, 1]}
    output(%y) output(%i))",
             "top_k", {{"output(%y)", ""}},
             {{"output(%y)", "output(%s)"},
              {"(%p) {starts = [0, 2]", "(%p) {starts = [0, 3]"},
              {"[3, 4]", "[2, 4]"},
              {"[1, 1]", "[1, 2]"}});
}

TEST(Selections, WeightedGathersAreABlend) {
  ExpectRule(R"(
    %x = input : f32[2, 3, 5]  %z = input : f32[2, 3, 5]
    %i = input : i64[5]  %j = input : i64[5]  %u = input : f32[5, 1]  %v = input : f32[5, 1]
    %a = gather(%x, %i) {axis = 1}  %b = gather(%x, %j) {axis = 1}
    %p = mul(%a, %u)  %q = mul(%v, %b)
    %y = add(%p, %q)
    output(%y))",
             "blend", {},
             {{"gather(%x, %j)", "gather(%z, %j)"},
              {"f32[5, 1]", "f32[5]"},
              {"output(%y)", "output(%y) output(%a)"}});
}

TEST(Selections, ALeakyReluIsAMaximum) {
  ExpectRule(R"(
    %x = input : f32[30]
    %zero = constant {data = [0]} : f32[]  %slope = constant {data = [0.2]} : f32[]
    %above = lt(%zero, %x)  %scaled = mul(%x, %slope)
    %y = select(%above, %x, %scaled)
    output(%y))",
             "max", {}, {{"[0.2]", "[1.5]"}, {"[0.2]", "[-0.2]"}, {"[0]", "[0.5]"}});
}

constexpr char kAttention[] = R"(
  %q = input : f32[6, 20, 8]  %k = input : f32[6, 20, 8]  %v = input : f32[6, 20, 20]
  %bias = input : f32[3, 20, 20]  %flags = input : bool[2, 1, 1, 20]
  %root = constant {data = [3]} : f32[]  %low = constant {data = [-5]} : f32[]
  %s = matmul(%q, %k) {transpose_b = 1}
  %scaled = div(%s, %root)
  %heads = reshape(%scaled) {shape = [2, 3, 20, 20]}
  %masked = add(%heads, %bias)
  %flat = reshape(%masked) {shape = [6, 20, 20]}
  %w = softmax(%flat) {axis = 2}
  %y = matmul(%w, %v)
  output(%y))";

TEST(Selections, WrittenAttentionIsOneNode) {
  ExpectRule(kAttention, "plain_attention",
             {{"softmax(%flat)", "softmax(%s)"},
              {"add(%heads, %bias)", "select(%flags, %heads, %low)"},
              {"add(%heads, %bias)", "select(%flags, %low, %heads)"},
              {"matmul(%w, %v)", "matmul(%w, %v) {transpose_b = 1}"},
              {"matmul(%w, %v)", "matmul(%v, %w) {transpose_b = 1}"}},
             {{"matmul(%w, %v)", "matmul(%v, %w)"},
              {"matmul(%w, %v)", "matmul(%w, %v) {transpose_a = 1}"},
              {"{axis = 2}", "{axis = 1}"},
              {"{axis = 2}", "{axis = 2, log = 1}"},
              {"%v = input : f32[6,", "%v = input : f32[1,"},
              {"%v = input : f32[6, 20, 20]", "%v = input : f32[6, 20, 60]"},
              {"%k = input", "%k = constant {data = random}"},
              {"output(%y)", "output(%y) output(%w)"}});
}

}  // namespace
}  // namespace geartrain::testing
