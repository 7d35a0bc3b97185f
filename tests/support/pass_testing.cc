#include "tests/support/pass_testing.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

absl::StatusOr<std::string> RunJob(std::string_view ir, const PassJob& job) {
  const TemporaryFile file(absl::StrCat("geartrain-ir 1 ", ir));
  const ModelOptions options = {.device = "reference", .config = job.config};
  const RawOptions raw(options);
  gt_options planned = *raw.get();
  planned.planned_rank_count = job.rank_count;
  planned.planned_rank = job.rank;
  return TakeText(
      [&](char** text) { return gt_optimize(file.path(), &planned, job.passes.c_str(), text); });
}

}  // namespace

std::string After(std::string_view ir, const PassJob& job) {
  const absl::StatusOr<std::string> text = RunJob(ir, job);
  EXPECT_TRUE(text.ok()) << text.status();
  return text.value_or("");
}

std::string ErrorOf(std::string_view ir, const PassJob& job) {
  return std::string(RunJob(ir, job).status().message());
}

::testing::AssertionResult LeavesAlone(std::string_view ir, const PassJob& job) {
  const std::string after = After(ir, job);
  if (after == After(ir, {})) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "it became:\n" << after;
}

std::string OpsOf(std::string_view ir) {
  constexpr std::string_view kLeftOut[] = {"input", "constant", "state", "output"};
  std::vector<std::string_view> ops;
  for (std::string_view line : absl::StrSplit(ir, '\n')) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (line.starts_with('%')) line.remove_prefix(line.find("= ") + 2);
    const size_t end = line.find_first_of(" (");
    if (end == std::string_view::npos || line[end] != '(') continue;
    if (std::ranges::count(kLeftOut, line.substr(0, end)) == 0) ops.push_back(line.substr(0, end));
  }
  return absl::StrJoin(ops, " ");
}

std::vector<Tensors> CallInTurn(std::string_view ir, const std::vector<Tensors>& calls) {
  const ModelOptions options = {.device = "reference", .plugin_dirs = {"backends"}};
  const ModelPtr model = LoadModel(TemporaryFile(ir).path(), options).value();
  std::vector<Tensors> results;
  results.reserve(calls.size());
  for (const Tensors& inputs : calls) results.push_back(RunModel(model.get(), inputs).value());
  return results;
}

}  // namespace geartrain::testing
