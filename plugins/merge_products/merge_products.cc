// Layers that read the same input, as attention's queries, keys and values do, become one product
// over their joined weights, of which each takes a slice. An accelerator then pays for one launch,
// and a narrow product fills more of it. The CPU starts its threads and rounds the input once. It
// runs at load, so that all plans share the weights.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/programs.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

using sdk::Node;
using sdk::Value;

// Beyond this a launch costs little beside reading the weights, and joining them copies them.
constexpr size_t kMostBytes = size_t{64} << 20;
// The CPU saves a few microseconds, which shows only beside a small product with few rows.
constexpr size_t kMostBytesOnCpu = size_t{16} << 20;
constexpr int64_t kFewRows = 16;
// Each slice then starts on the 16 bytes that tensor cores ask for.
constexpr int64_t kColumnMultiple = 8;

// The constant that x is, or is widened from. Otherwise null.
Value ConstantBehind(Value x) {
  if (Widens(x.node())) x = x.node().operand(0);
  return x.node().Is("constant") ? x : Value();
}

// The one node that uses x, if it is this op. Otherwise null.
Node OnlyUser(Value x, const char* op) {
  return x.use_count() == 1 && x.users()[0].Is(op) ? x.users()[0] : Node();
}

// A product with a constant matrix, then perhaps a constant bias, then perhaps a conversion.
struct Layer {
  static std::optional<Layer> Of(Node product) {
    if (!product.Is("matmul") && !product.Is("quantized_matmul")) return std::nullopt;
    Layer layer = {product, {}, {}, product.result()};
    for (size_t i = 1; i < product.operand_count(); ++i) {
      const Value weight = layer.weights.emplace_back(ConstantBehind(product.operand(i)));
      // A weight that has other uses would be stored twice.
      if (!weight || weight.rank() != 2 || weight.element_count() == 0 || weight.use_count() > 1 ||
          product.operand(i).use_count() > 1)
        return std::nullopt;
    }
    if (layer.columns() % kColumnMultiple != 0) return std::nullopt;
    if (const Node add = OnlyUser(layer.result, "add")) {
      const Value bias = ConstantBehind(add.operand(1));
      if (bias && bias.sizes() == sdk::Ints{layer.columns()}) {
        layer.bias = bias;
        layer.result = add.result();
      }
    }
    if (const Node convert = OnlyUser(layer.result, "convert")) layer.result = convert.result();
    return layer;
  }

  // Of the weights, the one that runs over the result's columns.
  size_t axis() const { return product.Is("matmul") && !product.GetFlag("transpose_b") ? 1 : 0; }
  int64_t columns() const { return weights[0].sizes()[axis()]; }
  size_t bytes() const { return weights[0].element_count() * gt_dtype_size(weights[0].dtype()); }
  // What layers must agree in.
  sdk::Ints Form() const {
    sdk::Ints form = {product.GetInt(product.Is("matmul") ? "transpose_a" : "bits"),
                      static_cast<int64_t>(axis()), bias ? bias.dtype() : 0, result.dtype()};
    if (product.Is("quantized_matmul")) form.push_back(product.GetInt("x_bits"));
    for (const Value weight : weights)
      form.insert(form.end(), {weight.dtype(), weight.sizes()[1 - axis()]});
    return form;
  }

  Node product;
  std::vector<Value> weights;  // The matrix, or its codes and scales.
  Value bias;                  // Null for none.
  Value result;
};

// Whether elementwise ops follow that the product's own step could take in.
bool HasEpilogue(Value x) {
  const auto computes = [](Node user) { return user.Has(GT_TRAIT_ELEMENTWISE); };
  if (std::ranges::any_of(x.users(), computes)) return true;
  while (const Node reshape = OnlyUser(x, "reshape")) x = reshape.result();
  return x.use_count() == 1 && computes(x.users()[0]);
}

bool PaysOnCpu(const Layer& layer) {
  int64_t fewest_rows = 1;
  for (int64_t axis = 0; axis + 1 < layer.result.rank() && fewest_rows <= kFewRows; ++axis)
    fewest_rows *= std::min(layer.result.dim(axis).lower_bound(), kFewRows + 1);
  return fewest_rows <= kFewRows && !HasEpilogue(layer.result);
}

// That of the first layer, in the innermost module that holds them all.
sdk::Source SharedSource(sdk::Graph graph, const std::vector<Layer>& layers) {
  const sdk::Source first = layers[0].product.source();
  std::string module(first.Get("module"));
  for (const Layer& layer : layers) {
    const std::string own = std::string(layer.product.source().Get("module")) + ".";
    while (!module.empty() && !own.starts_with(module + ".")) {
      const size_t dot = module.rfind('.');
      module.resize(dot == std::string::npos ? 0 : dot);
    }
  }
  if (module == first.Get("module")) return first;
  std::vector<std::pair<const char*, std::string>> entries = {{"module", module}};
  for (const char* key : {"name", "target", "line"}) entries.emplace_back(key, first.Get(key));
  std::erase_if(entries, [](const auto& entry) { return entry.second.empty(); });
  return graph.CreateSource(entries);
}

