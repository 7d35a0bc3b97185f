#include "geartrain/kit/axis_splitter.h"

#include <algorithm>
#include <ranges>
#include <string>

namespace geartrain {
namespace {

using sdk::Node;
using sdk::Value;

Dim Product(const Shape& shape, int64_t first, int64_t end) {
  return sdk::ElementCount({shape.begin() + first, shape.begin() + end});
}

std::optional<Dim> ExactQuotient(Dim dividend, Dim divisor) {
  const Dim quotient = FloorDiv(dividend, divisor);
  if (!quotient.valid() || quotient * divisor != dividend) return std::nullopt;
  return quotient;
}

bool SumsAlone(Node node) {
  return node.Is("matmul") || node.Is("conv") || (node.Is("reduce") && node.Has(GT_TRAIT_SUMS));
}

std::optional<int64_t> AxisOf(const std::string& labels, char label) {
  const size_t axis = labels.find(label);
  if (axis == std::string::npos) return std::nullopt;
  return axis;
}

}  // namespace

AxisSplitter::AxisSplitter(sdk::Graph graph, Dim extent, int64_t parts, int64_t units_each)
    : emitter_(graph, /*for_training=*/true),
      nodes_(graph.nodes()),
      activations_(graph),
      extent_(extent),
      parts_(parts),
      units_each_(units_each) {}

std::optional<Dim> AxisSplitter::ExtentOfInputs(sdk::Graph graph, int64_t axis) {
  for (const Node node : graph.nodes()) {
    if (node.Is("input") && node.result().rank() > axis) return node.result().dim(axis);
  }
  return std::nullopt;
}

void AxisSplitter::SplitInputs(int64_t axis, const std::string& refusal) {
  emitter_.Require(Equal(Mod(extent_, parts_ * units_each_), 0), refusal);
  for (const Node node : nodes_) {
    if (node.Is("input") && node.result().rank() > axis && node.result().dim(axis) == extent_)
      places_[node.result()] = {axis};
  }
}

bool AxisSplitter::Divides(Dim period) const {
  return period.fixed() ? period.raw() % (parts_ * units_each_) == 0 : Mod(period, extent_) == 0;
}

Dim AxisSplitter::UnitLength(Dim period) const {
  const int64_t units = parts_ * units_each_;
  return period.fixed() ? FloorDiv(period, units)
                        : FloorDiv(period, extent_) * FloorDiv(extent_, units);
}

Shape AxisSplitter::ByUnits(Value value, Place place) const {
  const Shape shape = value.shape();
  const Dim unit = UnitLength(FloorDiv(shape[place.axis], place.outer));
  return {Product(shape, 0, place.axis) * place.outer, parts_ * units_each_,
          unit * Product(shape, place.axis + 1, value.rank())};
}

Shape AxisSplitter::PieceShape(Value value, Place place) const {
  Shape shape = value.shape();
  Dim& size = shape[place.axis];
  size = place.outer * units_each_ * UnitLength(FloorDiv(size, place.outer));
  return shape;
}

std::optional<AxisSplitter::Place> AxisSplitter::AfterReshape(Place place, const Shape& from,
                                                              const Shape& to) const {
  const Dim ahead = Product(from, 0, place.axis) * place.outer;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const std::optional<Dim> outer = ExactQuotient(ahead, Product(to, 0, axis));
    const std::optional<Dim> period = outer ? ExactQuotient(to[axis], *outer) : std::nullopt;
    if (outer && period && Divides(*period)) return Place{axis, *outer};
  }
  return std::nullopt;
}

std::optional<AxisSplitter::Way> AxisSplitter::FindWay(Node node, size_t operand,
                                                       Place place) const {
  Way way = {IndexLabels(node), '*', place.outer};
  std::vector<std::string>& labels = way.labels.operands;
  // x[arange(n), ...] picks from each place by itself.
  const int64_t index =
      node.Is("gather") && operand == 0 ? 1 + place.axis - node.GetInt("axis") : 0;
  if (index > 0 && index < std::ssize(labels)) {
    const int64_t axis = CountingAxis(node.operand(index));
    if (axis >= 0 && node.operand(index).dim(axis) == node.operand(0).dim(place.axis)) {
      labels[0][place.axis] = labels[index][axis];
      way.counter = index;
    }
  }
  way.label = labels[operand][place.axis];
  const auto repeats = [&](const std::string& axes) {
    return std::ranges::count(axes, way.label) > 1;
  };
  if (!IndexLabels::IsLetter(way.label) || std::ranges::any_of(labels, repeats) ||
      !(way.labels.Survives(way.label) || SumsAlone(node) || node.Is("assert")))
    return std::nullopt;
  return way;
}

void AxisSplitter::FollowWhole(Node node) {
  for (size_t i = 0; i < node.operand_count() && node.result_count() == 1; ++i) {
    const auto found = places_.find(node.operand(i));
    if (found == places_.end()) continue;
    std::optional<Place> place;
    if (node.Is("reshape")) {
      place = AfterReshape(found->second, node.operand(0).shape(), node.result().shape());
    } else if (const std::optional<Way> way = FindWay(node, i, found->second)) {
      if (const auto axis = AxisOf(way->labels.results[0], way->label)) place = {*axis, way->outer};
    }
    if (place) places_.emplace(node.result(), *place);
  }
}

