// The .pt2 front end: binds a program's inputs, translates its nodes, and emits its results.
//
// file/ reads the archive into a Program, whose graphs hold PyTorch's operators. The interpreter
// walks them, and ops/ has a formula in IR ops for each. PyTorch's tensors can be changed in place
// and share memory, so trace/ keeps an Alias for each, which knows its current pure value. A node
// that cannot be translated is refused by name. Its results get stand-ins, so that one load reports
// every such node.
#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/programs.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/pt2/call_tree.h"
#include "plugins/pt2/file/identify.h"
#include "plugins/pt2/file/program_reader.h"
#include "plugins/pt2/guards.h"
#include "plugins/pt2/input_strides.h"
#include "plugins/pt2/interpreter.h"
#include "plugins/pt2/lost_gradients.h"
#include "plugins/pt2/ops/complex.h"
#include "plugins/pt2/outline.h"
#include "plugins/pt2/twin_inputs.h"
#include "plugins/pt2/weights.h"

namespace geartrain::pt2 {
namespace {

bool IsUserInput(const Spec& spec) {
  return spec.kind == "user_input" || spec.kind == "constant_input";
}
bool IsUserOutput(const Spec& spec) {
  return spec.kind == "user_output" || spec.kind == "loss_output";
}

std::string Leaf(std::string_view kind, const absl::AlphaNum& value, bool is_complex = false) {
  return absl::StrCat("{\"", kind, "\":", value, is_complex ? ",\"complex\":true}" : "}");
}

class Importer {
 public:
  Importer(const Archive& archive, const Program& program, sdk::Graph graph, sdk::Context context)
      : archive_(archive),
        program_(program),
        tracer_(program, graph, context),
        weights_(archive, program, tracer_),
        scope_(program.graph) {
    tracer_.watchers().push_back(&strides_);
    if (tracer_.emitter().for_training())
      tracer_.watchers().push_back(&lost_backward_.emplace(program, tracer_));
  }

  absl::Status Run(const std::string& name, bool has_siblings) {
    for (size_t i = 0; i < program_.input_specs.size(); ++i) {
      GT_RETURN_IF_ERROR(BindInput(program_.input_specs[i], program_.graph.inputs[i]));
    }
    BindNumbers();
    RequireGuards(program_, user_inputs_, scope_, tracer_);
    GT_ASSIGN_OR_RETURN(const TwinInputs twins,
                        TwinInputs::Find(archive_, name, program_, user_inputs_));
    twins.RequireEqual(scope_, tracer_);
    TranslateNodes(tracer_, scope_);
    for (size_t i = 0; i < program_.output_specs.size(); ++i) {
      EmitOutput(program_.output_specs[i], program_.graph.outputs[i]);
    }
    if (lost_backward_) lost_backward_->Finish();
    EmitInputUpdates();
    twins.RequireUnchanged(scope_, tracer_);
    tracer_.Attempt("the inputs' strides", {}, [&] {
      if (const auto records = strides_.Finish(scope_, program_.output_specs); !records.empty())
        tracer_.emitter().graph().SetMetadata(sdk::record::InputStrides::kKey,
                                              sdk::EncodeRecords(records));
    });
    tracer_.Attempt("random numbers", {}, [&] { tracer_.random().EmitUpdate(); });
    if (tracer_.emitter().for_training() || !tracer_.config().Get<std::string>("weights").empty())
      weights_.EmitStateDict();
    if (has_siblings) weights_.EmitNames();
    GT_RETURN_IF_ERROR(weights_.EmitUpdates());
    GT_ASSIGN_OR_RETURN(const std::string call,
                        CallJson(program_, input_leaves_, output_leaves_, twins.Json()));
    tracer_.emitter().graph().SetMetadata("call", call);
    tracer_.emitter().graph().SetMetadata("producer", program_.producer);
    return absl::OkStatus();
  }