// Erases a value that is no longer used, and so on through its operands.
absl::Status EraseUnused(Value x) {
  const Node node = x.node();
  if (x.use_count() > 0 || node.Has(GT_TRAIT_PINNED)) return absl::OkStatus();
  const std::vector<Value> operands = node.operands();
  GT_RETURN_IF_ERROR(node.Erase());
  for (const Value operand : operands) GT_RETURN_IF_ERROR(EraseUnused(operand));
  return absl::OkStatus();
}

// Concatenates constants of rank 1 or 2.
absl::StatusOr<Value> Joined(sdk::Builder& builder, const std::vector<Value>& parts, size_t axis) {
  sdk::Ints sizes = parts[0].sizes();
  const size_t rows = axis == 0 ? 1 : sizes[0];
  size_t bytes = 0;
  sizes[axis] = 0;
  for (const Value part : parts) {
    sizes[axis] += part.sizes()[axis];
    bytes += part.element_count() * gt_dtype_size(part.dtype());
  }
  sdk::Buffer joined;
  void* data = nullptr;
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(bytes, &joined, &data));
  auto* next = static_cast<std::byte*>(data);
  for (const Value part : parts) {
    const sdk::Buffer source = part.node().GetBuffer("data");
    const size_t run = source.size() / rows;
    for (size_t row = 0; row < rows; ++row)
      GT_RETURN_IF_ERROR(source.Read(row * run, run, next + row * (bytes / rows)));
    next += run;
  }
  return builder.Constant(parts[0].dtype(), sdk::ToShape(sizes), joined);
}

// The first layer comes first in the graph.
absl::Status Merge(sdk::Graph graph, const std::vector<Layer>& layers) {
  const Layer& first = layers[0];
  sdk::Builder builder(graph, first.product);
  builder.set_source(SharedSource(graph, layers));
  std::vector<Value> operands = first.product.operands();
  std::vector<Value> parts(layers.size());
  for (size_t i = 0; i < first.weights.size(); ++i) {
    std::ranges::transform(layers, parts.begin(),
                           [&](const Layer& layer) { return layer.weights[i]; });
    GT_ASSIGN_OR_RETURN(const Value weight, Joined(builder, parts, first.axis()));
    operands[i + 1] = builder.Convert(weight, operands[i + 1].dtype());
  }
  Value all = sdk::Builder::First(builder.Clone(first.product, operands));
  if (first.bias) {
    std::ranges::transform(layers, parts.begin(), &Layer::bias);
    GT_ASSIGN_OR_RETURN(const Value bias, Joined(builder, parts, 0));
    all = builder.Op("add", {all, builder.Convert(bias, first.product.result().dtype())});
  }
  all = builder.Convert(all, first.result.dtype());

  const size_t rank = first.result.rank();
  sdk::Ints starts(rank, 0);
  for (const Layer& layer : layers) {
    builder.set_source(layer.product.source());
    const Value part = builder.Op(
        "slice", {all},
        {{"starts", starts}, {"shape", layer.result.shape()}, {"steps", sdk::Ints(rank, 1)}});
    GT_RETURN_IF_ERROR(builder.Replace(layer.result, part));
    starts.back() += layer.columns();
  }
  // At once, so that the weights are never all held twice.
  for (const Layer& layer : layers) GT_RETURN_IF_ERROR(EraseUnused(layer.result));
  return absl::OkStatus();
}

class MergeProducts : public sdk::Pass {
 public:
  static constexpr char kName[] = "merge_products";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    // The passes that train and split look for a product's own weight.
    if (config.Get<bool>("training") || config.tp_size() > 1) return {};
    const bool is_named =
        std::ranges::count(config.Get<std::vector<std::string>>("enabled_passes"), kName) > 0;
    const bool for_cpu = context().backend() == "cpu" && !is_named;
    // A program with more rows would not join them, and the package would hold both forms.
    if (for_cpu && !graph.metadata(sdk::record::TensorName::kKey).empty()) return {};
    for (const std::vector<Layer>& layers : Groups(graph, for_cpu)) {
      if (layers.size() > 1) GT_RETURN_IF_ERROR(Merge(graph, layers));
    }
    return graph.EraseDeadNodes();
  }

 private:
  static std::vector<std::vector<Layer>> Groups(sdk::Graph graph, bool for_cpu) {
    std::vector<std::vector<Layer>> groups;
    std::unordered_map<Value, std::vector<size_t>> by_input;
    for (const Node node : graph.nodes()) {
      const std::optional<Layer> layer = Layer::Of(node);
      if (!layer || (for_cpu && !PaysOnCpu(*layer))) continue;
      std::vector<size_t>& candidates = by_input[node.operand(0)];
      const auto found = std::ranges::find_if(candidates, [&](size_t group) {
        size_t bytes = layer->bytes();
        for (const Layer& member : groups[group]) bytes += member.bytes();
        return groups[group][0].Form() == layer->Form() &&
               bytes <= (for_cpu ? kMostBytesOnCpu : kMostBytes);
      });
      if (found != candidates.end()) {
        groups[*found].push_back(*layer);
      } else {
        candidates.push_back(groups.size());
        groups.push_back({*layer});
      }
    }
    return groups;
  }
};

GEARTRAIN_REGISTER_PASS(MergeProducts);

}  // namespace
}  // namespace geartrain
