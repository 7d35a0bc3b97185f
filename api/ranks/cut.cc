#include "api/ranks/cut.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "api/records/records.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

int64_t Elements(const Type& type) {
  return static_cast<int64_t>(type.bytes() / gt_dtype_size(type.dtype));
}

absl::StatusOr<Cut> ReadCut(const record::Cut& noted, int32_t rank_count) {
  for (const int64_t number : {noted.ranks, noted.stride, noted.axis, noted.dtype})
    GT_REQUIRE(std::in_range<int32_t>(number), "a number is too large");
  const Cut cut = {
      {static_cast<gt_dtype>(noted.dtype), Shape(noted.shape.begin(), noted.shape.end())},
      {static_cast<int32_t>(noted.ranks), static_cast<int32_t>(noted.stride)},
      static_cast<int32_t>(noted.axis),
      Shape(noted.segments.begin(), noted.segments.end())};
  GT_REQUIRE(cut.whole.fixed(), "a size is no number");
  GT_RETURN_IF_ERROR(CheckType(cut.whole));
  GT_RETURN_IF_ERROR(cut.Check(rank_count));
  return cut;
}

}  // namespace

Share ShareOf(int64_t length, int64_t members, int64_t member) {
  const int64_t most = (length + members - 1) / members;
  const int64_t start = std::min(member * most, length);
  return {start, std::min(most, length - start)};
}

absl::Status Cut::Check(int32_t rank_count) const {
  GT_RETURN_IF_ERROR(CheckType(whole));
  GT_REQUIRE(group.Fits(rank_count), "groups of ", group.size, " ranks that lie ", group.stride,
             " apart do not fit ", rank_count, " ranks");
  if (axis == GT_CUT_FLAT) return absl::OkStatus();
  GT_REQUIRE(axis >= 0 && axis < whole.rank(), whole.text(), " has no axis ", axis);
  int64_t left = whole.shape[axis];
  for (const int64_t length : segments) left = length > 0 && length <= left ? left - length : -1;
  GT_REQUIRE(left == 0, "the segments do not fill axis ", axis, " of ", whole.text());
  return absl::OkStatus();
}

Type Cut::PieceOf(int32_t member) const {
  if (axis == GT_CUT_FLAT) return {whole.dtype, {ShareOf(Elements(whole), group.size, 0).length}};
  Type piece = whole;
  piece.shape[axis] = 0;
  for (const int64_t length : segments)
    piece.shape[axis] += ShareOf(length, group.size, member).length;
  return piece;
}

void Cut::ForEachRun(int32_t member, size_t begin, size_t end,
                     absl::FunctionRef<void(size_t, size_t, size_t)> visit) const {
  if (whole.bytes() == 0) return;
  const Shape lengths = axis == GT_CUT_FLAT ? Shape{Elements(whole)} : segments;
  size_t rows = 1;
  size_t place_bytes = gt_dtype_size(whole.dtype);
  for (int i = 0; axis != GT_CUT_FLAT && i < whole.rank(); ++i) {
    if (i != axis) (i < axis ? rows : place_bytes) *= whole.shape[i];
  }
  const size_t row_bytes = PieceOf(member).bytes() / rows;
  if (row_bytes == 0) return;
  for (size_t row = begin / row_bytes; row < rows && row * row_bytes < end; ++row) {
    size_t in_piece = row * row_bytes;
    size_t segment = row * (whole.bytes() / rows);
    for (const int64_t length : lengths) {
      const Share share = ShareOf(length, group.size, member);
      const size_t first = std::max(in_piece, begin);
      const size_t last = std::min(in_piece + share.length * place_bytes, end);
      if (first < last)
        visit(first, segment + share.start * place_bytes + (first - in_piece), last - first);
      in_piece += share.length * place_bytes;
      segment += length * place_bytes;
    }
  }
}

BufferRef PieceOf(BufferRef whole, const Cuts& cuts, int32_t rank) {
  for (const Cut& cut : cuts) {
    const int32_t member = cut.group.MemberOf(rank);
    const auto read = [whole, cut, member](size_t offset, size_t bytes, std::byte* to) {
      absl::Status status;
      size_t filled = 0;
      cut.ForEachRun(member, offset, offset + bytes,
                     [&](size_t in_piece, size_t in_whole, size_t run) {
                       status.Update(whole->ReadInto(in_whole, run, to + (in_piece - offset)));
                       filled += run;
                     });
      std::memset(to + filled, 0, bytes - filled);
      return status;
    };
    whole = Buffer::Lazy(cut.PieceOf(member).bytes(), read);
  }
  return whole;
}

