// The operators on complex tensors that follow from the real ones: those that treat both parts
// alike, and the products, which are linear in each factor.
#include <algorithm>
#include <bit>
#include <functional>
#include <string_view>
#include <vector>

#include "plugins/pt2/ops/complex.h"

namespace geartrain::pt2 {
namespace {

// Whether to take the imaginary part of an argument, or zeros in its place.
enum class Part : uint8_t { kReal, kImaginary, kZero };
using PartChoice = std::function<Part(std::string_view name, const Binding& value)>;

// Translates the real operator on some parts of the call's arguments.
class PartCall {
 public:
  PartCall(Call& call, PartChoice choose)
      : call_(call), choose_(std::move(choose)), graph_(call.scope().graph()), node_(call.node()) {}

  Results Translate() {
    for (NamedArgument& input : node_.inputs) {
      call_.Ignore({input.name.c_str()});
      Replace(input.name, input.value);
    }
    const Operator op = FindOperator(node_.target);
    Call real(call_.tracer(), scope_, node_, op.name);
    Results results = (*op.translation)(real);
    real.Ignore({"out"});
    real.RefuseUnreadArguments();
    return results;
  }

 private:
  void Replace(std::string_view name, Argument& argument) {
    for (Argument& item : argument.items) Replace(name, item);
    RefuseUnless(argument.kind != Argument::kScalarType || call_.op() != "view",
                 "a view of a complex tensor in another dtype is not supported");
    const Binding value = call_.scope().Resolve(argument);
    if (value.empty()) return;
    const Part part = choose_(name, value);
    if (value.scalar) {
      const double imaginary = value.scalar->imaginary.value_or(0);
      if (part == Part::kReal && !value.scalar->imaginary) return scope_.Bind(argument, value);
      const double number = part == Part::kReal ? value.scalar->real : imaginary;
      argument = {.kind = Argument::kFloat, .real = part == Part::kZero ? 0 : number};
      return;
    }
    const TensorMeta& meta = call_.scope().MetaOf(argument);
    Alias* alias = part == Part::kReal ? value.alias : value.imaginary;
    if (alias == nullptr || part == Part::kZero)
      alias = call_.tracer().NewRoot(FromReal(value.alias->Read()).imaginary, &meta);
    // One tensor may be two factors, and give each another part.
    argument.text = std::to_string(names_++) + " " + argument.text;
    scope_.Bind(argument, {alias}, meta);
  }

