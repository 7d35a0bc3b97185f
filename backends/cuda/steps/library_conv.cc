// Chooses how much of a convolution's step cuDNN does, and brings the tensors into its layout.
#include <algorithm>
#include <utility>

#include "backends/cuda/steps/conv_epilogue.h"
#include "backends/cuda/steps/convolution.h"
#include "backends/cuda/steps/dnn_call.h"

namespace geartrain::cuda {
namespace {

class LibraryConvolution {
 public:
  LibraryConvolution(Program& program, const Convolution& convolution)
      : program_(program), convolution_(convolution) {}

  absl::Status Add(const std::vector<EpilogueCut>& cuts) {
    const gt_dtype given = convolution_.image.dtype;
    absl::Status status;
    for (const EpilogueCut* cut : Preferred(cuts)) {
      status = Try(*cut, given);
      if (!absl::IsUnimplemented(status)) return status;
    }
    // Few engines give float32 sums of half-precision factors.
    return cuts[0].rest.anchor_dtype != given ? Try(cuts[0], GT_F32) : status;
  }

 private:
  // cuDNN has precompiled engines for a bare convolution, and for one with a bias of its own type.
  // For any other epilogue it compiles a kernel.
  std::vector<const EpilogueCut*> Preferred(const std::vector<EpilogueCut>& cuts) const {
    const gt_dtype given = convolution_.image.dtype;
    const EpilogueCut* bare = cuts.data();
    const EpilogueCut* biased = nullptr;
    for (const EpilogueCut& cut : cuts) {
      if (cut.rest.anchor_dtype != given) continue;
      if (cut.steps.empty()) bare = &cut;
      if (cut.steps.size() == 1 && cut.steps[0] == DnnPointwise{DnnPointwise::kAdd, GT_F32} &&
          cut.operands[0].dtype == given &&
          cut.operands[0].view.element_count() == convolution_.filter.view.sizes[0])
        biased = &cut;
    }
    if (convolution_.gives_filter) return {bare};
    const bool bare_is_precompiled = bare->rest.anchor_dtype == given;
    const EpilogueCut* longest = &cuts.back();
    const bool fusible = !longest->steps.empty() && longest != biased &&
                         convolution_.channels_last && convolution_.groups == 1 &&
                         (given != GT_F32 || program_.setting().tf32);
    const bool saves_a_kernel = fusible && IsAll(*longest) && FusedEngineIsFast();
    std::vector<const EpilogueCut*> order;
    if (saves_a_kernel) order.push_back(longest);
    if (biased != nullptr && (IsAll(*biased) || !bare_is_precompiled)) order.push_back(biased);
    if (fusible && !saves_a_kernel && !bare_is_precompiled) order.push_back(longest);
    order.push_back(bare);
    return order;
  }

  static bool IsAll(const EpilogueCut& cut) { return cut.rest.expression.operations.empty(); }

  // A compiled kernel never splits a sum among blocks. So it loses more than the epilogue's own
  // kernel costs where the sums are long, and too few to occupy the GPU. It is also three times
  // slower over the few channels of a picture.
  bool FusedEngineIsFast() const {
    constexpr int64_t kShortSum = 512;
    constexpr int64_t kManySums = 1 << 21;
    constexpr int64_t kFewChannels = 4;
    const StridedView& filter = convolution_.filter.view;
    if (filter.sizes[1] <= kFewChannels) return false;
    return SizeOf(filter.sizes, 1, filter.rank()) <= kShortSum ||
           convolution_.output.view.element_count() >= kManySums;
  }

  // Tensor cores read several channels at once. For fewer, as in the three of a picture, cuDNN
  // would pad both operands in every call.
  int64_t ChannelsFor(gt_dtype dtype) const {
    const int64_t channels = convolution_.image.view.sizes[1];
    if (!sdk::IsHalf(dtype) || !convolution_.channels_last || convolution_.groups > 1 ||
        convolution_.gives_filter)
      return channels;
    return channels <= 4 ? 4 : DivideUp(channels, 8) * 8;
  }

  // cuDNN has no convolution over one axis.
  sdk::Ints WithTwoAxes(sdk::Ints values, int64_t neutral) const {
    if (convolution_.low.size() == 1) values.insert(values.end() - 1, neutral);
    return values;
  }

