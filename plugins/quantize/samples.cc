#include "plugins/quantize/samples.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/refusal.h"
#include "geartrain/kit/status_macros.h"
#include "sdk/formats/tensor_file.h"

namespace geartrain::quantize {
namespace {

// The inputs and results of the calls that are made at once stay below this.
constexpr size_t kMostBytesAtOnce = size_t{128} << 20;

// In the order of the inputs.
absl::StatusOr<formats::Tensors> MatchByName(formats::Tensors given,
                                             const std::vector<sdk::Node>& inputs) {
  std::vector<std::string> names;
  for (const sdk::Node input : inputs) {
    const std::string name(input.GetString("name"));
    names.push_back(name.empty() ? absl::StrCat("input_", names.size()) : name);
  }
  if (given.size() == 1 && given[0].name.empty() && names.size() == 1) given[0].name = names[0];
  std::vector<std::string> problems;
  formats::Tensors matched;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(given, name, &formats::Tensor::name);
    if (found == given.end()) {
      problems.push_back(absl::StrCat("'", name, "' is missing"));
      continue;
    }
    GT_ASSIGN_OR_RETURN(matched.emplace_back(), ToRowMajor(*found));
    given.erase(found);
  }
  for (const formats::Tensor& tensor : given) {
    problems.push_back(tensor.name.empty() ? "its tensor has no name"
                                           : absl::StrCat("'", tensor.name, "' is not an input"));
  }
  if (problems.empty()) return matched;
  return absl::InvalidArgumentError(absl::StrCat(
      absl::StrJoin(problems, "; "), ". The model's inputs are ", absl::StrJoin(names, ", ")));
}

}  // namespace

absl::StatusOr<Samples> Samples::Read(const std::string& path, sdk::Graph model) {
  std::vector<sdk::Node> inputs = model.nodes();
  std::erase_if(inputs, [](sdk::Node node) { return !node.Is("input"); });
  GT_ASSIGN_OR_RETURN(const formats::Tensors given, formats::MapTensors(path));
  const absl::StatusOr<formats::Tensors> tensors = MatchByName(given, inputs);
  GT_RETURN_IF_ERROR(Annotate(tensors.status(), path));
  Samples samples;
  for (const formats::Tensor& tensor : *tensors) samples.feeds_.push_back({tensor, tensor.shape});
  GT_RETURN_IF_ERROR(Annotate(samples.ChooseShapes(inputs), path));
  GT_RETURN_IF_ERROR(Annotate(samples.CountCalls(), path));
  return samples;
}

// A tensor of its input's rank holds batches one after another. One with a further axis in front
// holds a whole input for each call, which suits inputs that have no batch.
absl::Status Samples::ChooseShapes(const std::vector<sdk::Node>& inputs) {
  std::map<gt_dim, int64_t> known;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Feed& feed = feeds_[i];
    const sdk::Value input = inputs[i].result();
    if (feed.tensor.ElementCount() == 0)
      return absl::InvalidArgumentError(absl::StrCat("'", feed.tensor.name, "' is empty"));
    if (!feed.shape.empty()) feed.items = feed.shape[0];
    const bool is_stacked = std::ssize(feed.shape) == input.rank() + 1;
    if (is_stacked) feed.shape.erase(feed.shape.begin());
    if (std::ssize(feed.shape) != input.rank()) {
      return absl::InvalidArgumentError(absl::StrCat("'", feed.tensor.name, "' has rank ",
                                                     feed.shape.size(), ", but the input has rank ",
                                                     input.rank()));
    }
    for (int64_t axis = is_stacked ? 0 : 1; axis < input.rank(); ++axis)
      known.emplace(input.dim(axis).raw(), feed.shape[axis]);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    Feed& feed = feeds_[i];
    if (feed.shape.empty() || feed.shape.size() != feed.tensor.shape.size()) continue;
    const sdk::Dim batch = inputs[i].result().dim(0);
    const sdk::Ints example = inputs[i].GetInts("example");
    int64_t size = batch.lower_bound();
    if (!batch.fixed()) size = example.empty() ? size : example[0];
    if (!batch.fixed() && known.contains(batch.raw())) size = known[batch.raw()];
    feed.items_per_call = feed.shape[0] = std::max<int64_t>(size, 1);
  }
  return absl::OkStatus();
}

