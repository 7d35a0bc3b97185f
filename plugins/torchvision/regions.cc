// roi_align and roi_pool, which cut regions of interest out of images and give each a fixed size.
// A region is the number of its image, and then its left, top, right and bottom.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "geartrain/kit/tensor.h"
#include "plugins/torchvision/steps.h"

namespace geartrain::torchvision {
namespace {

template <typename T>
class RegionsStep : public sdk::Step {
 protected:
  explicit RegionsStep(sdk::Node node)
      : images_(node.operand(0).dim(0).raw()),
        channels_(node.operand(0).dim(1).raw()),
        sides_{node.operand(0).dim(3).raw(), node.operand(0).dim(2).raw()},
        bins_{node.GetInt("pooled_width"), node.GetInt("pooled_height")},
        regions_(node.operand(1).dim(0).raw()),
        scale_(static_cast<T>(node.GetFloat("spatial_scale"))) {}

  int64_t plane() const { return sides_[0] * sides_[1]; }
  int64_t bins() const { return bins_[0] * bins_[1]; }

  // Calls visit(corners, where its image starts, where its result starts).
  template <typename Visit>
  sdk::Status ForEachRegion(const void* operand, const Visit& visit) const {
    // Far beyond any image, and near enough that the samples of a region can be counted.
    constexpr T kFarthest = 1 << 24;
    for (int64_t i = 0; i < regions_; ++i) {
      const T* region = static_cast<const T*>(operand) + 5 * i;
      const bool has_image = region[0] > -1 && region[0] < static_cast<T>(images_);
      const auto is_near = [&](T corner) { return std::abs(corner * scale_) <= kFarthest; };
      if (!has_image || !std::all_of(region + 1, region + 5, is_near) || plane() == 0) {
        return {GT_INVALID_ARGUMENT, "region " + std::to_string(i) +
                                         " names no image, or has a corner that is NaN or too far"};
      }
      visit(region + 1, static_cast<int64_t>(region[0]) * channels_ * plane(),
            i * channels_ * bins());
    }
    return {};
  }

  int64_t images_;
  int64_t channels_;
  // Across, and then down.
  int64_t sides_[2];
  int64_t bins_[2];
  int64_t regions_;
  T scale_;
};

// A bin is the mean of a grid of bilinear samples. So along each axis it weighs a run of pixels,
// and all channels share those weights.
template <typename T>
class AlignStep : public RegionsStep<T> {
 public:
  explicit AlignStep(sdk::Node node)
      : RegionsStep<T>(node),
        samples_(node.GetInt("sampling_ratio")),
        is_aligned_(node.GetFlag("aligned")),
        is_gradient_(node.operand_count() == 3) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    Span* const spans[] = {static_cast<Span*>(workspace), static_cast<Span*>(workspace) + bins_[0]};
    T* const across = reinterpret_cast<T*>(spans[1] + bins_[1]);
    T* const weights[] = {across, across + bins_[0] * sides_[0]};
    const auto* from = static_cast<const T*>(operands[is_gradient_ ? 2 : 0]);
    auto* to = static_cast<T*>(results[0]);
    if (is_gradient_) std::fill_n(to, this->images_ * this->channels_ * this->plane(), 0);
    return this->ForEachRegion(operands[1], [&](const T* corners, int64_t image, int64_t bin) {
      for (const int axis : {0, 1}) Weigh(corners, axis, spans[axis], weights[axis]);
      for (int64_t channel = 0; channel < this->channels_; ++channel, image += this->plane()) {
        for (int64_t i = 0; i < bins_[1]; ++i) {
          for (int64_t j = 0; j < bins_[0]; ++j, ++bin) {
            T sum = 0;
            for (int64_t y = spans[1][i].first; y < spans[1][i].end; ++y) {
              for (int64_t x = spans[0][j].first; x < spans[0][j].end; ++x) {
                const T weight = weights[1][i * sides_[1] + y] * weights[0][j * sides_[0] + x];
                const int64_t pixel = image + y * sides_[0] + x;
                if (weight == 0) continue;
                if (is_gradient_) {
                  to[pixel] += weight * from[bin];
                } else {
                  sum += weight * from[pixel];
                }
              }
            }
            if (!is_gradient_) to[bin] = sum;
          }
        }
      }
    });
  }
  const char* kernel() const override { return is_gradient_ ? "roi_align_gradient" : "roi_align"; }
  size_t workspace_bytes() const override {
    return (bins_[0] + bins_[1]) * sizeof(Span) +
           (bins_[0] * sides_[0] + bins_[1] * sides_[1]) * sizeof(T);
  }