 private:
  absl::Status BindInput(const Spec& spec, const Argument& name) {
    if (spec.kind == "token") return absl::OkStatus();
    const std::string what = IsWeight(spec) ? "weight " + spec.target : "input " + name.text;
    if (IsUserInput(spec)) {
      user_inputs_.push_back(&name);
      input_leaves_.push_back(Leaf("value", spec.json.empty() ? "null" : spec.json));
      if (!spec.json.empty()) return absl::OkStatus();
      if (name.kind == Argument::kSymbolic) {
        NewNumber(name);
        return absl::OkStatus();
      }
    }
    absl::StatusOr<Alias*> alias = nullptr;
    const bool bound = tracer_.Attempt(what, tracer_.NamedSource(name.text), [&] {
      if (!IsWeight(spec) && !IsUserInput(spec)) Refuse("a " + spec.kind + " is not supported");
      alias = IsWeight(spec) ? weights_.Load(spec, scope_.MetaOf(name)) : NewInput(name);
    });
    GT_RETURN_IF_ERROR(Annotate(alias.status(), what));
    const Binding binding = bound ? Binding{*alias} : tracer_.StandIn(scope_, name);
    // A complex input or weight is stored as pairs.
    const bool is_complex = bound && IsComplex(scope_.MetaOf(name));
    scope_.Bind(name, is_complex ? tracer_.ViewAsComplex(*alias) : binding);
    (IsWeight(spec) ? weight_names_[spec.target] : input_names_[name.text]) = binding.alias;
    return absl::OkStatus();
  }

  Alias* NewInput(const Argument& name) {
    RefuseUnless(name.kind == Argument::kTensor, "an argument of this kind is not supported");
    const TensorMeta& meta = scope_.MetaOf(name);
    input_leaves_.back() = Leaf("tensor", inputs_.size(), IsComplex(meta));
    return AddInput(name, IsComplex(meta) ? tracer_.Keep(AsPairs(meta)) : meta);
  }

  // A Python int that may vary.
  void NewNumber(const Argument& name) {
    constexpr int64_t kLong = 5;
    input_leaves_.back() = Leaf("scalar", inputs_.size());
    tracer_.Attempt("input " + name.text, tracer_.NamedSource(name.text), [&] {
      numbers_.emplace_back(&name, AddInput(name, tracer_.Keep({kLong}))->Read());
    });
  }

  // After the tensors, whose shapes may have declared the same symbols.
  void BindNumbers() {
    for (const auto& [name, input] : numbers_) {
      Binding number;
      tracer_.Attempt("input " + name->text, tracer_.NamedSource(name->text), [&] {
        const auto recorded = program_.graph.integers.find(name->text);
        RefuseUnless(recorded != program_.graph.integers.end(),
                     "of Python's numbers only an int can vary; pass a tensor");
        number.scalar = tracer_.NumberFromData(input, &recorded->second);
      });
      scope_.Bind(*name, number);
    }
  }

  Alias* AddInput(const Argument& name, const TensorMeta& meta) {
    tracer_.symbols().Declare(meta);
    const TensorType type = tracer_.symbols().TypeOf(meta);
    const Tensor input = tracer_.emitter().Op("input", {},
                                              {{"dtype", type.dtype},
                                               {"shape", type.shape},
                                               {"name", name.text},
                                               {"example", Examples(meta.sizes)}});
    Alias* alias = tracer_.NewRoot(input, &meta);
    alias->set_external();
    inputs_.emplace_back(input, alias);
    strides_.AddInput(alias);
    return alias;
  }

