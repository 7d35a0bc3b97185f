// The graphs that cuDNN 9.19 has engines for on sm_90, from its manual and from its heuristics.
#include <algorithm>
#include <utility>

#include "backends/cuda/tests/double/dnn_graph.h"
#include "tests/doubles/ledger.h"

namespace geartrain::doubles {
namespace {

bool IsHalfType(gt_dtype dtype) { return dtype == GT_F16 || dtype == GT_BF16; }

bool IsPacked(const GraphTensor& tensor, bool channels_last) {
  Sizes sizes = tensor.sizes;
  Sizes strides = tensor.strides;
  if (channels_last) {
    std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
    std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
  }
  return strides == Strided::Packed(sizes).strides && tensor.alignment % 16 == 0;
}

bool AllArePacked(const std::vector<GraphOperation>& operations, bool channels_last) {
  const auto packed = [&](const GraphTensor& x) {
    return x.is_virtual || IsPacked(x, channels_last);
  };
  return std::ranges::all_of(operations, [&](const GraphOperation& operation) {
    return packed(operation.output) && std::ranges::all_of(operation.inputs, packed);
  });
}

// A convolution, which may have a bias and then a ReLU, with one type in memory.
bool IsPrecompiled(const std::vector<GraphOperation>& operations) {
  const GraphOperation& first = operations[0];
  const gt_dtype dtype = first.inputs[0].dtype;
  if (operations.back().output.dtype != dtype) return false;
  if (operations.size() == 1) return true;
  const GraphOperation& add = operations[1];
  return first.output.dtype == GT_F32 && add.Is(CUDNN_POINTWISE_ADD) &&
         add.inputs[1].dtype == dtype && add.inputs[1].count() == first.output.sizes[1] &&
         (operations.size() == 2 || (operations.size() == 3 && add.output.dtype == GT_F32 &&
                                     operations[2].Is(CUDNN_POINTWISE_RELU_FWD)));
}

bool CanCompile(const std::vector<GraphOperation>& operations) {
  const GraphOperation& first = operations[0];
  const int64_t channel_bytes = first.inputs[1].sizes[1] * gt_dtype_size(first.inputs[1].dtype);
  if (first.type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ||
      !AllArePacked(operations, true) || Setting("DNN_COMPILES", 1) == 0 ||
      (channel_bytes % 4 != 0 && (operations.size() == 1 || first.Geometry().groups > 1)))
    return false;
  return std::all_of(operations.begin() + 1, operations.end(), [&](const GraphOperation& step) {
    const GraphTensor& other = step.inputs.back();
    return step.inputs[0].is_virtual &&
           (other.sizes == first.output.sizes || other.count() == other.sizes[1]);
  });
}

std::vector<GraphEngine> ConvolutionEngines(const std::vector<GraphOperation>& operations) {
  const std::vector<GraphTensor>& factors = operations[0].inputs;
  if (factors[0].dtype != factors[1].dtype ||
      !(AllArePacked(operations, true) || AllArePacked(operations, false)))
    return {};
  std::vector<GraphEngine> engines;
  if (IsPrecompiled(operations)) {
    for (const auto note :
         {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
          CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_WINOGRAD,
          CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_TENSOR_CORE})
      engines.push_back({{note}});
    engines.emplace_back();
  }
  if (CanCompile(operations)) engines.push_back({{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, true});
  return engines;
}

// Of q, k, v, the output or a gradient. Keys and values may be given transposed.
bool HoldsHeads(GraphTensor tensor) {
  if (tensor.strides[3] != 1) {
    std::swap(tensor.sizes[2], tensor.sizes[3]);
    std::swap(tensor.strides[2], tensor.strides[3]);
  }
  return IsHalfType(tensor.dtype) && tensor.strides[3] == 1 && tensor.sizes[3] % 8 == 0 &&
         tensor.sizes[3] <= 128 && tensor.alignment % 16 == 0 &&
         std::all_of(tensor.strides.begin(), tensor.strides.end() - 1,
                     [](int64_t stride) { return stride % 8 == 0; });
}

std::vector<GraphEngine> AttentionEngines(const std::vector<GraphOperation>& operations) {
  GraphEngine engine = {{CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, true};
  const auto fits = [](const GraphTensor& x) { return x.is_virtual || HoldsHeads(x); };
  std::vector<const GraphOperation*> products;
  for (const GraphOperation& operation : operations) {
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      if (!fits(operation.output) || !std::ranges::all_of(operation.inputs, fits)) return {};
      products.push_back(&operation);
    }
    const GraphTensor& last = operation.inputs.back();
    if (!last.is_virtual && operation.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR &&
        !last.by_value && last.strides[3] != 1)
      return {};
  }
  const GraphTensor& scores = products[0]->output;
  if (scores.sizes[3] == 1 || Setting("DNN_COMPILES", 1) == 0) return {};
  if (products.size() == 2) return {engine};
  // cuDNN accepts these two, and on an H100 their gradients come out wrong.
  DOUBLE_REQUIRE(scores.sizes[2] > 1, "a backward pass for one query");
  for (const GraphOperation& operation : operations) {
    const GraphTensor& bias = operation.inputs.back();
    DOUBLE_REQUIRE(!operation.Is(CUDNN_POINTWISE_ADD) || bias.sizes[2] > 1,
                   "a backward pass whose queries share one row of the bias");
  }
  engine.workspace_bytes += 2 * scores.count();
  return {engine};
}

}  // namespace

std::vector<GraphEngine> OperationGraph::Engines() const {
  if (Setting("DECLINE", 0) == 1) return {};
  return IsAttention() ? AttentionEngines(operations) : ConvolutionEngines(operations);
}

}  // namespace geartrain::doubles
