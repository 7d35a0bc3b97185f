// Operators that address a tensor's storage by strides.
#include <algorithm>
#include <vector>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// The axes of a tensor from the slowest in memory to the fastest. Refuses one with gaps or
// overlaps.
Ints StorageOrder(const TensorMeta& meta) {
  Ints order = Span(0, std::ssize(meta.sizes));
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return meta.strides.at(a).example > meta.strides.at(b).example;
  });
  Dim expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t size = meta.sizes[*axis].example;
    RefuseUnless(size == 1 || expected == meta.strides.at(*axis).example,
                 "the storage has gaps or overlaps, which is not supported");
    expected = expected * size;
  }
  return order;
}

Dim InputOffset(Call& call) { return call.tracer().symbols().Evaluate(call.InputMeta().offset); }

Shape InputStrides(Call& call) {
  Shape strides;
  for (const SymInt& stride : call.InputMeta().strides) {
    strides.push_back(call.tracer().symbols().Evaluate(stride));
  }
  return strides;
}

// A view of the input's root, which stands for the storage.
View StridedView(Call& call, const Shape& sizes, const Shape& strides, Dim offset) {
  Alias* root = call.GetAlias(0)->root();
  RefuseUnless(!IsComplex(*root->root_meta()), "the storage of a complex tensor cannot be read");
  const Ints order = StorageOrder(*root->root_meta());
  const Dim first = offset - call.tracer().symbols().Evaluate(root->root_meta()->offset);
  Dim last = first;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    last = last + (sizes[axis] - 1) * strides.at(axis);
  }
  const Dim inside = Min(AtMost(0, first), Less(last, sdk::ElementCount(root->Read().shape())));
  call.emitter().Require(Max(inside, Equal(sdk::ElementCount(sizes), 0)),
                         std::string(call.op()) + " reaches beyond the tensor that it is given");
  return {[=](Tensor base) {
    Tensor places = base.emitter().Size(GT_I64, first);
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      const Tensor i = base.emitter().Iota(sizes[axis], axis, std::ssize(sizes));
      places = places + i * i.Size(strides[axis]);
    }
    return base.Permute(order).Flatten().Take(0, places);
  }};
}

View ReadStridedView(Call& call) {
  return StridedView(call, call.Sizes("size"), call.Sizes("stride"),
                     call.Size("storage_offset", InputOffset(call)));
}

Alias* AsStrided(Call& call) {
  return call.tracer().NewView(call.GetAlias(0)->root(), ReadStridedView(call));
}

// Writes into a copy of the whole storage, and reads the input's part of that.
Tensor AsStridedScatter(Call& call) {
  Alias* input = call.GetAlias(0);
  const Tensor storage =
      Overwritten(call, input->root()->Read(), ReadStridedView(call), call.Get("src"));
  if (input == input->root()) return storage;
  return StridedView(call, call.Input().shape(), InputStrides(call), InputOffset(call))
      .read(storage);
}

// A new shape takes the storage in order. Growing it would bring undefined elements.
Results ResizeStorage(Call& call) {
  RefuseUnless(!call.Has("memory_format"), "resizing to a memory format is not supported");
  const Shape sizes = call.Sizes("size");
  Alias* resized = call.GetAlias(0);
  if (sizes != call.Input().shape()) {
    Shape strides(sizes.size(), 1);
    for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
    resized = call.tracer().NewView(resized->root(),
                                    StridedView(call, sizes, strides, InputOffset(call)));
  }
  return call.node().target.starts_with("aten.resize_") ? Results{resized}
                                                        : Results{resized->Read()};
}

Results Stride(Call& call) {
  const int64_t axis = call.Axis("dim", call.Input().rank());
  return {Scalar::OfSize(GT_I64, InputStrides(call).at(axis))};
}

Results Offset(Call& call) {
  call.Ignore({0});  // Only its recorded layout counts.
  return {Scalar::OfSize(GT_I64, InputOffset(call))};
}

}  // namespace

Rows StorageOps() {
  return {
      {"as_strided", AsStrided},
      Copying({"as_strided_copy", AsStrided}),
      {"as_strided_scatter", AsStridedScatter},
      {"resize", ResizeStorage},
      {"sym_stride", Stride},
      {"sym_storage_offset", Offset},
  };
}

}  // namespace geartrain::pt2