std::optional<AxisSplitter::Place> AxisSplitter::PlaceOf(Value value) const {
  const auto found = places_.find(value);
  if (found == places_.end() || !activations_.Has(value)) return std::nullopt;
  return found->second;
}

void AxisSplitter::SetPiece(Value value, Place place, Tensor piece) {
  places_[value] = place;
  pieces_[value].emplace_back(place, piece);
}

void AxisSplitter::SetWhole(Value value, Tensor whole) {
  activations_.Add(whole.node());
  RefuseFailure(value.ReplaceUsesWith(whole));
}

Tensor AxisSplitter::Joined(Value value) {
  if (!PlaceOf(value)) return {value, &emitter_};
  if (!joined_.contains(value)) joined_[value] = Join(current_, value);
  return joined_[value];
}

Tensor AxisSplitter::Whole(Value value) {
  if (!entered_.contains(value)) entered_[value] = Enter(Joined(value));
  return entered_[value];
}

Tensor AxisSplitter::Piece(Value value, Place place) {
  for (const auto& [known, piece] : pieces_[value]) {
    if (known == place) return piece;
  }
  const Tensor piece = PieceOfWhole(value, place).Reshape(PieceShape(value, place));
  return pieces_[value].emplace_back(place, piece).second;
}

Tensor AxisSplitter::OwnPlaces(Dim size, Dim outer) {
  const Dim unit = UnitLength(FloorDiv(size, outer));
  const Tensor first = emitter_.Iota(outer, 0, 3) * own_units_.Size(parts_ * units_each_);
  return ((first + own_units_.Along(1, 3)) * own_units_.Size(unit) + emitter_.Iota(unit, 2, 3))
      .Flatten();
}

// A mask or a table of random numbers is made in pieces too, where its nodes allow.
Tensor AxisSplitter::PieceOfWhole(Value value, Place place) {
  const Node node = value.node();
  if (node.Is("iota")) return OwnPlaces(value.dim(0), place.outer);
  if (!activations_.Has(node) && node.result_count() == 1 && node.operand_count() > 0 &&
      !node.Has(GT_TRAIT_PINNED | GT_TRAIT_IDENTITY)) {
    if (node.Is("reshape")) {
      if (const auto before = AfterReshape(place, value.shape(), node.operand(0).shape()))
        return Piece(node.operand(0), *before);
    } else if (const IndexLabels labels(node); labels.Survives(labels.results[0][place.axis])) {
      return CloneInPieces(node, {labels, labels.results[0][place.axis], place.outer});
    }
  }
  return Whole(value).Take(place.axis, OwnPlaces(value.dim(place.axis), place.outer));
}

Tensor AxisSplitter::CloneInPieces(Node node, const Way& way) {
  Tensors operands;
  for (size_t i = 0; i < node.operand_count(); ++i) {
    const Value operand = node.operand(i);
    const std::optional<int64_t> axis = AxisOf(way.labels.operands[i], way.label);
    if (!axis) {
      operands.push_back(Whole(operand));
    } else if (i > 0 && i == way.counter) {
      const Shape shape = PieceShape(operand, {*axis, way.outer});
      operands.push_back(emitter_.Iota(shape[*axis], *axis, operand.rank()));
    } else {
      operands.push_back(Piece(operand, {*axis, way.outer}));
    }
  }
  const std::optional<int64_t> axis = AxisOf(way.labels.results[0], way.label);
  if (!axis || (!node.Is("broadcast") && !node.Is("slice"))) return emitter_.Clone(node, operands);
  return emitter_.Clone(node, operands, {{"shape", PieceShape(node.result(), {*axis, way.outer})}});
}

bool AxisSplitter::SplitBy(Node node, size_t operand, Place place) {
  if (node.Is("reshape")) {
    const auto after = AfterReshape(place, node.operand(0).shape(), node.result().shape());
    if (!after) return false;
    SetPiece(node.result(), *after,
             Piece(node.operand(0), place).Reshape(PieceShape(node.result(), *after)));
    return true;
  }
  const std::optional<Way> way = FindWay(node, operand, place);
  if (!way) return false;
  const Tensor first = CloneInPieces(node, *way);
  if (node.Is("assert")) return true;
  for (size_t i = 0; i < node.result_count(); ++i) {
    const Tensor piece(first.node().result(i), &emitter_);
    if (const std::optional<int64_t> axis = AxisOf(way->labels.results[i], way->label)) {
      SetPiece(node.result(i), {*axis, way->outer}, piece);
      continue;
    }
    const bool is_mean = node.Is("reduce") && node.GetString("kind") == "mean";
    const Tensor sum = Sum(piece.Widen());
    SetWhole(node.result(i), (is_mean ? sum / static_cast<double>(parts_) : sum).To(piece.dtype()));
  }
  return true;
}