absl::Status Samples::CountCalls() {
  const Feed* first = nullptr;
  for (const Feed& feed : feeds_) {
    if (feed.items == feed.items_per_call) continue;  // It is the same in every call.
    if (first == nullptr) first = &feed;
    const auto calls = [](const Feed& of) {
      return static_cast<double>(of.items) / static_cast<double>(of.items_per_call);
    };
    if (calls(feed) != calls(*first)) {
      return absl::InvalidArgumentError(absl::StrCat("'", first->tensor.name, "' has samples for ",
                                                     calls(*first), " calls, but '",
                                                     feed.tensor.name, "' for ", calls(feed)));
    }
    calls_ = (feed.items + feed.items_per_call - 1) / feed.items_per_call;
  }
  return absl::OkStatus();
}

absl::StatusOr<sdk::Buffer> Samples::Feed::For(int64_t call) const {
  const size_t item_bytes = tensor.Bytes().size() / items;
  sdk::Buffer buffer;
  void* data = nullptr;
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(items_per_call * item_bytes, &buffer, &data));
  for (int64_t i = 0; i < items_per_call; ++i) {
    std::memcpy(static_cast<char*>(data) + i * item_bytes,
                tensor.data.get() + (call * items_per_call + i) % items * item_bytes, item_bytes);
  }
  if (tensor.file) GT_RETURN_IF_ERROR(Annotate(tensor.file->CheckUnchanged(), tensor.file->path()));
  return buffer;
}

absl::Status Samples::Run(sdk::Context context, sdk::Graph graph, int64_t count,
                          absl::FunctionRef<void(Results)> take) const {
  size_t call_bytes = 1;
  std::vector<gt_type> types;
  for (const Feed& feed : feeds_) {
    types.push_back(
        {feed.tensor.dtype, static_cast<int32_t>(feed.shape.size()), feed.shape.data()});
    call_bytes += feed.tensor.Bytes().size() / feed.items * feed.items_per_call;
  }
  std::vector<std::vector<float>> results;
  for (const sdk::Node node : graph.nodes()) {
    if (!node.Is("output")) continue;
    call_bytes += results.emplace_back(node.operand(0).element_count()).size() * sizeof(float);
  }
  const int64_t at_once = std::max<int64_t>(static_cast<int64_t>(kMostBytesAtOnce / call_bytes), 1);
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t calls = std::min(at_once, count - first);
    std::vector<sdk::Buffer> held;
    std::vector<gt_buffer*> inputs;
    for (int64_t call = first; call < first + calls; ++call) {
      for (const Feed& feed : feeds_) {
        GT_ASSIGN_OR_RETURN(held.emplace_back(), feed.For(call * calls_ / count));
        inputs.push_back(held.back().raw());
      }
    }
    std::vector<gt_buffer*> raw(calls * results.size());
    std::vector<sdk::Buffer> outputs(raw.size());
    GT_RETURN_IF_ERROR(context.Run(graph, types.data(), calls, inputs.data(), raw.data()));
    std::ranges::transform(raw, outputs.begin(), sdk::Buffer::Adopt);
    for (auto output = outputs.begin(); output != outputs.end(); take(results)) {
      for (std::vector<float>& result : results)
        GT_RETURN_IF_ERROR((output++)->Read(0, result.size() * sizeof(float), result.data()));
    }
  }
  return absl::OkStatus();
}

ModelCopy::ModelCopy(sdk::Graph model) : graph_(sdk::Body::CopyOf(model)) {
  const std::vector<sdk::Node> originals = model.nodes();
  const std::vector<sdk::Node> copies = graph_.nodes();
  for (size_t i = 0; i < copies.size(); ++i) {
    if (!copies[i].Is("output") && !copies[i].Is("update")) {
      nodes_[originals.at(i)] = copies[i];
    } else if (const sdk::Status erased = copies[i].Erase(); !erased.ok()) {
      Refuse(erased.message());
    }
  }
}

sdk::Value ModelCopy::Of(sdk::Value original) const {
  const std::vector<sdk::Value> results = original.node().results();
  return Of(original.node()).result(std::ranges::find(results, original) - results.begin());
}

}  // namespace geartrain::quantize
