#include "api/gears/router.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr size_t kMaxCombinations = size_t{1} << 16;

}  // namespace

std::string Router::Name(const GearedSymbol& geared) const {
  return absl::StrCat("axis ", geared.axis, " of input '", signature_.inputs()[geared.input].name,
                      "'");
}

absl::StatusOr<Router::Sizes> Router::Bind(std::vector<Shape> shapes) const {
  Sizes sizes;
  const BatchAxis* batch = gearing_.axes.batch ? &*gearing_.axes.batch : nullptr;
  const InputSpec* first = nullptr;
  for (size_t i = 0; batch != nullptr && i < shapes.size(); ++i) {
    if (batch->input_axes[i] == kNoAxis) continue;
    const InputSpec& input = signature_.inputs()[i];
    gt_dim& rows = shapes[i][batch->input_axes[i]];
    if (first == nullptr) {
      first = &input;
      sizes.rows = rows;
    }
    // A size such as 2 * batch has an obstacle, and is for the signature to check.
    if (batch->fixed_size == 0 && !batch->obstacle.empty()) continue;
    GT_REQUIRE(rows == sizes.rows, "the batch sizes are unequal: input '", first->name, "' has ",
               sizes.rows, " rows, and input '", input.name, "' has ", rows);
    if (batch->fixed_size == 0) continue;
    GT_REQUIRE(rows >= 0, "input '", input.name, "' has a negative size");
    GT_RETURN_IF_ERROR(CheckType({input.type.dtype, shapes[i]}));
    GT_REQUIRE(rows == batch->fixed_size || batch->obstacle.empty(), "input '", input.name,
               "' has ", rows, " rows, but the model takes ", batch->fixed_size,
               " and no other number, because ", batch->obstacle);
    rows = batch->fixed_size;
  }
  GT_ASSIGN_OR_RETURN(sizes.bindings, signature_.Bind(shapes));
  return sizes;
}

std::vector<Type> Router::OutputsFor(const Sizes& sizes) const {
  std::vector<Type> outputs;
  for (const Type& output : signature_.outputs())
    outputs.push_back(output.Substitute(sizes.bindings));
  const std::optional<BatchAxis>& batch = gearing_.axes.batch;
  for (size_t i = 0; batch && batch->fixed_size > 0 && i < batch->output_axes.size(); ++i) {
    if (batch->output_axes[i] == kNoAxis) continue;
    gt_dim& size = outputs[i].shape[batch->output_axes[i]];
    size = (FloorDiv(size, batch->fixed_size) * sizes.rows).raw();
  }
  return outputs;
}

Piece Router::MakePiece(const Sizes& sizes, const Bindings& padded, bool geared) const {
  Piece piece = {.geared = geared, .bindings = padded};
  const std::optional<BatchAxis>& batch = gearing_.axes.batch;
  for (size_t i = 0; i < signature_.inputs().size(); ++i) {
    const Type& type = signature_.inputs()[i].type;
    piece.padded_inputs.push_back(type.Substitute(padded));
    Shape& shape = piece.inputs.emplace_back(type.Substitute(sizes.bindings).shape);
    double& fill = piece.fills.emplace_back(batch ? batch->rule->value : 0);
    if (batch && batch->fixed_size > 0 && batch->input_axes[i] != kNoAxis)
      shape[batch->input_axes[i]] = sizes.rows;
    for (const GearedSymbol& symbol : gearing_.axes.symbols) {
      const bool has_it = type.Substitute({{symbol.symbol.raw(), 0}}) != type;
      if (has_it && symbol.rule->type != GearRuleType::kBatch) fill = symbol.rule->value;
    }
  }
  for (const Type& output : OutputsFor(sizes)) piece.outputs.push_back(output.shape);
  for (size_t i = 0; geared && i < gearing_.live_sizes.size(); ++i) {
    piece.live_sizes.push_back(gearing_.live_sizes[i].Substitute(sizes.bindings).raw());
  }
  return piece;
}

// Full pieces, and then the rest.
std::vector<Router::Sizes> Router::Split(const Sizes& whole, bool geared,
                                         std::vector<int64_t>& repeats) const {
  const std::optional<BatchAxis>& batch = gearing_.axes.batch;
  int64_t limit = INT64_MAX;
  if (batch && batch->obstacle.empty()) {
    if (batch->fixed_size > 0) limit = batch->fixed_size;
    for (size_t i = 0; geared && i < batch->symbols.size(); ++i) {
      limit = std::min(limit, gearing_.axes.Find(batch->symbols[i])->gears.back());
    }
  }
  repeats = {1};
  if (whole.rows <= limit) return {whole};
  repeats = {whole.rows / limit, 1};
  std::vector<Sizes> parts;
  for (const int64_t rows : {limit, whole.rows % limit}) {
    if (rows == 0) continue;
    Sizes& part = parts.emplace_back(Sizes{whole.bindings, rows});
    for (const Dim symbol : batch->symbols) part.bindings[symbol.raw()] = rows;
  }
  return parts;
}

