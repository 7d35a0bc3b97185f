#include "plugins/optimizer/update.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "plugins/optimizer/fused_update.h"

namespace geartrain::optimizer {
namespace {

using Variables = std::vector<Update::Variable>;

Variables Sgd(Update& update, const Group& group, const Factors& factors, Update::Variable weight,
              Tensor gradient) {
  Variables changed;
  if (const double number = group.Get("momentum"); number != 0) {
    Update::Variable velocity = update.NewVariable("momentum_buffer");
    const Tensor momentum = update.Factor(number);
    // The first gradient is not dampened.
    const Tensor share =
        Where(Eq(factors.updates, 0), 1, factors.updates.Real(1 - group.Get("dampening")));
    velocity.value = velocity.value * momentum + gradient * update.Factor(share);
    gradient = group.Get<bool>("nesterov") ? gradient + velocity.value * momentum : velocity.value;
    changed.push_back(velocity);
  }
  weight.value = weight.value - gradient * update.Factor(factors.learning_rate);
  return Join({weight}, changed);
}

Variables Adam(Update& update, const Group& group, const Factors& factors, Update::Variable weight,
               Tensor gradient) {
  const auto betas = group.Get<std::vector<double>>("betas");
  const auto correction = [&](double beta) { return 1 - Binary("pow", beta, factors.updates + 1); };
  Update::Variable mean = update.NewVariable("exp_avg");
  Update::Variable square = update.NewVariable("exp_avg_sq");
  mean.value = mean.value + (gradient - mean.value) * update.Factor(1 - betas[0]);
  square.value =
      square.value * update.Factor(betas[1]) + gradient * update.Factor(1 - betas[1]) * gradient;
  Variables changed = {mean, square};
  if (group.Get<bool>("amsgrad")) {
    Update::Variable& largest = changed.emplace_back(update.NewVariable("max_exp_avg_sq"));
    largest.value = Maximum(largest.value, square.value);
  }
  const Tensor spread =
      Sqrt(changed.back().value) * update.Factor(correction(betas[1]).Op("rsqrt")) +
      update.Factor(group.Get("eps"));
  weight.value = weight.value -
                 mean.value * update.Factor(factors.learning_rate / correction(betas[0])) / spread;
  return Join({weight}, changed);
}

Variables RmsProp(Update& update, const Group& group, const Factors& factors,
                  Update::Variable weight, Tensor gradient) {
  const Tensor share = update.Factor(1 - group.Get("alpha"));
  Update::Variable square = update.NewVariable("square_avg");
  square.value = square.value * update.Factor(group.Get("alpha")) + gradient * share * gradient;
  Variables changed = {square};
  Tensor variance = square.value;
  if (group.Get<bool>("centered")) {
    Update::Variable& mean = changed.emplace_back(update.NewVariable("grad_avg"));
    mean.value = mean.value + (gradient - mean.value) * share;
    variance = variance - mean.value * mean.value;
  }
  Tensor step = gradient / (Sqrt(variance) + update.Factor(group.Get("eps")));
  if (const double momentum = group.Get("momentum"); momentum != 0) {
    Update::Variable& velocity = changed.emplace_back(update.NewVariable("momentum_buffer"));
    step = velocity.value = velocity.value * update.Factor(momentum) + step;
  }
  weight.value = weight.value - step * update.Factor(factors.learning_rate);
  return Join({weight}, changed);
}

}  // namespace

void CheckSettings(const Group& group) {
  const auto betas = group.Get<std::vector<double>>("betas");
  if (!betas.empty() && betas.size() != 2) Refuse(group.label() + ": betas must be two numbers");
  const auto coefficients = group.Get<std::vector<double>>("ns_coefficients");
  if (!coefficients.empty() && coefficients.size() != 3)
    Refuse(group.label() + ": ns_coefficients must be three numbers");
  if (group.Get<std::string>("type") == "sgd" && group.Get<bool>("nesterov") &&
      (group.Get("momentum") == 0 || group.Get("dampening") != 0))
    Refuse(group.label() + ": nesterov needs a momentum and no dampening");
}

void UpdateWeight(const Group& group, const Factors& factors, Tensor state, Tensor raw_gradient,
                  NewStates& states) {
  const auto type = group.Get<std::string>("type");
  Update update(state, factors.applies, states);
  Update::Variable weight = update.Change(state);
  const Tensor scale = factors.gradient_scale;
  Tensor gradient =
      update.Read(raw_gradient) * update.Factor(group.Get<bool>("maximize") ? -scale : scale);
  const double decay = group.Get("weight_decay");
  if (decay != 0 && type == "adamw") {
    weight.value = weight.value * update.Factor(1 - factors.learning_rate * decay);
  } else if (decay != 0) {
    gradient = gradient + weight.value * update.Factor(decay);
  }
  const auto rule = type == "sgd" ? Sgd : type == "rmsprop" ? RmsProp : Adam;
  update.Finish(rule(update, group, factors, weight, gradient));
}

}  // namespace geartrain::optimizer
