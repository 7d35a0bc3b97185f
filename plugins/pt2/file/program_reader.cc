#include "plugins/pt2/file/program_reader.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "geartrain/kit/status_macros.h"
#include "simdjson.h"

// simdjson reports a value of the wrong type by throwing, and so do the functions here. ReadJson
// turns both into a status. The parser's depth limit bounds their recursion.
namespace geartrain::pt2 {
namespace {

using Json = simdjson::dom::element;
using simdjson::dom::array;
using simdjson::dom::object;

constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kStridedLayout = 7;
// A node of a real export takes about 2 KiB, 100 values and 20 items of lists. Once read, a value
// takes some tens of bytes and an item some hundreds, however short its text is.
constexpr uint64_t kMaxJsonBytes = uint64_t{128} << 20;
constexpr size_t kMaxJsonValues = 8'000'000;
constexpr size_t kMaxListItems = 1'500'000;

// What all the documents of a file may still take, those within strings included.
class JsonBudget {
 public:
  class Exceeded : public std::runtime_error {
   public:
    using std::runtime_error::runtime_error;
  };

  Json Parse(simdjson::dom::parser& parser, std::string_view text) {
    // Each value but the first follows one of these.
    const auto starts_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
    Spend(values_, std::ranges::count_if(text, starts_value), kMaxJsonValues, "values");
    const Json json = parser.parse(text.data(), text.size());
    CountItems(json);
    return json;
  }

  // For text that is stored once and repeated for each use.
  void Repeat(std::string_view text) {
    Spend(repeated_, text.size(), kMaxJsonBytes / 8, "bytes of field names");
  }

 private:
  static void Spend(size_t& spent, size_t count, size_t limit, std::string_view what) {
    spent += count;
    if (spent > limit) throw Exceeded(absl::StrCat("more than ", limit, " ", what));
  }

  void CountItems(Json json) {
    if (json.is_object()) {
      for (const auto [key, value] : object(json)) CountItems(value);
    } else if (json.is_array()) {
      for (const Json item : array(json)) {
        Spend(items_, 1, kMaxListItems, "items in its lists");
        CountItems(item);
      }
    }
  }

