#include "plugins/optimizer/update.h"

#include <cstddef>
#include <utility>
#include <vector>

namespace geartrain::optimizer {
namespace {

// Builds one fusion, whose results replace some of its operands. A back end that takes it reads and
// writes each tensor once. The half types are computed in float32.
class Update {
 public:
  Update(Tensor weight, Tensor applies, NewStates& states)
      : outer_(weight.emitter()),
        states_(states),
        weight_(weight),
        body_(outer_.graph()),
        inner_(body_),
        applies_(Input(applies)) {
    inner_.set_source(outer_.source());
  }

  Tensor Read(Tensor outside) { return Input(outside).Widen(); }
  // A float64 that is computed outside.
  Tensor Factor(Tensor number) {
    return Input(number.To(weight_.dtype() == GT_F64 ? GT_F64 : GT_F32));
  }
  Tensor Factor(double number) { return Factor(outer_.Real(GT_F64, number)); }

  // A tensor that the update changes.
  struct Variable {
    Tensor state;
    Tensor old;
    Tensor value;
  };
  Variable Change(Tensor state) {
    const Tensor old = Input(state);
    return {state, old, old.Widen()};
  }
  Variable NewVariable(const char* kind) {
    return Change(states_.AddFor(std::string(weight_.node().GetString("name")), kind, weight_));
  }

  void Finish(const std::vector<Variable>& variables) {
    for (const Variable& variable : variables) {
      inner_.Create("output", {Where(applies_, variable.value.To(weight_.dtype()), variable.old)});
    }
    const Tensors results = outer_.Create("fusion", operands_, {{"body", sdk::Graph(body_)}});
    for (size_t i = 0; i < results.size(); ++i)
      outer_.Create("update", {variables[i].state, results[i]});
  }

 private:
  Tensor Input(Tensor outside) {
    operands_.push_back(outside);
    return inner_.Op("input", {}, {{"dtype", outside.dtype()}, {"shape", outside.shape()}});
  }

  Emitter& outer_;
  NewStates& states_;
  Tensor weight_;
  sdk::Body body_;
  Emitter inner_;
  Tensors operands_;
  Tensor applies_;
};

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