  void EmitOutput(const Spec& spec, const Argument& name) {
    if (spec.kind == "token") return;
    if (IsUserOutput(spec)) {
      output_leaves_.push_back(Leaf("value", spec.json.empty() ? "null" : spec.json));
      if (!spec.json.empty()) return;
    }
    tracer_.Attempt("output " + name.text, tracer_.NamedSource(name.text), [&] {
      if (scope_.Lacks(name)) return;
      const Binding result = scope_.Resolve(name);
      RefuseUnless(!result.empty(), "only tensors and numbers are supported as results");
      tracer_.subclasses().RequirePlain(result.alias);
      Tensor value = result.alias != nullptr
                         ? result.alias->Read()
                         : result.scalar->ToTensor(tracer_.emitter(), result.scalar->kind);
      if (result.imaginary != nullptr) value = Pairs({value, result.imaginary->Read()});
      if (!IsUserOutput(spec)) return NoteMutation(spec, value);
      tracer_.emitter().Create("output", {value});
      output_leaves_.back() =
          Leaf(result.scalar ? "scalar" : "tensor", output_count_++, result.imaginary != nullptr);
    });
  }

  // A functionalized program returns the new values of what it changes.
  void NoteMutation(const Spec& spec, Tensor value) {
    if (!spec.kind.ends_with("_mutation")) Refuse("a " + spec.kind + " is not supported");
    const auto& names = spec.kind == "user_input_mutation" ? input_names_ : weight_names_;
    if (Alias* target = names.at(spec.target)) mutations_.emplace_back(value, target);
  }

  void EmitInputUpdates() {
    tracer_.Attempt("a change to an input or buffer", {}, [&] {
      for (const auto& [value, target] : mutations_) {
        tracer_.subclasses().RequirePlain(target);
        target->Write(value);
      }
      for (const auto& [input, alias] : inputs_) {
        if (alias->written()) tracer_.emitter().Create("update", {input, alias->Read()});
      }
    });
  }

  const Archive& archive_;
  const Program& program_;
  Tracer tracer_;
  Weights weights_;
  Scope scope_;
  StrideDependence strides_;
  std::optional<LostBackward> lost_backward_;
  std::vector<const Argument*> user_inputs_;
  std::vector<std::pair<const Argument*, Tensor>> numbers_;
  std::vector<std::pair<Tensor, Alias*>> inputs_;
  std::vector<std::pair<Tensor, Alias*>> mutations_;
  std::map<std::string, Alias*> weight_names_;
  std::map<std::string, Alias*> input_names_;
  std::vector<std::string> input_leaves_;
  std::vector<std::string> output_leaves_;
  size_t output_count_ = 0;
};

// Empty if the archive has no such program, or if it is not clear which is meant.
std::string ChooseProgram(const std::vector<std::string>& names, std::string wanted,
                          sdk::Graph graph) {
  if (wanted.empty()) wanted = names.size() == 1 ? names[0] : sdk::kDefaultProgram;
  std::vector<sdk::record::Program> records;
  records.reserve(names.size());
  for (const std::string& name : names) records.push_back({name, name == wanted ? 1 : 0});
  graph.SetMetadata(sdk::record::Program::kKey, sdk::EncodeRecords(records));
  return std::ranges::count(names, wanted) > 0 ? wanted : "";
}

class Pt2Frontend : public sdk::Frontend {
 public:
  static constexpr char kName[] = "pt2";

  sdk::Status Import(const std::string& path, sdk::Graph graph, sdk::Context context) override {
    GT_ASSIGN_OR_RETURN(const Archive archive, OpenPt2(path));
    const std::vector<std::string> names = ProgramNames(archive);
    const std::string name =
        ChooseProgram(names, context.config().GetOr<std::string>("program", ""), graph);
    if (name.empty()) return {};
    GT_ASSIGN_OR_RETURN(const Program program, ReadProgram(archive, name));
    if (context.config().Get<bool>("training")) GT_RETURN_IF_ERROR(CheckKeepsGradients(program));
    RecordOutline(program, graph, context);
    return Importer(archive, program, graph, context).Run(name, /*has_siblings=*/names.size() > 1);
  }
};
GEARTRAIN_REGISTER_FRONTEND(Pt2Frontend);

}  // namespace
}  // namespace geartrain::pt2
