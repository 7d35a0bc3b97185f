#include "core/config/training_config.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

absl::Status CheckChoice(std::string_view key, const std::string& given,
                         const std::vector<std::string>& choices) {
  GT_REQUIRE(std::ranges::count(choices, given) > 0, key, " cannot be '", given, "'",
             SuggestNearest(given, choices));
  return absl::OkStatus();
}

absl::Status CheckNotNegative(std::string_view key, double value) {
  GT_REQUIRE(std::isfinite(value) && value >= 0, key, " must be finite and not negative, but is ",
             value);
  return absl::OkStatus();
}

proto::Optimizer DefaultsOf(const std::string& type) {
  proto::Optimizer defaults;
  defaults.set_lr(1e-3);
  defaults.set_weight_decay(type == "adamw" ? 1e-2 : 0);
  defaults.set_maximize(false);
  if (type == "sgd") {
    defaults.set_momentum(0);
    defaults.set_dampening(0);
    defaults.set_nesterov(false);
  } else {
    defaults.add_betas(0.9);
    defaults.add_betas(0.999);
    defaults.set_eps(1e-8);
    defaults.set_amsgrad(false);
  }
  return defaults;
}

absl::Status CompleteSettings(const std::string& type, proto::Optimizer defaults,
                              proto::Optimizer& given) {
  if (!given.betas().empty()) defaults.clear_betas();
  defaults.MergeFrom(given);
  given = std::move(defaults);
  if (type == "sgd") {
    GT_REQUIRE(given.betas().empty() && !given.has_eps() && !given.has_amsgrad(),
               "sgd takes no betas, eps or amsgrad");
    GT_REQUIRE(!given.nesterov() || (given.momentum() > 0 && given.dampening() == 0),
               "nesterov needs a momentum and no dampening");
  } else {
    GT_REQUIRE(!given.has_momentum() && !given.has_dampening() && !given.has_nesterov(), type,
               " takes no momentum, dampening or nesterov");
    GT_REQUIRE(given.betas_size() == 2, "betas must be two numbers");
  }
  for (const double beta : given.betas()) {
    GT_REQUIRE(beta >= 0 && beta < 1, "betas must be at least 0 and below 1, but one is ", beta);
  }
  GT_RETURN_IF_ERROR(CheckNotNegative("lr", given.lr()));
  GT_RETURN_IF_ERROR(CheckNotNegative("weight_decay", given.weight_decay()));
  GT_RETURN_IF_ERROR(CheckNotNegative("eps", given.eps()));
  GT_RETURN_IF_ERROR(CheckNotNegative("dampening", given.dampening()));
  return CheckNotNegative("momentum", given.momentum());
}

absl::Status CompleteGroup(const proto::Optimizer& whole, proto::Optimizer& group) {
  GT_REQUIRE(!group.has_type() && group.groups().empty(), "a group has no type or groups");
  GT_REQUIRE(!group.params().empty(), "params must list the globs of the group's weights");
  proto::Optimizer inherited = whole;
  inherited.clear_groups();
  inherited.clear_lr();
  return CompleteSettings(whole.type(), std::move(inherited), group);
}

absl::Status CompleteOptimizer(proto::Optimizer& optimizer) {
  GT_REQUIRE(optimizer.has_type(), "type must be given, as adamw, adam or sgd");
  const std::string type = optimizer.type();
  GT_RETURN_IF_ERROR(CheckChoice("type", type, {"adamw", "adam", "sgd"}));
  GT_REQUIRE(optimizer.params().empty(), "params belongs in one of the groups");
  GT_RETURN_IF_ERROR(CompleteSettings(type, DefaultsOf(type), optimizer));
  for (int i = 0; i < optimizer.groups_size(); ++i) {
    GT_RETURN_IF_ERROR(Annotate(CompleteGroup(optimizer, *optimizer.mutable_groups(i)),
                                absl::StrCat("groups[", i, "]")));
  }
  return absl::OkStatus();
}

absl::Status CompleteSchedule(proto::Schedule& schedule) {
  if (!schedule.has_type()) schedule.set_type("constant");
  GT_RETURN_IF_ERROR(CheckChoice("type", schedule.type(), {"constant", "linear", "cosine"}));
  if (schedule.type() == "constant") {
    GT_REQUIRE(schedule.total_steps() == 0 && schedule.final_factor() == 0,
               "total_steps and final_factor need the type linear or cosine");
  } else {
    GT_REQUIRE(schedule.total_steps() > schedule.warmup_steps(),
               "total_steps must be above warmup_steps");
  }
  return CheckNotNegative("final_factor", schedule.final_factor());
}

}  // namespace

absl::Status CompleteTrainingKeys(proto::Config& message) {
  GT_REQUIRE(!message.weights().empty() || message.weights_prefix().empty(),
             "weights_prefix needs weights");
  if (!message.has_training()) message.set_training(message.has_optimizer());
  GT_REQUIRE(message.training() || !(message.has_optimizer() || message.has_compute_dtype() ||
                                     message.has_seed() || !message.recompute().empty()),
             "optimizer, compute_dtype, seed and recompute are for training");
  GT_REQUIRE(!message.training() || !message.update_state_in_place(),
             "update_state_in_place is not for training, which does so once a step cannot fail");
  GT_REQUIRE(
      message.has_optimizer() || !(message.has_lr_schedule() || message.has_max_grad_norm() ||
                                   message.has_accumulation_steps()),
      "lr_schedule, max_grad_norm and accumulation_steps need an optimizer");
  if (!message.has_compute_dtype()) message.set_compute_dtype("float32");
  if (!message.has_accumulation_steps()) message.set_accumulation_steps(1);
  if (!message.has_seed()) message.set_seed(0);
  GT_REQUIRE(message.seed() <= INT64_MAX, "seed must be below 2^63");
  GT_RETURN_IF_ERROR(
      CheckChoice("compute_dtype", message.compute_dtype(), {"float32", "bfloat16"}));
  GT_REQUIRE(message.accumulation_steps() > 0, "accumulation_steps must be at least 1");
  GT_REQUIRE(!message.has_max_grad_norm() || message.max_grad_norm() > 0,
             "max_grad_norm must be above 0; leave it out for no clipping");
  if (!message.has_optimizer()) return absl::OkStatus();
  GT_RETURN_IF_ERROR(Annotate(CompleteOptimizer(*message.mutable_optimizer()), "optimizer"));
  return Annotate(CompleteSchedule(*message.mutable_lr_schedule()), "lr_schedule");
}

}  // namespace geartrain