 private:
  using RegionsStep<T>::bins_;
  using RegionsStep<T>::sides_;

  struct Span {
    int64_t first;
    int64_t end;
  };

  // For each bin along the axis, the weight of each pixel, and which pixels have any.
  void Weigh(const T* corners, int axis, Span* spans, T* weights) const {
    const int64_t side = sides_[axis];
    const T shift = is_aligned_ ? 0.5 : 0;
    const T start = corners[axis] * this->scale_ - shift;
    const T extent = corners[axis + 2] * this->scale_ - shift - start;
    const T width = (is_aligned_ ? extent : std::max(extent, T{1})) / static_cast<T>(bins_[axis]);
    const int64_t count = samples_ > 0 ? samples_ : static_cast<int64_t>(std::ceil(width));
    std::fill_n(weights, bins_[axis] * side, 0);
    for (int64_t bin = 0; bin < bins_[axis]; ++bin, weights += side) {
      Span& span = spans[bin] = {side, 0};
      for (int64_t i = 0; i < count; ++i) {
        const T place = start + static_cast<T>(bin) * width +
                        (static_cast<T>(i) + T{0.5}) * width / static_cast<T>(count);
        if (place < -1 || place > static_cast<T>(side)) continue;
        const T inside = std::clamp<T>(place, 0, static_cast<T>(side - 1));
        const auto low = static_cast<int64_t>(inside);
        const int64_t high = std::min(low + 1, side - 1);
        const T share = inside - static_cast<T>(low);
        weights[low] += (1 - share) / static_cast<T>(count);
        weights[high] += share / static_cast<T>(count);
        span = {std::min(span.first, low), std::max(span.end, high + 1)};
      }
    }
  }

  int64_t samples_;
  bool is_aligned_;
  bool is_gradient_;
};

// A bin is the largest of some whole pixels, or 0 at the place -1 if it has none.
template <typename T>
class PoolStep : public RegionsStep<T> {
 public:
  explicit PoolStep(sdk::Node node) : RegionsStep<T>(node) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    const auto* pixels = static_cast<const T*>(operands[0]);
    auto* values = static_cast<T*>(results[0]);
    auto* places = static_cast<int32_t*>(results[1]);
    return this->ForEachRegion(operands[1], [&](const T* corners, int64_t image, int64_t bin) {
      for (int64_t channel = 0; channel < this->channels_; ++channel, image += this->plane()) {
        for (int64_t i = 0; i < this->bins(); ++i, ++bin) {
          const auto [left, right] = Edges(corners, 0, i % this->bins_[0]);
          const auto [top, bottom] = Edges(corners, 1, i / this->bins_[0]);
          values[bin] = left < right && top < bottom ? -std::numeric_limits<float>::max() : 0;
          places[bin] = -1;
          for (int64_t y = top; y < bottom; ++y) {
            for (int64_t x = left, place = y * this->sides_[0] + x; x < right; ++x, ++place) {
              if (pixels[image + place] > values[bin]) {
                values[bin] = pixels[image + place];
                places[bin] = static_cast<int32_t>(place);
              }
            }
          }
        }
      }
    });
  }
  const char* kernel() const override { return "roi_pool"; }

 private:
  std::pair<int64_t, int64_t> Edges(const T* corners, int axis, int64_t bin) const {
    const int64_t start = std::llround(corners[axis] * this->scale_);
    const int64_t last = std::llround(corners[axis + 2] * this->scale_);
    const T width =
        static_cast<T>(std::max<int64_t>(last - start + 1, 1)) / static_cast<T>(this->bins_[axis]);
    const auto inside = [&](T offset) {
      return std::clamp<int64_t>(start + static_cast<int64_t>(offset), 0, this->sides_[axis]);
    };
    return {inside(std::floor(static_cast<T>(bin) * width)),
            inside(std::ceil(static_cast<T>(bin + 1) * width))};
  }
};

std::vector<sdk::Attr> PoolAttrs() {
  return {sdk::Attr("spatial_scale", 0.0).Required(), sdk::Attr("pooled_height", 0).Required(),
          sdk::Attr("pooled_width", 0).Required()};
}

std::vector<sdk::Attr> AlignAttrs() {
  return Join(PoolAttrs(), {sdk::Attr("sampling_ratio", -1), sdk::Attr("aligned", 0)});
}

