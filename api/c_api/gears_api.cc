// geartrain.h: gears.
#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/gears/plain.h"
#include "api/gears/suggest.h"
#include "api/model/analysis.h"
#include "core/base/sized_table.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

struct gt_gears {
  std::vector<geartrain::GearRule> rules;
};

struct gt_groups {
  geartrain::Groups groups;
  gt_gear_hooks hooks = {};
};

namespace geartrain {
namespace {

Json Reason(const std::string& obstacle) { return obstacle.empty() ? Json() : Json(obstacle); }

Json BatchJson(const Signature& signature, const BatchAxis& batch) {
  Json inputs = Json::object();
  for (size_t i = 0; i < batch.input_axes.size(); ++i) {
    if (batch.input_axes[i] != kNoAxis) inputs[signature.inputs()[i].name] = batch.input_axes[i];
  }
  Json outputs = Json::object();
  for (size_t i = 0; i < batch.output_axes.size(); ++i) {
    if (batch.output_axes[i] != kNoAxis) outputs[absl::StrCat("output_", i)] = batch.output_axes[i];
  }
  return {{"fixed_size", batch.fixed_size > 0 ? Json(batch.fixed_size) : Json()},
          {"splits", batch.obstacle.empty()},
          {"reason", Reason(batch.obstacle)},
          {"inputs", std::move(inputs)},
          {"outputs", std::move(outputs)}};
}

std::string GearsReport(const Signature& signature, const GearAxes& axes) {
  Json list = Json::array();
  for (const InputSpec& input : signature.inputs()) {
    for (int axis = 0; axis < input.type.rank(); ++axis) {
      std::vector<Dim> symbols;
      input.type.dim(axis).CollectSymbols(symbols);
      for (const Dim symbol : symbols) {
        const GearedSymbol* geared = axes.Find(symbol);
        const std::string obstacle =
            geared != nullptr ? geared->obstacle : "no rule gives it gears";
        list.push_back({{"input", input.name},
                        {"axis", axis},
                        {"size", input.type.dim(axis).text()},
                        {"labelled_size", signature.size_labels().Of(input.type.dim(axis))},
                        {"symbol", symbol.text()},
                        {"rule", geared != nullptr ? Json(geared->rule->label) : Json()},
                        {"gears", geared != nullptr ? geared->gears : std::vector<int64_t>()},
                        {"pads", obstacle.empty()},
                        {"reason", Reason(obstacle)}});
      }
    }
  }
  return Dump({{"axes", std::move(list)},
               {"batch", axes.batch ? BatchJson(signature, *axes.batch) : Json()}});
}

std::string LayoutReport(const PlainLayout& layout) {
  Json groups = Json::array();
  for (const GroupLayout& group : layout.groups) {
    groups.push_back({{"first_row", group.first_row},
                      {"rows", group.rows},
                      {"padded_rows", group.padded_rows},
                      {"real", group.real},
                      {"padded", group.padded}});
  }
  // As text, because JSON has no infinity.
  Json fills = Json::array();
  for (const double fill : layout.fills) fills.push_back(absl::StrFormat("%.17g", fill));
  const auto or_null = [](int64_t number) { return number >= 0 ? Json(number) : Json(); };
  return Dump({{"batch_axis", or_null(layout.batch_axis)},
               {"has_rows", layout.has_rows},
               {"fills", std::move(fills)},
               {"length", or_null(layout.length)},
               {"padded_length", or_null(layout.padded_length)},
               {"groups", std::move(groups)}});
}

}  // namespace

extern "C" {

GT_EXPORT gt_status* gt_inspect_gears(const char* path, const gt_options* options, char** json) {
  return ReportOnFile(path, options, json, [&](const Options& read) -> Text {
    std::string report;
    GT_RETURN_IF_ERROR(
        WithPreparedModel(path, read, [&](Compiler&, const PreparedModel& model) -> absl::Status {
          GT_REQUIRE(model.gearing, "the configuration has no shape_handling");
          report = GearsReport(model.signature, model.gearing->axes);
          return absl::OkStatus();
        }));
    return report;
  });
}

GT_EXPORT gt_status* gt_gears_suggest(const int64_t* sizes, const double* counts, size_t size_count,
                                      int64_t* gears, size_t* gear_count) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(((sizes != nullptr && counts != nullptr) || size_count == 0) && gears != nullptr &&
                   gear_count != nullptr,
               "a pointer is null");
    std::map<int64_t, double> histogram;
    for (size_t i = 0; i < size_count; ++i) histogram[sizes[i]] += counts[i];
    GT_ASSIGN_OR_RETURN(const std::vector<int64_t> best, SuggestGears(histogram, *gear_count));
    std::ranges::copy(best, gears);
    *gear_count = best.size();
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_gears_create(const char* config, gt_gears** gears) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(config != nullptr && gears != nullptr,
               "the configuration or the pointer that receives the gears is null");
    GT_ASSIGN_OR_RETURN(const Catalog catalog, Catalog::Discover({}));
    GT_ASSIGN_OR_RETURN(const std::unique_ptr<Config> parsed, Config::Parse(catalog, config));
    GT_ASSIGN_OR_RETURN(std::vector<GearRule> rules, parsed->GearRules());
    GT_REQUIRE(!rules.empty(), "the configuration has no shape_handling");
    *gears = new gt_gears{std::move(rules)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_gears_free(gt_gears* gears) { delete gears; }

GT_EXPORT gt_status* gt_gears_layout(const gt_gears* gears, const gt_tensor* inputs,
                                     size_t input_count, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_REQUIRE(gears != nullptr && (inputs != nullptr || input_count == 0),
               "the gears or the inputs are null");
    for (size_t i = 0; i < input_count; ++i)
      GT_RETURN_IF_ERROR(Annotate(CheckTensorType(inputs[i]), absl::StrCat("input ", i)));
    GT_ASSIGN_OR_RETURN(const PlainLayout layout,
                        PlainLayout::Of(gears->rules, ShapesOf({inputs, input_count})));
    return LayoutReport(layout);
  });
}

GT_EXPORT gt_status* gt_gears_transform(const gt_gears* gears, const gt_tensor* inputs,
                                        size_t input_count, const gt_gear_hooks* hooks,
                                        gt_groups** groups) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(gears != nullptr && groups != nullptr && (inputs != nullptr || input_count == 0),
               "a pointer is null");
    auto made = std::make_unique<gt_groups>();
    if (hooks != nullptr) made->hooks = ReadSizedTable(hooks);
    GT_RETURN_IF_ERROR(made->groups.Transform(gears->rules, {inputs, input_count}));
    for (size_t i = 0; made->hooks.before != nullptr && i < gt_groups_count(made.get()); ++i) {
      GT_REQUIRE(
          made->hooks.before(made->hooks.user, i, made->groups.inputs(i).data(), input_count) == 0,
          "the before hook failed on group ", i);
    }
    made->groups.Seal();
    *groups = made.release();
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_groups_free(gt_groups* groups) { delete groups; }

GT_EXPORT size_t gt_groups_count(const gt_groups* groups) {
  return groups != nullptr ? groups->groups.layout().groups.size() : 0;
}

GT_EXPORT const gt_tensor* gt_groups_inputs(const gt_groups* groups, size_t group) {
  return group < gt_groups_count(groups) ? groups->groups.inputs(group).data() : nullptr;
}

GT_EXPORT gt_status* gt_groups_recover(const gt_groups* groups, const gt_tensor* results,
                                       size_t result_count, const gt_result_axes* axes,
                                       gt_tensor* outputs) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(
        groups != nullptr && ((results != nullptr && outputs != nullptr) || result_count == 0),
        "a pointer is null");
    const size_t count = gt_groups_count(groups);
    std::vector<gt_tensor> all(results, results + count * result_count);
    for (size_t i = 0; groups->hooks.after != nullptr && i < count; ++i) {
      GT_REQUIRE(groups->hooks.after(groups->hooks.user, i, all.data() + i * result_count,
                                     result_count) == 0,
                 "the after hook failed on group ", i);
    }
    return groups->groups.Recover(all, {axes, axes != nullptr ? result_count : 0}, outputs);
  });
}

}  // extern "C"
}  // namespace geartrain