  size_t values_ = 0;
  size_t items_ = 0;
  size_t repeated_ = 0;
};

std::optional<Json> Find(Json parent, std::string_view key) {
  Json found;
  if (object(parent)[key].get(found) != simdjson::SUCCESS || found.is_null()) return std::nullopt;
  return found;
}

Json Field(Json parent, std::string_view key) {
  if (const std::optional<Json> found = Find(parent, key)) return *found;
  throw std::runtime_error(absl::StrCat("\"", key, "\" is missing"));
}

std::string Text(Json json) { return std::string(std::string_view(json)); }

std::string TextOrEmpty(Json parent, std::string_view key) {
  const std::optional<Json> found = Find(parent, key);
  return found ? Text(*found) : "";
}

// A union is an object with one member.
simdjson::dom::key_value_pair Choice(Json json) {
  const object members(json);
  if (members.size() != 1) throw std::runtime_error("a union does not have exactly one member");
  return *members.begin();
}

double ReadFloat(Json json) {
  if (!json.is_string()) return double(json);
  const std::string_view text(json);
  if (text == "Infinity") return std::numeric_limits<double>::infinity();
  if (text == "-Infinity") return -std::numeric_limits<double>::infinity();
  if (text == "NaN") return std::numeric_limits<double>::quiet_NaN();
  throw std::runtime_error("a float is not a number");
}

SymInt ReadSymInt(Json json) {
  const auto [kind, value] = Choice(json);
  if (kind == "as_int") return {"", int64_t(value)};
  if (kind == "as_bool") return {"", bool(value) ? 1 : 0};
  SymInt result = {Text(Field(value, "expr_str"))};
  if (const std::optional<Json> hint = Find(value, "hint")) {
    result.example = ReadSymInt(*hint).example;
  }
  return result;
}

TensorMeta ReadTensorMeta(Json json) {
  TensorMeta meta;
  meta.scalar_type = int64_t(Field(json, "dtype"));
  meta.strided = int64_t(Field(json, "layout")) == kStridedLayout;
  meta.requires_grad = bool(Field(json, "requires_grad"));
  meta.device = Text(Field(Field(json, "device"), "type"));
  for (const Json size : array(Field(json, "sizes"))) meta.sizes.push_back(ReadSymInt(size));
  for (const Json step : array(Field(json, "strides"))) meta.strides.push_back(ReadSymInt(step));
  meta.offset = ReadSymInt(Field(json, "storage_offset"));
  if (meta.strided && meta.sizes.size() != meta.strides.size()) {
    throw std::runtime_error("a tensor does not have one stride per size");
  }
  return meta;
}

FxGraph ReadGraph(Json json);
Argument ReadArgument(Json json);

Argument ReadArgument(std::string_view kind, Json value) {
  if (kind == "as_none") return {};
  if (kind == "as_tensor") return {.kind = Argument::kTensor, .text = Text(Field(value, "name"))};
  if (kind == "as_name") return {.kind = Argument::kSymbolic, .text = Text(value)};
  if (kind == "as_int" && value.is_int64()) return {Argument::kInt, int64_t(value)};
  if (kind == "as_int" && value.is_uint64()) {
    return {Argument::kUnsigned, static_cast<int64_t>(uint64_t(value))};
  }
  if (kind == "as_bool" || (kind == "as_int" && value.is_bool())) {
    return {Argument::kBool, bool(value) ? 1 : 0};
  }
  if (kind == "as_float") return {.kind = Argument::kFloat, .real = ReadFloat(value)};
  if (kind == "as_complex") {
    return {.kind = Argument::kComplex,
            .real = ReadFloat(Field(value, "real")),
            .imaginary = ReadFloat(Field(value, "imag"))};
  }
  if (kind == "as_string") return {.kind = Argument::kString, .text = Text(value)};
  if (kind == "as_operator") return {.kind = Argument::kOperator, .text = Text(value)};
  if (kind == "as_scalar_type") return {Argument::kScalarType, int64_t(value)};
  if (kind == "as_memory_format") return {Argument::kMemoryFormat, int64_t(value)};
  if (kind == "as_graph") {
    return {.kind = Argument::kGraph,
            .graph = std::make_shared<FxGraph>(ReadGraph(Field(value, "graph")))};
  }
  if (kind == "as_sym_int" || kind == "as_sym_bool" || kind == "as_sym_float" ||
      kind == "as_optional_tensor") {
    return ReadArgument(value);
  }
  // A list's kind is the plural of its items' kind.
  if (value.is_array() && absl::ConsumeSuffix(&kind, "s")) {
    Argument list = {Argument::kList};
    for (const Json item : array(value)) list.items.push_back(ReadArgument(kind, item));
    return list;
  }
  return {.kind = Argument::kOther, .text = std::string(absl::StripPrefix(kind, "as_"))};
}

Argument ReadArgument(Json json) {
  const auto [kind, value] = Choice(json);
  return ReadArgument(kind, value);
}

// A token only keeps effects in order, which the graph's own order does here.
void UnwrapEffect(FxNode& node) {
  if (node.inputs.size() < 2 || node.inputs[1].value.kind != Argument::kOperator ||
      node.outputs.empty()) {
    throw std::runtime_error("with_effects has no operator");
  }
  node.target = absl::StripPrefix(node.inputs[1].value.text, "torch.ops.");
  node.inputs.erase(node.inputs.begin(), node.inputs.begin() + 2);
  node.outputs.erase(node.outputs.begin());
  std::erase_if(node.outputs,
                [](const Argument& output) { return output.kind == Argument::kNone; });
}

// A value in the JSON that Python wrote of a node's annotations. Ours are plain words.
std::string Annotation(const std::string& annotations, const std::string& key) {
  const std::string lead = '"' + key + R"(": ")";
  const size_t found = annotations.find(lead);
  if (found == std::string::npos) return "";
  const size_t start = found + lead.size();
  return annotations.substr(start, annotations.find('"', start) - start);
}

FxNode ReadNode(Json json) {
  FxNode node;
  node.target = absl::StripPrefix(std::string_view(Field(json, "target")), "torch.ops.");
  for (const Json input : array(Field(json, "inputs"))) {
    node.inputs.push_back({Text(Field(input, "name")), ReadArgument(Field(input, "arg"))});
  }
  for (const Json item : array(Field(json, "outputs"))) {
    Argument output = ReadArgument(item);
    if (output.kind == Argument::kList) {
      node.gives_list = true;
      node.outputs.insert(node.outputs.end(), output.items.begin(), output.items.end());
    } else {
      node.outputs.push_back(std::move(output));
    }
  }
  const std::optional<Json> single = Find(json, "is_hop_single_tensor_return");
  node.gives_list = node.gives_list || node.outputs.size() > 1 || (single && !bool(*single));
  node.name = TextOrEmpty(json, "name");
  if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0].text;
  const Json metadata = Field(json, "metadata");
  node.stack_trace = TextOrEmpty(metadata, "stack_trace");
  node.nn_module_stack = TextOrEmpty(metadata, "nn_module_stack");
  node.source_fn_stack = TextOrEmpty(metadata, "source_fn_stack");
  node.torch_fn = TextOrEmpty(metadata, "torch_fn");
  const std::string annotations = TextOrEmpty(metadata, "custom");
  node.function_part = Annotation(annotations, "geartrain.function");
  node.checkpoint = Annotation(annotations, "geartrain.checkpoint");
  if (node.target == "higher_order.with_effects") UnwrapEffect(node);
  return node;
}

FxGraph ReadGraph(Json json) {
  FxGraph graph;
  for (const Json item : array(Field(json, "inputs"))) graph.inputs.push_back(ReadArgument(item));
  for (const Json item : array(Field(json, "outputs"))) graph.outputs.push_back(ReadArgument(item));
  for (const Json item : array(Field(json, "nodes"))) graph.nodes.push_back(ReadNode(item));
  for (const auto [name, meta] : object(Field(json, "tensor_values"))) {
    graph.tensors.emplace(name, ReadTensorMeta(meta));
  }
  for (const auto [name, value] : object(Field(json, "sym_int_values"))) {
    graph.integers.emplace(name, ReadSymInt(value));
  }
  for (const auto [name, value] : object(Field(json, "sym_bool_values"))) {
    graph.booleans.emplace(name, ReadSymInt(value));
  }
  return graph;
}

// Empty unless the argument is a Python constant.
std::string ConstantJson(Json argument) {
  const auto [kind, value] = Choice(argument);
  if (kind == "as_none") return "null";
  if (kind == "as_float" && value.is_string()) {
    const double real = ReadFloat(value);
    const char* infinity = real > 0 ? "inf" : "-inf";
    return absl::StrCat(R"({"float":")", std::isnan(real) ? "nan" : infinity, "\"}");
  }
  const bool plain =
      kind == "as_int" || kind == "as_float" || kind == "as_bool" || kind == "as_string";
  return plain ? simdjson::minify(value) : "";
}

