// An exported program, as its file describes it.
#ifndef PLUGINS_PT2_FILE_PROGRAM_H_
#define PLUGINS_PT2_FILE_PROGRAM_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace geartrain::pt2 {

// An integer, or a sympy expression with the value it had for the example inputs.
struct SymInt {
  std::string expression;
  int64_t example = 0;
};

struct TensorMeta {
  int64_t scalar_type = 0;
  bool strided = true;
  bool requires_grad = false;
  std::string device;
  std::vector<SymInt> sizes;
  std::vector<SymInt> strides;
  SymInt offset;
};

struct FxGraph;

struct Argument {
  enum Kind {
    kNone,
    kTensor,        // text: its name
    kSymbolic,      // text: the name of a SymInt, SymBool or SymFloat
    kInt,           // integer
    kUnsigned,      // integer: the bits of a number from 2^63 to 2^64 - 1
    kBool,          // integer
    kFloat,         // real
    kComplex,       // real, imaginary
    kString,        // text
    kScalarType,    // integer
    kMemoryFormat,  // integer
    kList,          // items
    kGraph,         // graph
    kOperator,      // text: its target
    kOther,         // text: the file's word for it
  };

  Kind kind = kNone;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Argument> items;
  std::shared_ptr<const FxGraph> graph;
  double imaginary = 0;
};

struct NamedArgument {
  std::string name;
  Argument value;
};

struct FxNode {
  std::string name;
  std::string target;  // As in "aten.add.Tensor".
  std::vector<NamedArgument> inputs;
  std::vector<Argument> outputs;  // With lists flattened.
  bool gives_list = false;        // Whether PyTorch has a further node that picks each output.
  std::string stack_trace;
  std::string nn_module_stack;
  std::string source_fn_stack;
  std::string torch_fn;
  // From geartrain.export: its part in a torch.autograd.Function, and the checkpoint that it is in.
  std::string function_part;
  std::string checkpoint;
};

struct FxGraph {
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::vector<FxNode> nodes;
  std::unordered_map<std::string, TensorMeta> tensors;
  // The expressions of the SymInt and SymBool values.
  std::unordered_map<std::string, SymInt> integers;
  std::unordered_map<std::string, SymInt> booleans;
};

// What one input or output of the graph stands for.
struct Spec {
  std::string kind;         // The file's word, as in "parameter" or "buffer_mutation".
  std::string target;       // The name of the weight or input that it concerns.
  std::string json;         // Its value, if that was fixed at export.
  bool persistent = false;  // Whether it is in the module's state_dict.
};

inline bool IsWeight(const Spec& spec) {
  return spec.kind == "parameter" || spec.kind == "buffer" || spec.kind == "tensor_constant";
}

// How Python containers nest around the flat inputs or outputs.
struct Tree {
  enum Kind { kLeaf, kTuple, kList, kDict };

  Kind kind = kLeaf;
  std::vector<Tree> children;
  std::vector<std::string> names;      // Keys or fields, where the children have them.
  std::vector<std::string> json_keys;  // For kDict.
  std::string json_details;            // Further members of its JSON object, each after a comma.
};

struct Payload {
  std::string entry;  // Its name in the archive.
  bool pickled = false;
  TensorMeta meta;
};

struct Range {
  std::optional<int64_t> min;
  std::optional<int64_t> max;
};

struct Program {
  std::string producer;
  bool decomposed = false;  // Whether it went through run_decompositions().
  FxGraph graph;
  std::vector<Spec> input_specs;
  std::vector<Spec> output_specs;
  Tree args;
  Tree kwargs;
  Tree result;
  std::vector<std::string> arg_names;  // Of the positional arguments.
  std::string json_arg_names;
  std::map<std::string, Range> ranges;
  std::vector<std::string> guards;
  std::unordered_map<std::string, Payload> payloads;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_PROGRAM_H_
