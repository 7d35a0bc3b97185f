#include "api/compile/template_set.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "api/compile/interface.h"
#include "core/base/logging.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// Enough for three symbols that may each be 1, and a few conditions.
constexpr size_t kMaxTemplates = 16;

// Primes, so that no view is free, and no two sizes are equal, by chance.
constexpr std::array<int64_t, 6> kTypicalSizes = {17, 19, 23, 29, 31, 37};

}  // namespace

bool EndsCompiling(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsResourceExhausted(status);
}

std::unique_ptr<TemplateSet> TemplateSet::Create(const Compiler& compiler, const GraphRef& prepared,
                                                 const Signature& signature) {
  if (signature.symbols().empty() || compiler.config().training() || compiler.team_size() > 1 ||
      !GraphTemplate::CanMake(compiler.pipeline(), *prepared))
    return nullptr;
  absl::StatusOr<Bindings> example = signature.Bind(signature.ExampleShapes());
  if (!example.ok()) return nullptr;
  return std::unique_ptr<TemplateSet>(new TemplateSet(compiler, prepared, *std::move(example)));
}

TemplateSet::TemplateSet(const Compiler& compiler, GraphRef prepared, Bindings example)
    : compiler_(compiler), prepared_(std::move(prepared)), example_(std::move(example)) {
  for (const std::vector<Node*>& alike : GroupAlikeNodes(*prepared_)) {
    if (alike[0]->fixed()) continue;
    checked_.push_back(alike[0]);
    checked_slots_.Add(*alike[0]);
  }
}

bool TemplateSet::SuitsModel(const Bindings& sizes) const {
  const absl::Cleanup restore = [&] { checked_slots_.Restore(); };
  return checked_slots_.Fill(sizes) &&
         std::ranges::all_of(checked_, [](const Node* node) { return ObeysShapeRules(*node); });
}

// The example's sizes are often too small to stand for the calls that take long, but they are the
// likeliest to suit the model.
std::optional<Bindings> TemplateSet::ChooseTypical(const Bindings& fixed) const {
  for (const bool enlarges : {true, false}) {
    Bindings typical = fixed;
    size_t next = 0;
    for (const Dim symbol : SymbolsOf(*prepared_)) {
      const int64_t least = enlarges ? kTypicalSizes[next++ % kTypicalSizes.size()] : 2;
      const int64_t size = std::max(example_.at(symbol.raw()), least);
      typical.try_emplace(symbol.raw(), std::min(size, symbol.bounds().max));
    }
    if (SuitsModel(typical)) return typical;
  }
  return std::nullopt;
}

absl::StatusOr<TemplateSet::Entry> TemplateSet::Make(const Bindings& call) {
  Entry entry = {{.fixed = SizeClass::FixedPart(call)}};
  std::optional<Bindings> typical = ChooseTypical(entry.sizes.fixed);
  if (!typical) return entry;
  entry.sizes.typical = *std::move(typical);
  ++made_;
  absl::StatusOr<std::unique_ptr<GraphTemplate>> made =
      GraphTemplate::Make(compiler_.pipeline(), *prepared_, compiler_.target(), call, entry.sizes,
                          compiler_.observer());
  if (EndsCompiling(made.status())) return made.status();
  if (!made.ok()) {
    GT_LOG(INFO, "made no template: ", made.status().message());
  } else if (Interface(*(*made)->graph(), {}) == Interface(*prepared_, entry.sizes.typical)) {
    entry.graph = *std::move(made);
  }
  return entry;
}

absl::StatusOr<GraphTemplate*> TemplateSet::Bind(const Bindings& call) {
  if (!SuitsModel(call)) return nullptr;
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.sizes.Has(call); });
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    GT_ASSIGN_OR_RETURN(Entry entry, Make(call));
    entries_.push_front(std::move(entry));
    if (entries_.size() > kMaxTemplates) entries_.pop_back();
  }
  GraphTemplate* chosen = entries_.front().graph.get();
  if (chosen == nullptr) return nullptr;
  GT_ASSIGN_OR_RETURN(const bool bound, chosen->Bind(call, compiler_.target()));
  return bound && Interface(*chosen->graph(), {}) == Interface(*prepared_, call) ? chosen : nullptr;
}

}  // namespace geartrain
