#include "api/gears/axes.h"

#include <algorithm>

#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

struct Place {
  size_t input;
  int axis;
};

std::vector<Dim> SymbolsIn(Dim size) {
  std::vector<Dim> symbols;
  size.CollectSymbols(symbols);
  return symbols;
}

// A gear is a size of the axis, which may be a multiple of the symbol. The range's end is a gear
// where a listed one lies beyond it.
std::vector<int64_t> GearsOfSymbol(const std::vector<int64_t>& gears, Dim symbol, Dim size) {
  const int64_t offset = size.Substitute({{symbol.raw(), 0}}).raw();
  const int64_t scale = (size.Substitute({{symbol.raw(), 1}}) - offset).raw();
  const Interval range = symbol.bounds();
  std::vector<int64_t> values;
  for (const int64_t gear : gears) {
    const int64_t value =
        std::max<int64_t>(FloorDiv(gear - Dim(offset) + scale - 1, scale).raw(), 1);
    if (value >= range.min) values.push_back(std::min(value, range.max));
  }
  if (values.empty()) values.push_back(range.min);
  values.erase(std::ranges::unique(values).begin(), values.end());
  return values;
}

// The symbol s of a size a * s + b, with a above 0.
std::optional<Dim> GrowingSymbol(Dim size) {
  const std::vector<Dim> symbols = SymbolsIn(size);
  if (symbols.size() != 1) return std::nullopt;
  const Dim offset = size.Substitute({{symbols[0].raw(), 0}});
  const Dim scale = size.Substitute({{symbols[0].raw(), 1}}) - offset;
  const bool linear = scale.fixed() && scale.raw() > 0 && scale * symbols[0] + offset == size;
  return linear ? std::optional(symbols[0]) : std::nullopt;
}

class Chooser {
 public:
  Chooser(const Signature& signature, const SizeChecks& sizes)
      : signature_(signature), sizes_(sizes) {}

  absl::StatusOr<GearAxes> Run(const std::vector<GearRule>& given) && {
    axes_.rules = std::make_shared<const std::vector<GearRule>>(given);
    const std::vector<GearRule>& rules = *axes_.rules;
    const auto sequence = std::ranges::find(rules, GearRuleType::kSequence, &GearRule::type);
    if (sequence != rules.end()) sequence_axis_ = sequence->dimensions[0];
    // Rules that say which axes they mean go first. Of the others, the batch has the first pick.
    for (const GearRule& rule : rules) {
      if (!rule.symbol.empty()) GT_RETURN_IF_ERROR(Annotate(ByName(rule), rule.label));
      if (!rule.indices.empty()) GT_RETURN_IF_ERROR(Annotate(ByIndices(rule), rule.label));
    }
    for (auto rule = rules.rbegin(); rule != rules.rend(); ++rule) {
      if (!rule->symbol.empty() || !rule->indices.empty()) continue;
      GT_RETURN_IF_ERROR(Annotate(Automatically(*rule), rule->label));
    }
    return std::move(axes_);
  }

 private:
  Dim SizeAt(Place place) const { return signature_.inputs()[place.input].type.dim(place.axis); }
  std::string Name(Place place) const {
    return absl::StrCat("axis ", place.axis, " of input '", signature_.inputs()[place.input].name,
                        "'");
  }

  absl::Status Claim(const GearRule& rule, Dim symbol, Dim size, Place place) {
    if (const GearedSymbol* taken = axes_.Find(symbol)) {
      GT_REQUIRE(taken->rule == &rule, Name(place), " already has gears from ", taken->rule->label);
      return absl::OkStatus();
    }
    axes_.symbols.push_back(
        {symbol, &rule, GearsOfSymbol(rule.gears, symbol, size), place.input, place.axis});
    return absl::OkStatus();
  }

  absl::Status ClaimAxis(const GearRule& rule, Place place) {
    const Dim size = SizeAt(place);
    GT_REQUIRE(!size.fixed(), Name(place), " is fixed at ", size,
               "; export it with dynamic_shapes");
    const std::optional<Dim> symbol = GrowingSymbol(size);
    GT_REQUIRE(symbol, Name(place), " is ", signature_.size_labels().Reword(size.text()),
               "; give its symbols rules of the type SYMBOL");
    return Claim(rule, *symbol, size, place);
  }

  absl::Status ByName(const GearRule& rule) {
    std::vector<std::string> names;
    for (size_t input = 0; input < signature_.inputs().size(); ++input) {
      for (int axis = 0; axis < signature_.inputs()[input].type.rank(); ++axis) {
        for (const Dim symbol : SymbolsIn(SizeAt({input, axis}))) {
          const std::string label = signature_.size_labels().Of(symbol);
          if (rule.symbol == label || rule.symbol == symbol.text())
            return Claim(rule, symbol, symbol, {input, axis});
          names.push_back(label);
        }
      }
    }
    return absl::InvalidArgumentError(absl::StrCat("the model has no symbol '", rule.symbol, "'",
                                                   SuggestNearest(rule.symbol, names)));
  }

  absl::Status ByIndices(const GearRule& rule) {
    std::vector<Place> places;
    for (size_t i = 0; i < rule.indices.size(); ++i) {
      GT_REQUIRE(rule.indices[i] < std::ssize(signature_.inputs()), "the index ", rule.indices[i],
                 " is beyond the model's ", signature_.inputs().size(), " inputs");
      const InputSpec& input = signature_.inputs()[rule.indices[i]];
      GT_REQUIRE(rule.AxisAt(i) < input.type.rank(), "the axis ", rule.AxisAt(i),
                 " is beyond the rank of input '", input.name, "', which is ", input.type.rank());
      places.push_back({static_cast<size_t>(rule.indices[i]), static_cast<int>(rule.AxisAt(i))});
    }
    return Apply(rule, places);
  }