  // A packed tensor in the convolution's layout, as cuDNN sees it.
  Access Described(gt_dtype dtype, const sdk::Ints& sizes) const {
    const Access logical = {.dtype = dtype, .view = StridedView::Packed(WithTwoAxes(sizes, 1))};
    return convolution_.Logical(
        WithView(logical, StridedView::Packed(convolution_.Stored(logical).view.sizes)));
  }

  // The factors have the type `factors`. Nothing is added to the program before cuDNN has agreed.
  absl::Status Try(const EpilogueCut& cut, gt_dtype factors) {
    const bool gives_filter = convolution_.gives_filter;
    const gt_dtype computed = cut.rest.anchor_dtype;
    sdk::Ints image = convolution_.image.view.sizes;
    sdk::Ints filter = convolution_.filter.view.sizes;
    image[1] = ChannelsFor(factors);
    filter[1] = image[1] / convolution_.groups;
    std::vector<Access> tensors = {
        Described(factors, image), Described(gives_filter ? computed : factors, filter),
        Described(gives_filter ? factors : computed, convolution_.output.view.sizes)};
    for (const Access& operand : cut.operands) {
      tensors.push_back(WithView(
          operand, Described(operand.dtype, convolution_.Logical(operand).view.sizes).view));
    }
    const DnnConvolution operation = {.padding = WithTwoAxes(convolution_.low, 0),
                                      .strides = WithTwoAxes(convolution_.strides, 1),
                                      .dilations = WithTwoAxes(convolution_.dilations, 1),
                                      .epilogue = cut.steps,
                                      .gives_filter = gives_filter,
                                      .tf32 = program_.setting().tf32};
    GT_ASSIGN_OR_RETURN(const DnnPlanOrNull plan, FindDnnPlan(program_, operation, {tensors}));

    tensors[0].operand = Packed(convolution_.image, factors, image[1]).operand;
    if (gives_filter) {
      tensors[2].operand =
          Packed(convolution_.output, factors, convolution_.output.view.sizes[1]).operand;
    } else if (convolution_.channels_last && factors == convolution_.filter.dtype) {
      GT_ASSIGN_OR_RETURN(const Access packed,
                          ChannelsLastFilter(program_, convolution_.filter, filter[1]));
      tensors[1].operand = packed.operand;
    } else {
      tensors[1].operand = Packed(convolution_.filter, factors, filter[1]).operand;
    }
    // The gradient of a filter is stored channels first, whatever the layout.
    const Access stored =
        convolution_.Stored(gives_filter ? convolution_.filter : convolution_.output);
    const bool direct = IsAll(cut) && stored.view.IsContiguous();
    const Access result =
        direct ? program_.Result() : program_.Scratch(computed, stored.view.sizes);
    tensors[gives_filter ? 1 : 2].operand = result.operand;
    AddDnnCalls(program_, plan, {tensors});
    if (!direct)
      AddEpilogue(program_, gives_filter ? convolution_.Logical(result) : result, cut.rest);
    return absl::OkStatus();
  }

  Access Packed(const Access& logical, gt_dtype dtype, int64_t channels) {
    const Access stored = convolution_.Stored(logical);
    if (dtype == stored.dtype) {
      return convolution_.channels_last ? WithChannels(program_, stored, channels)
                                        : Contiguous(program_, stored);
    }
    Access widened = program_.Scratch(dtype, stored.view.sizes);
    AddCopy(program_, stored, widened);
    return widened;
  }

  Program& program_;
  const Convolution& convolution_;
};

}  // namespace

absl::Status AddLibraryConvolution(Program& program, const Region& region, Convolution& convolution,
                                   const Epilogue& epilogue) {
  const gt_dtype dtype = convolution.image.dtype;
  if (dtype != GT_F32 && !sdk::IsHalf(dtype))
    return absl::UnimplementedError("cuDNN is used for float32, float16 and bfloat16 only");
  if (convolution.low.empty() || convolution.low.size() > 3)
    return absl::UnimplementedError("cuDNN convolves over one to three axes");
  if (convolution.low != convolution.high || std::ranges::min(convolution.low) < 0 ||
      std::ranges::max(convolution.input_dilations) > 1)
    convolution.Pad(program);
  return LibraryConvolution(program, convolution).Add(CutsOf(region, epilogue));
}

}  // namespace geartrain::cuda