std::vector<Spec> ReadSpecs(Json specs, Json arguments) {
  std::vector<Spec> all;
  for (const Json item : array(specs)) {
    const auto [kind, members] = Choice(item);
    Spec& spec = all.emplace_back(Spec{std::string(kind)});
    spec.persistent = kind == "parameter";
    for (const auto [key, value] : object(members)) {
      if (key.ends_with("name")) spec.target = Text(value);
      if (key == "persistent") spec.persistent = bool(value);
    }
  }
  size_t index = 0;
  for (const Json argument : array(arguments)) {
    if (index < all.size()) all[index].json = ConstantJson(argument);
    ++index;
  }
  if (index != all.size()) throw std::runtime_error("the signature does not match the graph");
  return all;
}

// Dicts and their like keep their keys in their context. A dataclass has two lists there, of which
// the first names its children.
void ReadKeys(std::string_view context, Tree& tree, JsonBudget& budget) {
  simdjson::dom::parser parser;
  Json json;
  array keys;
  try {
    json = budget.Parse(parser, context);
  } catch (const simdjson::simdjson_error&) {
    return;  // A class may write its context in any way.
  }
  if (json.at_pointer("/0").get(keys) != simdjson::SUCCESS && json.get(keys) != simdjson::SUCCESS) {
    return;
  }
  if (keys.size() != tree.children.size()) return;
  tree.kind = Tree::kDict;
  for (const Json key : keys) {
    tree.json_keys.push_back(simdjson::minify(key));
    tree.names.push_back(key.is_string() ? Text(key) : tree.json_keys.back());
  }
}

