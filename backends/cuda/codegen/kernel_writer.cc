#include "backends/cuda/codegen/kernel_writer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace geartrain::cuda {
namespace {

// Whether every run of `width` elements is consecutive in memory, and aligned to its size.
bool IsPackable(const StridedView& collapsed, int64_t width) {
  if (width == 1) return true;
  const auto aligned = [&](int64_t count) { return count % width == 0; };
  return collapsed.strides.back() == 1 && aligned(collapsed.sizes.back()) &&
         aligned(collapsed.offset) &&
         std::all_of(collapsed.strides.begin(), collapsed.strides.end() - 1, aligned);
}

}  // namespace

bool CanCompute(gt_dtype dtype) {
  // Integers are computed as int64.
  return !StoredType(dtype).empty() &&
         (sdk::IsFloat(dtype) || std::in_range<int64_t>(sdk::HighestInteger(dtype)));
}

std::string_view StoredType(gt_dtype dtype) {
  if (dtype == GT_F32) return "float";
  if (dtype == GT_F64) return "double";
  if (dtype == GT_BOOL || dtype == GT_F16 || dtype == GT_BF16)
    return gt_dtype_row(dtype)->short_name;
  if (!sdk::IsInteger(dtype)) return "";
  const bool is_signed = sdk::IsSigned(dtype);
  switch (gt_dtype_size(dtype)) {
    case 1:
      return is_signed ? "signed char" : "unsigned char";
    case 2:
      return is_signed ? "short" : "unsigned short";
    case 4:
      return is_signed ? "int" : "unsigned";
    case 8:
      return is_signed ? "i64" : "u64";
    default:
      return "";
  }
}

std::string_view LaneType(gt_dtype dtype) {
  if (dtype == GT_F64) return "double";
  return sdk::IsFloat(dtype) ? "float" : "i64";
}

std::string Literal(double number) {
  if (std::isnan(number)) return "(Infinity() - Infinity())";
  if (std::isinf(number)) return number > 0 ? "Infinity()" : "(-Infinity())";
  return absl::StrFormat("(%a)", number);
}

std::string CoordinateText(const sdk::Ints& sizes, size_t axis, std::string_view index) {
  const auto product = [](auto first, auto last) {
    return std::accumulate(first, last, int64_t{1}, std::multiplies<>());
  };
  if (sizes[axis] == 1) return "0";
  const auto place = sizes.begin() + static_cast<ptrdiff_t>(axis);
  const int64_t inner = product(place + 1, sizes.end());
  std::string text = absl::StrCat("Count(", index, ")");
  if (inner > 1) absl::StrAppend(&text, " / ", inner);
  if (product(sizes.begin(), place) > 1) absl::StrAppend(&text, " % ", sizes[axis]);
  return absl::StrCat("Index(", text, ")");
}

std::string OffsetText(const StridedView& view, std::string_view index) {
  const StridedView collapsed = view.Collapsed();
  std::string text = absl::StrCat("(", view.offset);
  for (size_t axis = 0; axis < collapsed.sizes.size(); ++axis) {
    if (collapsed.strides[axis] == 0) continue;
    absl::StrAppend(&text, " + ", CoordinateText(collapsed.sizes, axis, index), " * ",
                    collapsed.strides[axis]);
  }
  return text + ")";
}

int64_t WidthFor(gt_dtype dtype, int64_t run) {
  return std::gcd(run, std::min<int64_t>(16 / gt_dtype_size(dtype), 8));
}

void KernelWriter::Constant(std::string_view name, int64_t value) {
  Reach(value);
  Line("constexpr Index $0 = $1;", name, value);
}

void KernelWriter::Reach(int64_t index) { reach_ = std::max(reach_, index); }

std::string KernelWriter::Pointer(const Access& access) {
  Reach(std::max(access.operand_elements, access.view.element_count()));
  std::vector<size_t>& slots = kernel_.slots;
  const size_t place = std::ranges::find(slots, access.operand) - slots.begin();
  if (place == slots.size()) slots.push_back(access.operand);
  return absl::Substitute("static_cast<$0*>(a.at[$1])", StoredType(access.dtype), place);
}

void KernelWriter::Reader(std::string_view name, const Access& from, int64_t width) {
  const StridedView view = from.view.Collapsed();
  const std::string_view lane = LaneType(from.dtype);
  Line("DEVICE Pack<$0, $1> $2(const Arguments& a, Index i) {", lane, width, name);
  if (from.scalar) {
    Line("  return Splat<$0>($1($2));", width, lane, Literal(*from.scalar));
  } else if (view.sizes.empty() || (view.strides.back() == 0 && view.sizes.back() % width == 0)) {
    Line("  return Splat<$0>(Widen($1[$2]));", width, Pointer(from), OffsetText(view, "i"));
  } else if (IsPackable(view, width)) {
    Line("  return Load<$0>($1 + $2);", width, Pointer(from), OffsetText(view, "i"));
  } else {
    Line("  Pack<$0, $1> x;", lane, width);
    Line("  UNROLLED for (int k = 0; k < $0; ++k) x.at[k] = Widen($1[$2]);", width, Pointer(from),
         OffsetText(view, "i + k"));
    Line("  return x;");
  }
  Line("}");
}

void KernelWriter::Writer(std::string_view name, const Access& to, int64_t width) {
  const StridedView view = to.view.Collapsed();
  Line("template <typename Lane>");
  Line("DEVICE void $0(const Arguments& a, Index i, const Pack<Lane, $1>& x) {", name, width);
  if (IsPackable(view, width)) {
    Line("  Store($0 + $1, x);", Pointer(to), OffsetText(view, "i"));
  } else {
    Line("  UNROLLED for (int k = 0; k < $0; ++k) $1[$2] = Narrow<$3>(x.at[k]);", width,
         Pointer(to), OffsetText(view, "i + k"), StoredType(to.dtype));
  }
  Line("}");
}

std::string KernelWriter::Raise(Fault fault, std::string_view value) {
  std::vector<Fault>& faults = kernel_.faults;
  const size_t kind = std::ranges::find(faults, fault.message, &Fault::message) - faults.begin();
  if (kind == faults.size()) faults.push_back(std::move(fault));
  return absl::Substitute("Raise(a, $0, $1);", kind, value);
}

KernelText KernelWriter::Finish(const Grid& grid) {
  // Half of what an int holds leaves room for a sum of two indices.
  constexpr int64_t kNarrowLimit = int64_t{1} << 30;
  Reach(grid.blocks * grid.threads);
  const bool wide = reach_ >= kNarrowLimit;
  kernel_.grid = grid;
  kernel_.text = absl::Substitute(
      "using Index = $0;\nusing Count = $1;\nconstexpr int kThreads = $2;\n"
      "struct Arguments {\n  FaultRecord* fault;\n  const void* site;\n  i64 numbers[2];\n"
      "  void* at[$3];\n};\n$4",
      wide ? "i64" : "int", wide ? "u64" : "unsigned", grid.threads,
      std::max<size_t>(kernel_.slots.size(), 1), body_);
  return std::move(kernel_);
}

}  // namespace geartrain::cuda