// On failure the route's `fallback` says why, and the status adds the sizes.
absl::Status Router::AddGearedPieces(const Sizes& whole, Check check, Route& route) const {
  route.fallback = "the sizes do not suit a padded plan";
  GT_RETURN_IF_ERROR(gearing_.checks.CheckTrue(whole.bindings));
  std::vector<int64_t> repeats;
  for (const Sizes& part : Split(whole, /*geared=*/true, repeats)) {
    Bindings padded = part.bindings;
    for (const GearedSymbol& geared : gearing_.axes.symbols) {
      if (!geared.obstacle.empty()) continue;
      int64_t& size = padded[geared.symbol.raw()];
      const std::optional<int64_t> gear = GearFor(geared.gears, size);
      if (!gear) {
        route.fallback = Name(geared) + " is above its top gear";
        const std::optional<BatchAxis>& batch = gearing_.axes.batch;
        if (batch && batch->rule == geared.rule) {
          absl::StrAppend(&route.fallback, ", and cannot be split because ", batch->obstacle);
        }
        return absl::OutOfRangeError(
            absl::StrCat(geared.symbol, " is ", size, ", and the top gear ", geared.gears.back()));
      }
      size = *gear;
    }
    GT_RETURN_IF_ERROR(gearing_.checks.CheckPadded(part.bindings, padded));
    Piece piece = MakePiece(part, padded, /*geared=*/true);
    piece.repeats = repeats[route.pieces.size()];
    GT_RETURN_IF_ERROR(check(piece));
    route.pieces.push_back(std::move(piece));
  }
  route.fallback.clear();
  return absl::OkStatus();
}

absl::StatusOr<Route> Router::RouteFor(const std::vector<Shape>& shapes, Check check) const {
  GT_ASSIGN_OR_RETURN(const Sizes whole, Bind(shapes));
  Route route = {.outputs = OutputsFor(whole)};
  if (gearing_.graph) {
    const absl::Status status = AddGearedPieces(whole, check, route);
    route.fallback_detail = signature_.size_labels().Reword(status.message());
    if (!status.ok()) route.pieces.clear();
  }
  for (const GearedSymbol& geared : gearing_.axes.symbols) {
    if (!route.fallback.empty() || geared.obstacle.empty()) continue;
    route.fallback = absl::StrCat(Name(geared), " cannot be padded, because ", geared.obstacle);
  }
  if (route.pieces.empty()) {
    std::vector<int64_t> repeats;
    for (const Sizes& part : Split(whole, /*geared=*/false, repeats)) {
      Piece piece = MakePiece(part, part.bindings, /*geared=*/false);
      piece.repeats = repeats[route.pieces.size()];
      route.pieces.push_back(std::move(piece));
    }
  }
  return route;
}

size_t Router::GearCount() const {
  size_t count = 1;
  for (const GearedSymbol& geared : gearing_.axes.symbols) {
    if (geared.obstacle.empty())
      count = std::min(count * geared.gears.size(), kMaxCombinations + 1);
  }
  return count;
}

absl::StatusOr<Piece> Router::ExampleGear() const {
  GT_ASSIGN_OR_RETURN(Sizes sizes, Bind(signature_.ExampleShapes()));
  for (const GearedSymbol& geared : gearing_.axes.symbols) {
    int64_t& size = sizes.bindings[geared.symbol.raw()];
    if (geared.obstacle.empty()) size = GearFor(geared.gears, size).value_or(geared.gears.back());
  }
  return MakePiece(sizes, sizes.bindings, static_cast<bool>(gearing_.graph));
}

// Whether one number of rows leads to all these gears, where calls must have one number.
bool Router::RowsAgree(const Bindings& gears) const {
  const std::optional<BatchAxis>& batch = gearing_.axes.batch;
  if (!batch || !batch->obstacle.empty()) return true;
  int64_t rows = INT64_MAX;
  for (const Dim symbol : batch->symbols) rows = std::min(rows, gears.at(symbol.raw()));
  return std::ranges::all_of(batch->symbols, [&](Dim symbol) {
    const GearedSymbol& geared = *gearing_.axes.Find(symbol);
    return !geared.obstacle.empty() || GearFor(geared.gears, rows) == gears.at(symbol.raw());
  });
}

absl::StatusOr<std::vector<Piece>> Router::AllGears() const {
  const size_t count = GearCount();
  GT_REQUIRE(count <= kMaxCombinations, "the gears have more than ", kMaxCombinations,
             " combinations");
  GT_ASSIGN_OR_RETURN(Sizes sizes, Bind(signature_.ExampleShapes()));
  std::vector<Piece> pieces;
  for (size_t number = 0; number < count; ++number) {
    size_t digits = number;
    for (const GearedSymbol& geared : gearing_.axes.symbols) {
      if (!geared.obstacle.empty()) continue;
      sizes.bindings[geared.symbol.raw()] = geared.gears[digits % geared.gears.size()];
      digits /= geared.gears.size();
    }
    if (RowsAgree(sizes.bindings) && gearing_.checks.CheckTrue(sizes.bindings).ok()) {
      pieces.push_back(MakePiece(sizes, sizes.bindings, static_cast<bool>(gearing_.graph)));
    }
  }
  return pieces;
}

}  // namespace geartrain