  Call& call_;
  PartChoice choose_;
  const FxGraph& graph_;
  Scope scope_{graph_};
  FxNode node_;
  int names_ = 0;
};

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

Results OnPart(Call& call, Part part) {
  return PartCall(call,
                  [part](std::string_view name, const Binding& value) {
                    // The `source` of movedim is an axis.
                    if (name == "source" && value.scalar) return Part::kReal;
                    if (IsOneOf(name, {"self", "other", "tensors", "src", "source", "values",
                                       "value", "fill_value", "input", "x", "weight", "A", "s",
                                       "out", "prepend", "append"}))
                      return part;
                    RefuseUnless(!IsComplex(value), "this argument cannot be complex");
                    return Part::kReal;
                  })
      .Translate();
}

Tensor ValueOf(const Result& result) {
  return result.alias != nullptr ? result.alias->Read() : result.tensor;
}

Results Alike(Call& call) {
  Results real = OnPart(call, Part::kReal);
  const Results imaginary = OnPart(call, Part::kImaginary);
  const bool takes_complex = call.IsTensor(0) && IsComplex(call.InputMeta());
  for (size_t i = 0; i < real.size(); ++i) {
    const TensorMeta& meta = call.ResultMeta(i);
    const gt_dtype dtype = ToDtype(PartType(meta.scalar_type));
    const auto converted = [&](const Result& part) {
      // Some operators give a tensor of rank 0 an axis to work along.
      return (meta.sizes.empty() ? ValueOf(part).Reshape({}) : ValueOf(part)).To(dtype);
    };
    // A conversion between real and complex shares no memory, although that of a part may.
    const bool converts = call.IsTensor(0) && takes_complex != IsComplex(meta);
    if (!IsComplex(meta)) {
      if (dtype == GT_BOOL) real[i] = ValueOf(real[i]) | ValueOf(imaginary[i]);
      if (converts) real[i] = converted(real[i]);
    } else if (real[i].alias != nullptr && !converts) {
      real[i] = Result(real[i], imaginary[i]);
    } else {
      real[i] = Result(converted(real[i]), converted(imaginary[i]));
    }
  }
  return real;
}

// For what makes real numbers only.
Results RealOnly(Call& call) {
  const Tensor real = ValueOf(OnPart(call, Part::kReal).at(0));
  return IsComplex(call.ResultMeta()) ? ComplexResult(call, FromReal(real)) : Results{real};
}

Results Conjugated(Call& call) {
  const Binding z = call.GetBinding(0);
  const Result view =
      call.op().ends_with("conj") ? Result(z.alias, z.imaginary) : Alike(call).at(0);
  const View negated = {[](Tensor base) { return -base; },
                        [](Tensor /*base*/, Tensor part) { return -part; }};
  return {Result(view.alias, call.tracer().NewView(view.imaginary->alias, negated))};
}

// The sum over each choice of a part from each complex factor, times its power of i. What is added
// to the product goes with the first real term and the first imaginary one.
Results Multilinear(Call& call) {
  constexpr int kMostFactors = 6;
  const bool conjugates_first = IsOneOf(call.op(), {"vdot", "linalg_vecdot"});
  const bool adds_self = call.op().find("add") != std::string_view::npos;
  Tensor sums[2];
  int factors = 1;
  for (unsigned choice = 0; choice < 1u << factors; ++choice) {
    int next = 0;
    const Tensor term = ValueOf(
        PartCall(
            call,
            [&](std::string_view name, const Binding& value) {
              if (name == "bias" || (adds_self && name == "self"))
                return choice == 0 ? Part::kReal : choice == 1 ? Part::kImaginary : Part::kZero;
              RefuseUnless(!value.scalar || !IsComplex(value), "this number cannot be complex");
              if (!IsComplex(value) || name == "out") return Part::kReal;
              RefuseUnless(next < kMostFactors, "it has too many complex factors");
              return (choice >> next++ & 1) != 0 ? Part::kImaginary : Part::kReal;
            })
            .Translate()
            .at(0));
    RefuseUnless(next > 0, "its factors must be complex too");
    factors = next;
    const int power = std::popcount(choice) + (conjugates_first && choice % 2 == 1 ? 2 : 0);
    Tensor& sum = sums[power % 2];
    const Tensor signed_term = power % 4 < 2 ? term : -term;
    sum = sum ? sum + signed_term : signed_term;
  }
  return ComplexResult(call, {sums[0], sums[1]});
}

}  // namespace

Rows ComplexByParts() {
  return {
      {"_reshape_copy _to_copy _unsafe_index _unsafe_view add alias alias_copy "
       "atleast_1d atleast_2d atleast_3d block_diag broadcast_tensors broadcast_to cartesian_prod "
       "cat chunk clone "
       "column_stack concat concatenate constant_pad_nd contiguous copy cumsum detach detach_copy "
       "diag diag_embed diagflat diagonal diagonal_copy diagonal_scatter diff dsplit dstack "
       "embedding "
       "empty empty_like expand expand_as expand_copy fill flatten flip "
       "fliplr flipud full full_like gather hsplit hstack im2col index index_add index_copy "
       "index_fill "
       "index_put index_select lift_fresh lift_fresh_copy linalg_diagonal mT masked_fill "
       "masked_scatter masked_select mean meshgrid moveaxis movedim narrow narrow_copy neg "
       "negative "
       "new_empty new_full new_zeros numpy_T pad permute permute_copy pixel_shuffle "
       "pixel_unshuffle positive put ravel repeat "
       "repeat_interleave reshape reshape_as resolve_conj resolve_neg roll rot90 rsub "
       "scalar_tensor "
       "scatter_add select select_copy select_scatter slice slice_copy slice_scatter split "
       "split_with_sizes split_with_sizes_copy squeeze squeeze_copy stack sub subtract sum "
       "sum_to_size swapaxes swapdims t t_copy take take_along_dim tensor_split tile to trace "
       "transpose transpose_copy tril triu type_as unbind unbind_copy unflatten unfold unfold_copy "
       "unsafe_chunk unsafe_split "
       "unsqueeze unsqueeze_copy view view_as view_copy vsplit vstack where zero zeros zeros_like",
       Alike},
      {"eye new_ones ones ones_like", RealOnly},
      {"_conj adjoint conj mH matrix_H", Conjugated},
      {"addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
       "conv_transpose3d convolution cross dot einsum ger inner kron linalg_cross linalg_matmul "
       "linalg_multi_dot linalg_vecdot linear matmul mm mv outer tensordot vdot",
       Multilinear},
  };
}

}  // namespace geartrain::pt2
