#include "plugins/pt2/autocast.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace geartrain::pt2 {
namespace {

enum class Policy : uint8_t {
  kLow,
  kFloat32,
  // It takes the widest of its arguments, or is made of others that autocast may change.
  kAsResult,
  // It is made of others, which then differ in precision.
  kMixed,
};

// The operators that autocast changes on the CPU, in every overload but out=.
constexpr std::pair<Policy, std::string_view> kPolicies[] = {
    {Policy::kLow,
     "_addmm_activation _native_multi_head_attention addbmm addmm baddbmm bmm conv1d conv2d conv3d "
     "conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d linalg_vecdot linear matmul mm "
     "prelu scaled_dot_product_attention"},
    {Policy::kFloat32,
     "_lu_with_info adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy "
     "binary_cross_entropy_with_logits cdist cholesky cholesky_inverse cholesky_solve "
     "cosine_embedding_loss cross_entropy_loss ctc_loss fake_quantize_per_tensor_affine "
     "fractional_max_pool2d fractional_max_pool3d geqrf grid_sampler grid_sampler_2d "
     "grid_sampler_3d hinge_embedding_loss huber_loss inverse kl_div l1_loss linalg_cholesky "
     "linalg_cholesky_ex linalg_cond linalg_eigh linalg_eigvalsh linalg_householder_product "
     "linalg_inv linalg_inv_ex linalg_lstsq linalg_matrix_rank linalg_qr linalg_solve linalg_svd "
     "linalg_svdvals linalg_tensorinv linalg_tensorsolve lu_solve margin_ranking_loss max_pool3d "
     "max_unpool2d max_unpool3d mse_loss multi_margin_loss multilabel_margin_loss "
     "multilabel_margin_loss_forward nanquantile nll_loss nll_loss2d orgqr ormqr pinverse "
     "poisson_nll_loss prod qr quantile reflection_pad1d reflection_pad2d replication_pad1d "
     "replication_pad2d replication_pad3d smooth_l1_loss soft_margin_loss stft svd trace "
     "triangular_solve triplet_margin_loss"},
    {Policy::kAsResult,
     "cat chain_matmul einsum index_copy inner linalg_matmul linalg_matrix_power linalg_multi_dot "
     "matrix_power nll_loss_nd pad stack tensordot"},
    {Policy::kMixed,
     "corrcoef cov gru gru_cell lstm lstm_cell rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell"},
};

// The same on a GPU. Those that it computes in float32, or in the widest of their arguments' types,
// all give that type.
constexpr std::pair<Policy, std::string_view> kCudaPolicies[] = {
    {Policy::kLow,
     "_convolution _scaled_dot_product_flash_attention addbmm addmm addmv addr baddbmm bmm "
     "chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d "
     "conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell "
     "matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"},
    {Policy::kAsResult,
     "_upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d "
     "_upsample_nearest_exact2d _upsample_nearest_exact3d acos addcdiv addcmul asin atan2 bilinear "
     "binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity cross "
     "cross_entropy_loss cumprod cumsum dist dot erfinv exp expm1 frobenius_norm grid_sampler "
     "group_norm gru hinge_embedding_loss huber_loss index_put inner kl_div l1_loss layer_norm "
     "linalg_matmul linalg_matrix_norm linalg_norm linalg_vector_norm log log10 log1p log2 "
     "log_softmax logsumexp lstm margin_ranking_loss mse_loss multi_margin_loss "
     "multilabel_margin_loss native_layer_norm nll_loss nll_loss2d nll_loss_nd norm nuclear_norm "
     "pdist poisson_nll_loss pow prod reciprocal renorm rms_norm rnn_relu rnn_tanh rsqrt "
     "scatter_add sinh smooth_l1_loss soft_margin_loss softmax softplus sum tan tensordot "
     "triplet_margin_loss upsample_bicubic2d upsample_bilinear2d upsample_linear1d "
     "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d vdot"},
};

using Policies = std::map<std::string_view, Policy>;

const Policies* ByName(std::span<const std::pair<Policy, std::string_view>> rows) {
  auto* table = new Policies;
  for (const auto& [policy, names] : rows) {
    for (const std::string_view name : absl::StrSplit(names, ' ')) table->emplace(name, policy);
  }
  return table;
}

std::optional<Policy> PolicyOf(const FxNode& node, std::string_view device) {
  static const Policies* const kOnCpu = ByName(kPolicies);
  static const Policies* const kOnCuda = ByName(kCudaPolicies);
  const Policies* policies = device == "cpu" ? kOnCpu : kOnCuda;
  std::string_view target = node.target;
  const auto is_out = [](const NamedArgument& input) { return input.name == "out"; };
  if (!absl::ConsumePrefix(&target, "aten.") || std::ranges::any_of(node.inputs, is_out)) {
    return std::nullopt;
  }
  const auto found = policies->find(target.substr(0, target.find('.')));
  return found != policies->end() ? std::optional(found->second) : std::nullopt;
}

bool IsEligible(gt_dtype dtype) { return IsFloat(dtype) && dtype != GT_F64; }

void BindCast(Tracer& tracer, const Scope& scope, const Argument& argument, gt_dtype dtype,
              std::string_view device, Scope& casts) {
  for (const Argument& item : argument.items) BindCast(tracer, scope, item, dtype, device, casts);
  Binding binding = scope.Resolve(argument);
  if (binding.alias != nullptr && binding.imaginary == nullptr &&
      scope.MetaOf(argument).device == device) {
    const Tensor value = binding.alias->Read();
    if (IsEligible(value.dtype()) && value.dtype() != dtype) {
      binding.alias = tracer.NewRoot(value.To(dtype), &scope.MetaOf(argument));
    }
  }
  casts.Bind(argument, binding);
}

}  // namespace

