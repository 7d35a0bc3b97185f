#include "plugins/data_sizes/checks.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/data_sizes.h"
#include "geartrain/kit/index_map.h"

namespace geartrain::data_sizes {
namespace {

Dim AtMost(Dim a, Dim b) { return 1 - Less(b, a); }

Value Number(Builder& builder, Dim size) { return builder.Op("size", {}, {{"value", size}}); }

}  // namespace

void Checks::Assert(Builder& builder, Dim holds, const std::string& message) {
  // The shape rules see to what does not depend on data.
  if (!bounds_.symbols().In(holds) || !asserted_.insert(holds.raw()).second) return;
  builder.Op("assert", {builder.Convert(Number(builder, holds), GT_BOOL)}, {{"message", message}});
}

void Checks::CheckFits(Builder& builder, Dim size) {
  if (!bounds_.symbols().In(size)) return;
  Assert(builder, AtMost(0, size), absl::StrCat("the size ", size.text(), " is negative"));
  if (GrowsWith(size, bounds_.symbols().symbols())) return;
  Assert(builder, AtMost(size, bounds_.Padded(size)),
         absl::StrCat("the size ", size.text(),
                      " shrinks as a size from the data grows, which only "
                      "slices support"));
}

void Checks::CheckAgreement(Builder& builder, Node node) {
  const auto agree = [&](Dim a, Dim b) {
    Assert(builder, Equal(a, b),
           absl::StrCat("the sizes ", a.text(), " and ", b.text(), " differ"));
  };
  if (node.Is("reshape"))
    return agree(ElementCount(node.operand(0).shape()), ElementCount(node.result().shape()));
  const IndexLabels labels(node);
  std::map<char, Dim> sizes;
  const auto visit = [&](Value value, const std::string& letters) {
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      if (letters[axis] == '*' || letters[axis] == '1') continue;
      agree(sizes.try_emplace(letters[axis], value.dim(axis)).first->second, value.dim(axis));
    }
  };
  for (size_t i = 0; i < node.operand_count(); ++i) visit(node.operand(i), labels.operands[i]);
  for (size_t i = 0; i < node.result_count(); ++i) visit(node.result(i), labels.results[i]);
}

// That the elements which the node reads are there.
void Checks::CheckInside(Builder& builder, Node node) {
  if (node.Is("slice") || node.Is("update_slice")) {
    const Value part = node.Is("slice") ? node.result() : node.operand(1);
    for (int64_t axis = 0; axis < part.rank(); ++axis) {
      const Dim start = node.GetDims("starts")[axis];
      const Dim last = start + (part.dim(axis) - 1) * node.GetInts("steps")[axis];
      const Dim inside = AtMost(0, start) * Less(last, node.operand(0).dim(axis));
      Assert(builder, Max(inside, Equal(part.dim(axis), 0)), "a slice lies outside its tensor");
    }
  }
  if (!node.Is("reduce") && !node.Is("arg_reduce")) return;
  if (node.GetString("kind") != "max" && node.GetString("kind") != "min") return;
  for (const int64_t axis : node.GetInts(node.Is("reduce") ? "axes" : "axis"))
    Assert(builder, Less(0, node.operand(0).dim(axis)), "there is no extreme of no elements");
}

void Checks::Add(Builder& builder, Node node) {
  if (node.Is("require")) {
    Assert(builder, node.GetInt("holds"), std::string(node.GetString("message")));
    return builder.Fail(node.Erase());
  }
  if (node.Is("data_size")) {
    for (const Dim bound : node.GetDims("bound")) CheckFits(builder, bound);
    const auto room = bounds_.rooms().find(node.GetInt("symbol"));
    if (room == bounds_.rooms().end()) return;
    const Value size = builder.Op("within_room", {node.operand(0), Number(builder, room->second)},
                                  {{"room", room->second.text()}});
    if (size) builder.Fail(node.SetOperand(0, size));
    return;
  }
  if (node.Is("input") || node.Is("output")) return;
  for (const Value result : node.results()) {
    for (const Dim size : result.shape()) CheckFits(builder, size);
  }
  CheckAgreement(builder, node);
  CheckInside(builder, node);
}

}  // namespace geartrain::data_sizes
