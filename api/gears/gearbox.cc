#include "api/gears/gearbox.h"

#include <utility>

#include "core/base/cancel.h"
#include "core/base/logging.h"
#include "core/base/reserve.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

// Routes are cheap to find again, so at this many the table simply starts afresh.
constexpr size_t kMaxRoutes = 4096;

}  // namespace

Gearbox::Gearbox(const Signature& signature, Gearing gearing, SharedCompiler& shared,
                 PlanSet& exact)
    : signature_(signature),
      gearing_(std::move(gearing)),
      router_(signature, gearing_),
      options_(shared.compiler.options()),
      config_(shared.compiler.config()),
      exact_(exact) {
  if (gearing_.graph)
    geared_.emplace(shared, gearing_.graph, router_.GearCount() + config_.Int("max_plans"));
}

absl::StatusOr<PlanCache::Entry> Gearbox::PlanFor(const Piece& piece) {
  absl::InlinedVector<gt_tensor, 16> inputs;
  for (const Type& type : piece.padded_inputs) inputs.push_back(TensorOf(type));
  return (piece.geared && geared_ ? *geared_ : exact_).Get(inputs, piece.bindings);
}

// A gear that the model's sizes do not suit is not tried again.
absl::Status Gearbox::TryGear(const Piece& piece) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = failed_gears_.find(piece.bindings); known != failed_gears_.end())
      return known->second;
  }
  absl::Status status = PlanFor(piece).status();
  if (!absl::IsInvalidArgument(status)) return status;
  const std::scoped_lock lock(mutex_);
  if (failed_gears_.size() == kMaxRoutes) failed_gears_.clear();
  return failed_gears_[piece.bindings] = status;
}

absl::Status Gearbox::CheckStrict() const {
  for (const Dim symbol : signature_.symbols()) {
    const GearedSymbol* geared = gearing_.axes.Find(symbol);
    const std::string label = signature_.size_labels().Of(symbol);
    GT_REQUIRE(geared != nullptr, "no rule gives the dynamic size ", label, " gears");
    GT_REQUIRE(geared->obstacle.empty(), "the size ", label, " cannot be padded, because ",
               geared->obstacle);
  }
  return absl::OkStatus();
}

absl::Status Gearbox::CompileAtLoad() {
  if (config_.Flag("strict_gears")) GT_RETURN_IF_ERROR(Annotate(CheckStrict(), "strict_gears"));
  std::vector<Piece> pieces;
  if (config_.Flag("compile_gears_ahead")) {
    GT_ASSIGN_OR_RETURN(pieces, router_.AllGears());
  }
  if (pieces.empty()) {
    GT_ASSIGN_OR_RETURN(pieces.emplace_back(), router_.ExampleGear());
  }
  const bool report = config_.Flag("compile_gears_ahead") && options_.progress;
  bool any = false;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (report) options_.progress(i, pieces.size());
    const absl::Status status = TryGear(pieces[i]);
    if (!status.ok() && (config_.Flag("strict_gears") || !absl::IsInvalidArgument(status)))
      return status;
    any = any || status.ok();
  }
  if (report) options_.progress(pieces.size(), pieces.size());
  if (any) return Poll();
  // Loading must show whether the model compiles at all.
  GT_ASSIGN_OR_RETURN(const Route route,
                      router_.RouteFor(signature_.ExampleShapes(),
                                       [this](const Piece& piece) { return TryGear(piece); }));
  return PlanFor(route.pieces[0]).status();
}

std::pair<GearUse*, GearUse> Gearbox::UseOf(const Piece& piece, bool fallback) {
  if (fallback && !piece.geared) return {};
  std::map<std::string, int64_t> gear;
  for (const GearedSymbol& geared : gearing_.axes.symbols) {
    if (geared.obstacle.empty())
      gear[geared.symbol.text()] = piece.bindings.at(geared.symbol.raw());
  }
  const bool fixed_batch = batch() != nullptr && batch()->fixed_size > 0;
  if (fixed_batch) gear["batch"] = batch()->fixed_size;
  GearUse use = {.hits = 1};
  for (size_t i = 0; i < piece.inputs.size(); ++i) {
    if (signature_.inputs()[i].type.fixed() && !(fixed_batch && batch()->input_axes[i] != kNoAxis))
      continue;
    use.real_elements += ElementCount(piece.inputs[i]).raw();
    use.padded_elements += ElementCount(piece.padded_inputs[i].shape).raw();
  }
  return {&stats_.gears[gear], use};
}

absl::StatusOr<std::shared_ptr<const Gearbox::Entry>> Gearbox::AddRoute(
    const Key& key, absl::Span<const gt_tensor> inputs) {
  const MemoryReserve reserve;
  GT_RETURN_IF_ERROR(MemoryReserve::Check());
  const auto entry = std::make_shared<Entry>();
  GT_ASSIGN_OR_RETURN(entry->route, router_.RouteFor(ShapesOf(inputs), [this](const Piece& piece) {
    return TryGear(piece);
  }));
  const Route& route = entry->route;
  const std::string reason = absl::StrCat(route.fallback, route.fallback_detail.empty() ? "" : ": ",
                                          route.fallback_detail);
  if (config_.Flag("strict_gears") && !route.fallback.empty()) {
    return absl::FailedPreconditionError("the call fits no gear, and strict_gears is set: " +
                                         reason);
  }
  // Sizes that the model refuses are an error, and no fallback.
  for (const Piece& piece : route.pieces) GT_RETURN_IF_ERROR(PlanFor(piece).status());
  for (const Type& output : route.outputs) GT_RETURN_IF_ERROR(CheckType(output));

  const std::scoped_lock lock(mutex_);
  if (!route.fallback.empty() && logged_.insert(route.fallback).second) {
    GT_LOG(WARNING, "compiling an exact shape, since ", reason);
  }
  for (const Piece& piece : route.pieces)
    entry->uses.push_back(UseOf(piece, !route.fallback.empty()));
  if (routes_.size() == kMaxRoutes) routes_.clear();
  return routes_[key] = entry;
}

absl::StatusOr<Gearbox::Call> Gearbox::Prepare(absl::Span<const gt_tensor> inputs, bool count) {
  Key key;
  for (const gt_tensor& input : inputs)
    key.insert(key.end(), input.shape, input.shape + input.rank);
  std::shared_ptr<const Entry> entry;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = routes_.find(key); found != routes_.end()) entry = found->second;
  }
  if (entry == nullptr) {
    GT_ASSIGN_OR_RETURN(entry, AddRoute(key, inputs));
  }
  Call call = {{entry, &entry->route}};
  for (const Piece& piece : entry->route.pieces) {
    GT_ASSIGN_OR_RETURN(call.plans.emplace_back(), PlanFor(piece));
  }
  if (!count) return call;
  const std::scoped_lock lock(mutex_);
  if (!entry->route.fallback.empty()) ++stats_.exact_calls;
  for (size_t i = 0; i < entry->uses.size(); ++i) {
    const auto& [total, each] = entry->uses[i];
    if (total == nullptr) continue;
    const uint64_t runs = entry->route.pieces[i].repeats;
    total->hits += runs;
    total->real_elements += runs * each.real_elements;
    total->padded_elements += runs * each.padded_elements;
  }
  return call;
}

std::vector<PlanCache::Entry> Gearbox::Plans() const {
  return geared_ ? geared_->Plans() : std::vector<PlanCache::Entry>();
}

GearStats Gearbox::Stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

}  // namespace geartrain
