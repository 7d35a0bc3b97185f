// What all parts of one import share.
#ifndef PLUGINS_PT2_TRACE_TRACER_H_
#define PLUGINS_PT2_TRACE_TRACER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/context.h"
#include "plugins/pt2/file/program.h"
#include "plugins/pt2/trace/alias.h"
#include "plugins/pt2/trace/random.h"
#include "plugins/pt2/trace/subclasses.h"
#include "plugins/pt2/trace/types.h"

namespace geartrain::pt2 {

// A Python bool, int or float.
struct Scalar {
  static Scalar OfSize(gt_dtype kind, Dim size);

  bool fixed() const { return !size && !computed; }
  // These two refuse a float and a symbolic value, respectively.
  Dim ToDim() const;
  double ToDouble() const;
  Tensor ToTensor(Emitter& emitter, gt_dtype dtype) const;

  gt_dtype kind = GT_I64;  // GT_BOOL, GT_I64, GT_F64, or GT_U64 for an int from 2^63 on.
  int64_t integer = 0;
  double real = 0;
  std::optional<Dim> size;          // A symbolic bool or int.
  Tensor computed;                  // A symbolic float.
  std::optional<double> imaginary;  // Of a complex number, whose kind is GT_F64.
};

// What a name in the file stands for. It is empty for a refused value that has no stand-in.
struct Binding {
  bool empty() const { return alias == nullptr && !scalar; }

  Alias* alias = nullptr;
  std::optional<Scalar> scalar;
  Alias* imaginary = nullptr;  // Of a complex tensor, whose real part is `alias`.
};

using Bindings = std::vector<Binding>;

// The names of one graph in the file.
class Scope {
 public:
  explicit Scope(const FxGraph& graph) : graph_(graph) {}

  const FxGraph& graph() const { return graph_; }
  const TensorMeta& MetaOf(const Argument& tensor) const;
  // A literal number is a scalar, and any other literal is empty.
  Binding Resolve(const Argument& argument) const;
  void Bind(const Argument& name, const Binding& binding);
  // For a name that the file lacks. `meta` must outlive the scope.
  void Bind(const Argument& name, const Binding& binding, const TensorMeta& meta);
  void BindResults(const FxNode& node, const Bindings& results);
  // Whether the argument names a refused value that has no stand-in.
  bool Lacks(const Argument& argument) const;
  bool LacksInputOf(const FxNode& node) const;
  // The tensors among the node's arguments and their lists.
  std::vector<Alias*> OperandsOf(const FxNode& node) const;

 private:
  const FxGraph& graph_;
  std::unordered_map<std::string, Binding> bindings_;
  std::unordered_map<std::string, const TensorMeta*> added_metas_;
};

// Whether an argument or a result is complex.
bool InvolvesComplex(const FxNode& node, const Scope& scope);
bool HasBody(const FxNode& node);
// Whether the node looks at nothing but its operands' sizes and dtypes.
bool ReadsOnlyTypes(const FxNode& node);

// Is shown each node, before and after its translation. After is left out for a node that is
// refused, and may bind the results anew.
class NodeWatcher {
 public:
  virtual ~NodeWatcher() = default;
  virtual void Before(const FxNode& node, Scope& scope) = 0;
  virtual void After(const FxNode& node, Scope& scope) = 0;
  // `inside` stands for `outside` in the body of a branch or loop.
  virtual void PassedToBody(const Alias* /*outside*/, const Alias* /*inside*/) {}
};

class Tracer {
 public:
  // The graph that new nodes go into: the model's own, or a body.
  struct Destination {
    Emitter* emitter;
    RandomSource* random;
  };

  Tracer(const Program& program, sdk::Graph graph, sdk::Context context)
      : context_(context),
        emitter_(graph, context.config().Get<bool>("training")),
        symbols_(program.ranges) {}
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  Emitter& emitter() const { return *destination_.emitter; }
  RandomSource& random() const { return *destination_.random; }
  // Gives the destination that it replaces.
  Destination Redirect(Destination destination) { return std::exchange(destination_, destination); }
  Symbols& symbols() { return symbols_; }
  Subclasses& subclasses() { return subclasses_; }
  sdk::Config config() const { return context_.config(); }
  // False under torch.no_grad().
  bool& records_gradients() { return records_gradients_; }
  std::vector<NodeWatcher*>& watchers() { return watchers_; }
  Alias* NewRoot(Tensor value, const TensorMeta* meta);
  Alias* NewView(Alias* base, View view);
  // A complex tensor whose parts are views of these pairs.
  Binding ViewAsComplex(Alias* pairs);
  const TensorMeta& Keep(TensorMeta meta) { return metas_.emplace_back(std::move(meta)); }

  // A size that only the call knows. `count` is never negative, nor above the bound.
  Dim SizeFromData(Tensor count, std::optional<Dim> bound = {});
  // The same for any integer or bool, which the file may have recorded under a name of its own.
  Scalar NumberFromData(Tensor value, const SymInt* recorded);
  // The flat places of a mask's true elements, for the masks that have been asked about.
  std::unordered_map<sdk::Value, Tensor>& true_places() { return true_places_; }
  // What the file asserts of sizes, although PyTorch itself does not hold to it.
  std::set<gt_dim>& waived() { return waived_; }

  // Runs `work`, whose nodes get `source`. If it refuses, reports that under the name `what`.
  bool Attempt(const std::string& what, sdk::Source source, const std::function<void()>& work);
  // A source for what has a name but is not a node.
  sdk::Source NamedSource(const std::string& name) const;
  // Takes the place of a refused value, so that its users are still checked.
  Binding StandIn(const Scope& scope, const Argument& name);

 private:
  Dim Define(Tensor count, Dim symbol, std::optional<Dim> bound);
  void InventMeanings(const SymInt& size);

  sdk::Context context_;
  Emitter emitter_;
  Symbols symbols_;
  Subclasses subclasses_;
  RandomSource random_{emitter_, config().Get<int64_t>("seed")};
  Destination destination_ = {&emitter_, &random_};
  bool records_gradients_ = true;
  std::vector<NodeWatcher*> watchers_;
  std::deque<Alias> aliases_;
  std::deque<TensorMeta> metas_;
  std::unordered_map<sdk::Value, Tensor> true_places_;
  std::set<gt_dim> waived_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_TRACER_H_