Tree ReadTree(Json json, std::optional<Json> namedtuples, JsonBudget& budget) {
  Tree tree;
  const std::string type = TextOrEmpty(json, "type");
  if (type.empty()) return tree;
  tree.kind = type.ends_with("list") ? Tree::kList : Tree::kTuple;
  for (const Json child : array(Field(json, "children_spec"))) {
    tree.children.push_back(ReadTree(child, namedtuples, budget));
  }
  const std::optional<Json> context = Find(json, "context");
  if (!type.starts_with("builtins.")) {
    tree.json_details =
        absl::StrCat(R"(,"type":)", simdjson::minify(Field(json, "type")), R"(,"context":)",
                     context ? simdjson::minify(*context) : "null");
  }
  if (!context) return tree;
  if (type == "collections.defaultdict") {
    ReadKeys(simdjson::minify(Field(*context, "dict_context")), tree, budget);
  } else if (type != "collections.namedtuple") {
    ReadKeys(context->is_string() ? Text(*context) : simdjson::minify(*context), tree, budget);
  } else if (const auto known = namedtuples ? Find(*namedtuples, Text(*context)) : std::nullopt) {
    const Json fields = Field(*known, "field_names");
    const std::string text = simdjson::minify(fields);
    budget.Repeat(text);
    absl::StrAppend(&tree.json_details, R"(,"fields":)", text);
    for (const Json field : array(fields)) tree.names.push_back(Text(field));
  }
  return tree;
}

// A tree is a JSON document within a string: its version, and then its root.
Tree ReadTreeText(Json text, Json module, JsonBudget& budget) {
  simdjson::dom::parser parser;
  const Json document = budget.Parse(parser, std::string_view(text));
  return ReadTree(document.at(1), Find(module, "treespec_namedtuple_fields"), budget);
}

void ReadCall(Json module, Program& program, JsonBudget& budget) {
  const Json signature = Field(Field(module, "module_call_graph").at(0), "signature");
  Tree inputs = ReadTreeText(Field(signature, "in_spec"), module, budget);
  if (inputs.children.size() != 2 || inputs.children[1].kind != Tree::kDict) {
    throw std::runtime_error("\"in_spec\" is not a pair of args and kwargs");
  }
  program.args = std::move(inputs.children[0]);
  program.kwargs = std::move(inputs.children[1]);
  program.result = ReadTreeText(Field(signature, "out_spec"), module, budget);
  std::vector<std::string> quoted;
  if (const std::optional<Json> names = Find(signature, "forward_arg_names")) {
    for (const Json name : array(*names)) {
      if (program.arg_names.size() < program.args.children.size()) {
        program.arg_names.push_back(Text(name));
      }
      quoted.push_back(simdjson::minify(name));
    }
  }
  quoted.resize(program.arg_names.size());
  program.json_arg_names = absl::StrJoin(quoted, ",");
}

