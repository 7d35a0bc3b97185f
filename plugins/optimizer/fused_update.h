// The last step for a weight, which writes it and its optimizer state.

#ifndef GEARTRAIN_PLUGINS_OPTIMIZER_FUSED_UPDATE_H_
#define GEARTRAIN_PLUGINS_OPTIMIZER_FUSED_UPDATE_H_

#include <string>
#include <vector>

#include "geartrain/kit/training_state.h"

namespace geartrain::optimizer {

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

}  // namespace geartrain::optimizer

#endif  // GEARTRAIN_PLUGINS_OPTIMIZER_FUSED_UPDATE_H_
