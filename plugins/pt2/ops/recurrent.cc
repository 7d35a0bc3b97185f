// Recurrent layers and their cells. A layer is a scan_loop over its sequence.
#include <string_view>
#include <vector>

#include "plugins/pt2/ops/product.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// The biases and the projection may be null.
struct Weights {
  Tensor input;
  Tensor hidden;
  Tensor input_bias;
  Tensor hidden_bias;
  Tensor projection;
};

// The hidden state, and for an LSTM the cell state after it.
using State = Tensors;

Tensors SplitGates(Tensor gates, int64_t count) {
  const Dim size = FloorDiv(gates.dim(-1), count);
  Tensors parts;
  for (int64_t i = 0; i < count; ++i) {
    parts.push_back(gates.Narrow(gates.rank() - 1, size * i, size));
  }
  return parts;
}

Tensor Sigmoid(Tensor x) { return x.Op("sigmoid"); }
Tensor Tanh(Tensor x) { return x.Op("tanh"); }

// `projected` is the step's input, after its weight and bias.
State Advance(std::string_view op, Tensor projected, const State& state, const Weights& weights) {
  const gt_dtype dtype = projected.dtype();
  const Tensor from_input = projected.Widen();
  const Tensor from_state = Linear(state.at(0), weights.hidden, weights.hidden_bias).Widen();
  if (op.starts_with("gru")) {
    const Tensors x = SplitGates(from_input, 3);
    const Tensors h = SplitGates(from_state, 3);
    const Tensor fresh = Tanh(x[2] + Sigmoid(x[0] + h[0]) * h[2]);
    return {((state[0].Widen() - fresh) * Sigmoid(x[1] + h[1]) + fresh).To(dtype)};
  }
  const Tensor sum = from_state + from_input;
  if (op.starts_with("rnn_tanh")) return {Tanh(sum).To(dtype)};
  if (op.starts_with("rnn_relu")) return {Relu(sum).To(dtype)};
  const Tensors gates = SplitGates(sum, 4);
  const Tensor kept = Sigmoid(gates[1]) * state.at(1).Widen();
  const Tensor cell = kept + Sigmoid(gates[0]) * Tanh(gates[2]);
  const Tensor hidden = (Sigmoid(gates[3]) * Tanh(cell)).To(dtype);
  return {weights.projection ? Linear(hidden, weights.projection, {}) : hidden, cell.To(dtype)};
}

State InitialState(Call& call) {
  return call.IsTensor("hx") ? State{call.Get("hx")} : call.GetTensors("hx");
}

Results Cell(Call& call) {
  const Weights weights = {call.Get("w_ih"), call.Get("w_hh"), call.Optional("b_ih"),
                           call.Optional("b_hh")};
  const Tensor projected = Linear(call.Input(), weights.input, weights.input_bias);
  const State state = Advance(call.op(), projected, InitialState(call), weights);
  return {state.begin(), state.end()};
}

// One set for each direction of each layer.
std::vector<Weights> ReadWeights(Call& call, const State& state) {
  const Tensors all = call.GetTensors("params");
  const bool biased = call.Flag("has_biases");
  const bool projects = state.at(0).dim(2) != state.back().dim(2);
  std::vector<Weights> sets;
  for (size_t next = 0; next < all.size();) {
    const auto take = [&](bool present) { return present ? all.at(next++) : Tensor(); };
    sets.push_back({take(true), take(true), take(biased), take(biased), take(projects)});
  }
  return sets;
}

// Runs one direction of one layer over [time, batch, features], and leaves its last state.
Tensor Sweep(std::string_view op, Tensor x, const Weights& weights, bool backwards, State& state) {
  Emitter& emitter = x.emitter();
  const Tensor projected = Linear(x, weights.input, weights.input_bias);
  const sdk::Body body(emitter.graph());
  Emitter inner(body, emitter.for_training());
  inner.set_source(emitter.source());
  Tensors operands = {emitter.Size(GT_I64, x.dim(0))};
  const auto pass = [&](Tensor operand, bool is_sliced = false) {
    if (!operand) return Tensor();
    operands.push_back(operand);
    const Shape shape = SizesOf(operand, Span(is_sliced ? 1 : 0, operand.rank()));
    return inner.Op("input", {}, {{"dtype", operand.dtype()}, {"shape", shape}});
  };
  State before;
  for (const Tensor part : state) before.push_back(pass(part));
  const Tensor slice = pass(projected, /*is_sliced=*/true);
  const State after = Advance(op, slice, before,
                              {.hidden = pass(weights.hidden),
                               .hidden_bias = pass(weights.hidden_bias),
                               .projection = pass(weights.projection)});
  for (const Tensor output : Join(after, {after[0]})) inner.Create("output", {output});
  state = emitter.Create("scan_loop", operands,
                         {{"body", sdk::Graph(body)},
                          {"length", x.dim(0)},
                          {"carried", state.size()},
                          {"sliced", 1},
                          {"reverse", backwards}});
  const Tensor outputs = state.back();
  state.pop_back();
  return outputs;
}

Results Layers(Call& call) {
  RefuseUnless(!call.Has("batch_sizes"), "packed sequences are not supported");
  const int64_t layers = call.Int("num_layers");
  const double dropout = call.Float("dropout", 0);
  const bool drops = call.Flag("train") && dropout != 0;
  const int64_t directions = call.Flag("bidirectional") ? 2 : 1;
  const Ints time_first = call.Flag("batch_first") ? Ints{1, 0, 2} : Ints{0, 1, 2};
  Tensor x = call.Input().Permute(time_first);
  const State initial = InitialState(call);
  const std::vector<Weights> weights = ReadWeights(call, initial);
  if (drops && layers > 1) call.tracer().random().RequireTraining();

  std::vector<Tensors> last(initial.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (drops && layer > 0)
      x = Drop(x, call.tracer().random().Uniform(x.shape()) < dropout, dropout);
    Tensors outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t index = layer * directions + direction;
      State state;
      for (const Tensor part : initial) state.push_back(part.Narrow(0, index, 1).Squeeze({0}));
      outputs.push_back(Sweep(call.op(), x, weights.at(index), direction == 1, state));
      for (size_t i = 0; i < state.size(); ++i) last.at(i).push_back(state[i].Unsqueeze(0));
    }
    x = Concat(outputs, 2);
  }
  Results results = {x.Permute(time_first)};
  for (const Tensors& parts : last) results.emplace_back(Concat(parts, 0));
  return results;
}

}  // namespace

Rows RecurrentOps() {
  return {
      {"rnn_tanh rnn_relu lstm gru", Layers},
      {"rnn_tanh_cell rnn_relu_cell lstm_cell gru_cell", Cell},
  };
}

}  // namespace geartrain::pt2