absl::StatusOr<Node*> CutNode(Node& node, const gt_cut& given, int32_t rank, int32_t rank_count) {
  const bool is_state = node.role() == OpRole::kState;
  GT_REQUIRE(is_state || node.role() == OpRole::kConstant, "cannot cut ", node.Describe());
  GT_REQUIRE(given.segments != nullptr || given.segment_count == 0, "the segments are null");
  const Cut cut = {node.result_type(),
                   {given.ranks, given.stride},
                   given.axis,
                   Shape(given.segments, given.segments + given.segment_count)};
  GT_RETURN_IF_ERROR(Annotate(cut.Check(rank_count), node.Describe()));
  const BufferRef whole = BufferRef::Share(&node.data());
  const Attribute shape = cut.PieceOf(cut.group.MemberOf(rank)).shape;
  const Attribute data = whole->size() > 0 ? PieceOf(whole, {cut}, rank) : whole;
  std::vector<gt_attr> attrs = node.attribute_views;
  for (gt_attr& attr : attrs) {
    if (attr.name == std::string_view("shape")) attr = ViewAttribute("shape", shape);
    if (attr.kind == GT_ATTR_BUFFER) attr = ViewAttribute("data", data);
  }
  if (is_state) {
    AppendRecord(*node.graph, record::Cut{node.String("name"),
                                          given.ranks,
                                          given.stride,
                                          given.axis,
                                          cut.whole.dtype,
                                          {cut.whole.shape.begin(), cut.whole.shape.end()},
                                          {cut.segments.begin(), cut.segments.end()}});
  }
  return CreateNode(*node.graph, &node, node.def->name, {}, attrs, node.source);
}

absl::StatusOr<std::map<std::string, Cuts, std::less<>>> ReadCuts(const Graph& graph,
                                                                  int32_t rank_count) {
  std::map<std::string, Cuts, std::less<>> all;
  GT_ASSIGN_OR_RETURN(const std::vector<record::Cut> records, ReadRecords<record::Cut>(graph));
  for (const record::Cut& noted : records) {
    absl::StatusOr<Cut> cut = ReadCut(noted, rank_count);
    GT_RETURN_IF_ERROR(Annotate(cut.status(), "the note 'cuts'"));
    all[noted.state].push_back(*std::move(cut));
  }
  return all;
}

absl::StatusOr<Assembly> Assembly::Prepare(const Cuts& cuts) {
  Assembly assembly;
  assembly.cuts_ = cuts;
  size_t mine = 0;
  size_t all = 0;
  for (const Cut& cut : cuts) {
    const size_t largest = cut.PieceOf(0).bytes();
    mine = std::max({mine, largest, &cut == cuts.data() ? 0 : cut.whole.bytes()});
    all = std::max(all, largest * cut.group.size);
  }
  GT_ASSIGN_OR_RETURN(assembly.mine_, AllocateBlock(mine));
  GT_ASSIGN_OR_RETURN(assembly.all_, AllocateBlock(all));
  std::memset(assembly.mine_.data(), 0, mine);
  return assembly;
}

void Assembly::Run(World& world, const std::byte* piece, std::byte* whole) const {
  const Cut& last = cuts_.back();
  std::memcpy(mine_.data(), piece, last.PieceOf(last.group.MemberOf(world.rank())).bytes());
  for (const Cut& cut : std::views::reverse(cuts_)) {
    const Type largest = cut.PieceOf(0);
    world.Run({cut.group}, largest.dtype, mine_.data(), all_.data(), Elements(largest));
    std::byte* to = &cut == cuts_.data() ? whole : mine_.data();
    for (int32_t member = 0; member < cut.group.size; ++member) {
      const std::byte* from = all_.data() + member * largest.bytes();
      cut.ForEachRun(member, 0, largest.bytes(), [&](size_t in_piece, size_t in_whole, size_t run) {
        std::memcpy(to + in_whole, from + in_piece, run);
      });
    }
  }
}

}  // namespace geartrain