  absl::Status Automatically(const GearRule& rule) {
    std::vector<Place> places;
    for (size_t input = 0; input < signature_.inputs().size(); ++input) {
      if (rule.dimensions[0] >= signature_.inputs()[input].type.rank()) continue;
      places.push_back({input, static_cast<int>(rule.dimensions[0])});
    }
    std::vector<Place> chosen = places;
    std::erase_if(chosen, [&](Place place) {
      const std::optional<Dim> symbol = GrowingSymbol(SizeAt(place));
      return !symbol || axes_.Find(*symbol) != nullptr ||
             (rule.type == GearRuleType::kBatch && IsSquare(place));
    });
    if (rule.type == GearRuleType::kBatch) {
      if (chosen.empty() && !places.empty() && SizeAt(places[0]).fixed()) chosen = places;
      // A table has a size of its own.
      if (!chosen.empty())
        std::erase_if(
            chosen, [this, first = chosen[0]](Place place) { return !IsSameBatch(first, place); });
    }
    if (!chosen.empty()) return Apply(rule, chosen);
    GT_LOG_RANK0(WARNING, rule.label, " finds no dynamic size of its own at axis ",
                 rule.dimensions[0]);
    return absl::OkStatus();
  }

  // Under Dim.AUTO, labels meet the logits only once both are flattened.
  bool IsSameBatch(Place first, Place other) const {
    const Dim batch = SizeAt(first);
    const Dim size = SizeAt(other);
    if (size == batch || batch.fixed()) return size == batch;
    const std::vector<Shape> examples = signature_.ExampleShapes();
    const bool looks_alike = examples[first.input][first.axis] == examples[other.input][other.axis];
    return sizes_.Ties(size, batch) || (looks_alike && sizes_.Relates(size, batch));
  }

  // As in an attention mask, whose first axis is no batch.
  bool IsSquare(Place place) const {
    const Type& type = signature_.inputs()[place.input].type;
    return sequence_axis_ && *sequence_axis_ != place.axis && *sequence_axis_ < type.rank() &&
           type.dim(*sequence_axis_) == SizeAt(place);
  }

  absl::Status Apply(const GearRule& rule, const std::vector<Place>& places) {
    if (rule.type == GearRuleType::kBatch && SizeAt(places[0]).fixed())
      return FixBatch(rule, places);
    for (const Place place : places) GT_RETURN_IF_ERROR(ClaimAxis(rule, place));
    if (rule.type == GearRuleType::kBatch) FollowBatch(rule);
    return absl::OkStatus();
  }

  BatchAxis& NewBatch(const GearRule& rule) {
    return axes_.batch.emplace(
        BatchAxis{.rule = &rule, .input_axes = std::vector(signature_.inputs().size(), kNoAxis)});
  }

  absl::Status FixBatch(const GearRule& rule, const std::vector<Place>& places) {
    BatchAxis& batch = NewBatch(rule);
    batch.fixed_size = SizeAt(places[0]).raw();
    GT_REQUIRE(batch.fixed_size > 0, Name(places[0]), " is empty");
    for (const Place place : places) {
      GT_REQUIRE(SizeAt(place) == batch.fixed_size, "the batch sizes are unequal: ", Name(place),
                 " is ", SizeAt(place), ", and ", Name(places[0]), " is ", batch.fixed_size);
      batch.input_axes[place.input] = place.axis;
    }
    return absl::OkStatus();
  }

  // Every input that has one of the rule's symbols is split, wherever that lies.
  void FollowBatch(const GearRule& rule) {
    BatchAxis& batch = NewBatch(rule);
    for (const GearedSymbol& geared : axes_.symbols) {
      if (geared.rule == &rule) batch.symbols.push_back(geared.symbol);
    }
    for (size_t input = 0; input < signature_.inputs().size(); ++input) {
      for (int axis = 0; axis < signature_.inputs()[input].type.rank(); ++axis) {
        const std::vector<Dim> symbols = SymbolsIn(SizeAt({input, axis}));
        if (std::ranges::find_first_of(symbols, batch.symbols) == symbols.end()) continue;
        if (batch.input_axes[input] != kNoAxis || SizeAt({input, axis}) != symbols[0]) {
          batch.obstacle = Name({input, axis}) + " depends on the batch size, and is not its rows";
        }
        batch.input_axes[input] = axis;
      }
    }
  }

  const Signature& signature_;
  const SizeChecks& sizes_;
  std::optional<int64_t> sequence_axis_;
  GearAxes axes_;
};

}  // namespace

const GearedSymbol* GearAxes::Find(Dim symbol) const {
  const auto found = std::ranges::find(symbols, symbol, &GearedSymbol::symbol);
  return found != symbols.end() ? &*found : nullptr;
}

absl::StatusOr<GearAxes> ChooseAxes(const std::vector<GearRule>& rules, const Signature& signature,
                                    const SizeChecks& sizes) {
  return Chooser(signature, sizes).Run(rules);
}

std::optional<int64_t> GearFor(const std::vector<int64_t>& gears, int64_t size) {
  const auto found = std::ranges::lower_bound(gears, size);
  return found != gears.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace geartrain