// Each part sorts its own tokens.
void AxisSplitter::Route(Node node, const RoutedNode& how) {
  Tensors operands;
  const Dim rows = how.keys.dim(0);
  for (const Value operand : node.operands()) {
    if (const auto found = routed_values_.find(operand); found != routed_values_.end()) {
      operands.push_back(found->second);
    } else if (how.kind == Routed::kInverse) {
      operands.push_back(emitter_.Iota(rows));
    } else {
      const bool has_tokens = how.kind == Routed::kFetched || node.Is("sort");
      operands.push_back(has_tokens ? Piece(operand, how.place) : Whole(operand));
    }
  }
  Attrs attrs;
  if (node.Is("reshape") || node.Is("broadcast") || node.Is("slice")) {
    Shape shape = node.result().shape();
    shape[0] = rows;
    attrs.emplace_back("shape", shape);
  }
  const Tensor first = emitter_.Clone(node, operands, attrs);
  if (how.kind == Routed::kRestored) return SetPiece(node.result(), how.place, first);
  for (size_t i = 0; i < node.result_count(); ++i)
    routed_values_[node.result(i)] = {first.node().result(i), &emitter_};
}

// What follows a joined activation stays whole, until it meets one in pieces.
bool AxisSplitter::TrySplit(Node node) {
  if (node.Has(GT_TRAIT_SINK) || !MaySplit(node)) return false;
  if (const auto place = node.Is("sort") ? PlaceOf(node.operand(0)) : std::nullopt) {
    for (const auto& [member, kind] : FindRouting(node))
      routed_[member] = {kind, *place, Piece(node.operand(0), *place)};
  }
  if (const auto found = routed_.find(node); found != routed_.end()) {
    Route(node, found->second);
    return true;
  }
  const bool reads_activation =
      std::ranges::any_of(node.operands(), [&](Value x) { return activations_.Has(x); });
  for (size_t i = 0; i < node.operand_count(); ++i) {
    const auto found = places_.find(node.operand(i));
    if (found != places_.end() && activations_.Has(node.operand(i)) == reads_activation &&
        SplitBy(node, i, found->second))
      return true;
  }
  return false;
}

bool AxisSplitter::Run() {
  own_units_ = OwnUnits();
  std::vector<Node> replaced;
  for (const Node node : nodes_) {
    current_ = node;
    emitter_.set_source(node.source());
    if (!activations_.Has(node)) {
      FollowWhole(node);
    } else if (Replace(node) || TrySplit(node)) {
      replaced.push_back(node);
    } else {
      for (size_t i = 0; i < node.operand_count(); ++i)
        RefuseFailure(node.SetOperand(i, Joined(node.operand(i))));
    }
    RefuseFailure(node.MoveBefore({}));
  }
  for (const Node node : std::views::reverse(replaced)) RefuseFailure(node.Erase());
  RefuseFailure(emitter_.graph().EraseDeadNodes());
  return !replaced.empty();
}

Tensor RankSplitter::OwnUnits() {
  Ints units = {group_.member};
  if (takes_both_ends_) units.push_back(2 * group_.size - 1 - group_.member);
  sdk::Builder builder(emitter().graph());
  const Value constant = builder.Constant(GT_I64, {std::ssize(units)}, units);
  RefuseFailure(builder.status());
  return {constant, &emitter()};
}

Tensor RankSplitter::Enter(Tensor whole) {
  return IsFloat(whole.dtype()) ? whole.Op("fan_out", group_.attrs()) : whole;
}

Tensor RankSplitter::Sum(Tensor term) {
  if (!IsFloat(term.dtype())) return term.To(GT_I64).Op("all_reduce", group_.attrs());
  return term.Op("all_reduce", group_.attrs()).Detach(term);
}

Tensor RankSplitter::GatherPieces(Value value) {
  const Place place = PlaceOf(value).value_or(Place());
  const Shape units = ByUnits(value, place);
  const Tensor piece = Piece(value, place).Reshape({units[0], takes_both_ends_ ? 2 : 1, units[2]});
  Tensor all = piece.Op("all_gather", group_.attrs());
  if (takes_both_ends_)
    all = Concat({all.Narrow(2, 0, 1), all.Narrow(2, 1, 1).Op("reverse", {{"axes", 0}})}, 0);
  return all.Permute({1, 0, 2, 3}).Reshape(value.shape());
}

Tensor RankSplitter::Join(Node /*user*/, Value value) {
  const Tensor whole = GatherPieces(value);
  if (!IsFloat(value.dtype())) return whole;
  // Each member has the whole gradient already, and takes its units of it.
  const Place place = PlaceOf(value).value_or(Place());
  const Shape units = ByUnits(value, place);
  const Tensor own = OwnUnits();
  const Tensor piece = Piece(value, place).Reshape({units[0], own.dim(0), units[2]});
  const Tensor path =
      emitter().Op("scatter", {piece.Real(0).Broadcast(units), piece, own}, {{"axis", 1}});
  return whole.Detach(path.Reshape(value.shape()));
}

}  // namespace geartrain