sdk::Status InferPooled(sdk::Node node, std::vector<sdk::Type>* results) {
  constexpr int64_t kMostBins = 1 << 16;
  const sdk::Value images = node.operand(0);
  const sdk::Value regions = node.operand(1);
  if (!IsSingleOrDouble(images) || images.rank() != 4 || regions.dtype() != images.dtype() ||
      regions.rank() != 2 || regions.dim(1) != 5) {
    return {GT_INVALID_ARGUMENT,
            "it takes images and [count, 5] regions, both float32 or both float64"};
  }
  const Shape bins = {node.GetInt("pooled_height"), node.GetInt("pooled_width")};
  for (const Dim count : bins) {
    if (!count.fixed() || count.raw() < 1 || count.raw() > kMostBins)
      return {GT_INVALID_ARGUMENT, "each side of the result must be from 1 to 65,536"};
  }
  *results = {{images.dtype(), Join({regions.dim(0), images.dim(1)}, bins)}};
  return {};
}

// The images are there for their shape only.
class AlignGradient : public sdk::Operator {
 public:
  static constexpr char kName[] = "torchvision.roi_align_gradient";

  Definition Define() const override { return {3, 3, AlignAttrs()}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    if (sdk::Status status = InferPooled(node, results); !status.ok()) return status;
    const sdk::Value gradient = node.operand(2);
    if (gradient.dtype() != results->front().dtype || gradient.shape() != results->front().shape)
      return {GT_INVALID_ARGUMENT, "the gradient must have the type of roi_align's result"};
    results->front().shape = node.operand(0).shape();
    return {};
  }

  std::string IndexMap(sdk::Node /*node*/) const override { return "*b**,a*,ab**->*b**"; }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    return PrepareStep<AlignStep>(node, step);
  }
};

class Align : public sdk::Operator {
 public:
  static constexpr char kName[] = "torchvision.roi_align";

  Definition Define() const override { return {2, 2, AlignAttrs()}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    return InferPooled(node, results);
  }

  std::string IndexMap(sdk::Node /*node*/) const override { return "*b**,a*->ab**"; }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    return PrepareStep<AlignStep>(node, step);
  }

  sdk::Status Gradient(sdk::Builder& builder, sdk::Node node,
                       const std::vector<sdk::Value>& of_results,
                       std::vector<sdk::Value>* of_operands) const override {
    Attrs attrs = {{"spatial_scale", node.GetFloat("spatial_scale")}};
    for (const char* name : {"pooled_height", "pooled_width", "sampling_ratio", "aligned"})
      attrs.emplace_back(name, node.GetInt(name));
    *of_operands = {builder.Op(AlignGradient::kName, Join(node.operands(), of_results), attrs), {}};
    return builder.status();
  }
};

class Pool : public sdk::Operator {
 public:
  static constexpr char kName[] = "torchvision.roi_pool";

  Definition Define() const override { return {2, 2, PoolAttrs()}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    if (sdk::Status status = InferPooled(node, results); !status.ok()) return status;
    results->push_back({GT_I32, results->front().shape});
    return {};
  }

  std::string IndexMap(sdk::Node /*node*/) const override { return "*b**,a*->ab**,ab**"; }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    return PrepareStep<PoolStep>(node, step);
  }

  sdk::Status Gradient(sdk::Builder& builder, sdk::Node node,
                       const std::vector<sdk::Value>& of_results,
                       std::vector<sdk::Value>* of_operands) const override {
    Emitter emitter(builder.graph());
    emitter.set_source(node.source());
    const Tensor images(node.operand(0), &emitter);
    const Tensor gradient(of_results[0], &emitter);
    const Tensor places = Tensor(node.result(1), &emitter).To(GT_I64);
    const Tensor image = Tensor(node.operand(1), &emitter).Narrow(1, 0, 1).To(GT_I64).Along(0, 4);
    const Shape planes = {images.dim(0), images.dim(1), images.dim(2) * images.dim(3)};
    const Tensor sums =
        emitter.Op("scatter",
                   {images.Real(0).Broadcast(planes), Where(places < 0, 0, gradient), image,
                    places.Iota(1), Maximum(places, 0)},
                   {{"axis", 0}, {"kind", "sum"}});
    *of_operands = {sums.Reshape(images.shape()), {}};
    return {};
  }
};

GEARTRAIN_REGISTER_OPERATOR(Align);
GEARTRAIN_REGISTER_OPERATOR(AlignGradient);
GEARTRAIN_REGISTER_OPERATOR(Pool);

}  // namespace
}  // namespace geartrain::torchvision