absl::Status ReadModel(Json json, Program& program, JsonBudget& budget) {
  const Json schema = Field(json, "schema_version");
  const auto major = int64_t(Field(schema, "major"));
  program.producer = absl::StrCat("torch ", TextOrEmpty(json, "torch_version"), ", schema ", major,
                                  ".", int64_t(Field(schema, "minor")));
  if (major != kSchemaMajor) {
    return absl::UnimplementedError(absl::StrCat(
        "this was written by ", program.producer, ", and geartrain reads schema ", kSchemaMajor,
        major > kSchemaMajor ? "; upgrade geartrain, or export with an older PyTorch"
                             : "; export again with PyTorch 2.9 or newer"));
  }
  if (const std::optional<Json> dialects = Find(json, "verifiers")) {
    for (const Json dialect : array(*dialects)) program.decomposed |= Text(dialect) == "ATEN";
  }
  const Json module = Field(json, "graph_module");
  const Json graph = Field(module, "graph");
  const Json signature = Field(module, "signature");
  program.graph = ReadGraph(graph);
  program.input_specs = ReadSpecs(Field(signature, "input_specs"), Field(graph, "inputs"));
  program.output_specs = ReadSpecs(Field(signature, "output_specs"), Field(graph, "outputs"));
  ReadCall(module, program, budget);
  for (const auto [name, bounds] : object(Field(json, "range_constraints"))) {
    Range& range = program.ranges[std::string(name)];
    if (const std::optional<Json> min = Find(bounds, "min_val")) range.min = int64_t(*min);
    if (const std::optional<Json> max = Find(bounds, "max_val")) range.max = int64_t(*max);
  }
  if (const std::optional<Json> guards = Find(json, "guards_code")) {
    for (const Json guard : array(*guards)) program.guards.push_back(Text(guard));
  }
  return absl::OkStatus();
}

void ReadPayloads(Json json, std::string_view folder, Program& program) {
  for (const auto [name, item] : object(Field(json, "config"))) {
    Payload& payload = program.payloads[std::string(name)];
    payload.entry = absl::StrCat(folder, Text(Field(item, "path_name")));
    payload.pickled = bool(Field(item, "use_pickle"));
    if (!payload.pickled) payload.meta = ReadTensorMeta(Field(item, "tensor_meta"));
  }
}

absl::Status ReadJson(const Archive& archive, std::string_view entry, JsonBudget& budget,
                      absl::FunctionRef<absl::Status(Json)> read) {
  GT_ASSIGN_OR_RETURN(const Bytes text, archive.Read(entry, kMaxJsonBytes));
  const auto malformed = [entry](const std::exception& error) {
    return absl::DataLossError(absl::StrCat(entry, " is malformed: ", error.what()));
  };
  try {
    simdjson::dom::parser parser;
    const Json json = budget.Parse(parser, text.view);
    text.Evict(text.view);
    return read(json);
  } catch (const simdjson::simdjson_error& error) {
    if (error.error() == simdjson::DEPTH_ERROR) {
      return absl::ResourceExhaustedError(
          absl::StrCat(entry, " is nested more than ", simdjson::DEFAULT_MAX_DEPTH, " deep"));
    }
    return malformed(error);
  } catch (const JsonBudget::Exceeded& error) {
    return absl::ResourceExhaustedError(absl::StrCat(entry, " has ", error.what()));
  } catch (const std::runtime_error& error) {
    return malformed(error);
  }
}

}  // namespace

absl::StatusOr<Program> ReadProgram(const Archive& archive, const std::string& name) {
  Program program;
  JsonBudget budget;
  GT_RETURN_IF_ERROR(ReadJson(archive, absl::StrCat("models/", name, ".json"), budget,
                              [&](Json json) { return ReadModel(json, program, budget); }));
  for (const char* group : {"weights", "constants"}) {
    const std::string folder = absl::StrCat("data/", group, "/");
    const std::string config = absl::StrCat(folder, name, "_", group, "_config.json");
    GT_RETURN_IF_ERROR(ReadJson(archive, config, budget, [&](Json json) {
      ReadPayloads(json, folder, program);
      return absl::OkStatus();
    }));
  }
  return program;
}

}  // namespace geartrain::pt2