Autocast EnterAutocast(const FxNode& region, Autocast outside) {
  // The settings are a device, a dtype, whether autocast is on, and whether it caches.
  const std::string& device = region.inputs.at(0).value.text;
  const Argument& dtype = region.inputs.at(1).value;
  const bool enabled = region.inputs.at(2).value.integer != 0;
  const bool is_outer_device = outside && outside->device == device;
  if (!enabled) return is_outer_device ? std::nullopt : outside;
  const Argument& body = region.inputs.at(4).value;
  const auto is_there = [&](const auto& tensor) { return tensor.second.device == device; };
  if (body.graph == nullptr || std::ranges::none_of(body.graph->tensors, is_there)) return outside;
  if (device != "cpu" && device != "cuda")
    Refuse("autocast for " + device + " is not supported; export on the CPU");
  RefuseUnless(!outside || is_outer_device, "autocast for two devices at once is not supported");
  RefuseUnless(dtype.kind == Argument::kScalarType, "the region does not say which dtype it uses");
  const gt_dtype low = ToDtype(dtype.integer);
  // PyTorch warns of any other dtype, and turns autocast off.
  return low == GT_BF16 || low == GT_F16 ? Autocast({low, device}) : std::nullopt;
}

std::optional<Scope> CastArguments(Tracer& tracer, const Scope& scope, const FxNode& node,
                                   AutocastMode mode) {
  const std::optional<Policy> policy = PolicyOf(node, mode.device);
  if (!policy) return std::nullopt;
  RefuseUnless(policy != Policy::kMixed,
               "this operator is not supported under autocast; call it with autocast disabled");
  gt_dtype dtype = policy == Policy::kLow ? mode.low : GT_F32;
  if (policy == Policy::kAsResult)
    dtype = ToDtype(PartType(scope.MetaOf(node.outputs.at(0)).scalar_type));
  if (!IsEligible(dtype)) return std::nullopt;
  Scope casts(scope.graph());
  for (const NamedArgument& input : node.inputs)
    BindCast(tracer, scope, input.value, dtype, mode.device, casts);
  return casts;
}

}  // namespace geartrain::pt2
