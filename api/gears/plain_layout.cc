#include <algorithm>
#include <utility>

#include "api/gears/plain.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr int64_t kMaxGroups = 65'536;
constexpr int64_t kSizeLimit = int64_t{1} << 36;

using Places = std::vector<std::pair<size_t, int>>;

absl::StatusOr<Places> Listed(const GearRule& rule, const std::vector<Shape>& shapes) {
  Places places;
  for (size_t i = 0; i < rule.indices.size(); ++i) {
    const int64_t input = rule.indices[i];
    GT_REQUIRE(input < std::ssize(shapes), "the index ", input, " is beyond the ", shapes.size(),
               " inputs");
    GT_REQUIRE(rule.AxisAt(i) < std::ssize(shapes[input]), "the axis ", rule.AxisAt(i),
               " is beyond the rank of input ", input, ", which is ", shapes[input].size());
    places.emplace_back(input, rule.AxisAt(i));
  }
  return places;
}

// Tensors whose size there is that of the first. A square mask has the length twice, at its end.
Places Alike(const GearRule& rule, const std::vector<Shape>& shapes, const Places& taken) {
  Places places;
  const auto axis = static_cast<int>(std::min<int64_t>(rule.dimensions[0], GT_MAX_RANK));
  for (size_t input = 0; input < shapes.size(); ++input) {
    const Shape& shape = shapes[input];
    const int rank = static_cast<int>(shape.size());
    const int64_t size = places.empty() ? -1 : shapes[places[0].first][axis];
    if (rule.type == GearRuleType::kSequence && rank >= 2 && shape[rank - 1] == size &&
        shape[rank - 2] == size) {
      places.insert(places.end(), {{input, rank - 2}, {input, rank - 1}});
    } else if (axis < rank && (places.empty() || shape[axis] == size) &&
               std::ranges::count(taken, std::pair(input, axis)) == 0) {
      places.emplace_back(input, axis);
    }
  }
  return places;
}

class Planner {
 public:
  explicit Planner(const std::vector<Shape>& shapes)
      : shapes_(shapes), whole_{.real = shapes, .padded = shapes} {
    layout_.has_rows.resize(shapes.size());
    layout_.fills.resize(shapes.size());
  }

  absl::Status Apply(const GearRule& rule) {
    GT_REQUIRE(rule.symbol.empty(),
               "without a model there are no symbols; give 'indices' and 'dimensions'");
    GT_ASSIGN_OR_RETURN(const Places places, rule.indices.empty() ? Alike(rule, shapes_, taken_)
                                                                  : Listed(rule, shapes_));
    for (const auto& [input, axis] : places) {
      GT_REQUIRE(std::ranges::count(taken_, std::pair(input, axis)) == 0, "axis ", axis,
                 " of input ", input, " already has gears");
      GT_REQUIRE(shapes_[input][axis] < kSizeLimit, "axis ", axis, " of input ", input,
                 " has 2^36 places or more");
      if (whole_.padded[input] == shapes_[input]) layout_.fills[input] = rule.value;
    }
    taken_.insert(taken_.end(), places.begin(), places.end());
    if (places.empty()) return absl::OkStatus();
    return rule.type == GearRuleType::kBatch ? Split(rule, places) : RoundUp(rule, places);
  }

  PlainLayout Finish() && {
    if (layout_.groups.empty()) layout_.groups.push_back(std::move(whole_));
    return std::move(layout_);
  }

 private:
  absl::Status RoundUp(const GearRule& rule, const Places& places) {
    for (const auto& [input, axis] : places) {
      const int64_t size = shapes_[input][axis];
      const std::optional<int64_t> gear = GearFor(rule.gears, size);
      GT_REQUIRE(gear, "axis ", axis, " of input ", input, " is ", size, ", above the top gear, ",
                 rule.gears.back());
      whole_.padded[input][axis] = *gear;
      if (rule.type != GearRuleType::kSequence || layout_.length >= 0) continue;
      layout_.length = size;
      layout_.padded_length = *gear;
    }
    return absl::OkStatus();
  }

  absl::Status Split(const GearRule& rule, const Places& places) {
    const int axis = layout_.batch_axis = places[0].second;
    const int64_t rows = shapes_[places[0].first][axis];
    const int64_t top = rule.gears.back();
    GT_REQUIRE(rows <= top * kMaxGroups, rows, " rows make more than ", kMaxGroups, " groups");
    for (const auto& place : places) {
      GT_REQUIRE(shapes_[place.first][axis] == rows, "the batch sizes are unequal: input ",
                 places[0].first, " has ", rows, " rows, and input ", place.first, " has ",
                 shapes_[place.first][axis]);
      layout_.has_rows[place.first] = true;
    }
    for (int64_t first = 0; first == 0 || first < rows; first += top) {
      GroupLayout& group = layout_.groups.emplace_back(whole_);
      group.first_row = first;
      group.rows = std::min(top, rows - first);
      group.padded_rows = GearFor(rule.gears, group.rows).value_or(top);
      for (const auto& place : places) {
        group.real[place.first][axis] = group.rows;
        group.padded[place.first][axis] = group.padded_rows;
      }
    }
    return absl::OkStatus();
  }

  const std::vector<Shape>& shapes_;
  GroupLayout whole_;
  Places taken_;
  PlainLayout layout_;
};

}  // namespace

absl::StatusOr<PlainLayout> PlainLayout::Of(const std::vector<GearRule>& rules,
                                            const std::vector<Shape>& shapes) {
  Planner planner(shapes);
  for (const GearRule& rule : rules) GT_RETURN_IF_ERROR(Annotate(planner.Apply(rule), rule.label));
  return std::move(planner).Finish();
}

}  // namespace geartrain
