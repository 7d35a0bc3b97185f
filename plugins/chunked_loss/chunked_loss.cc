// Keeps the logits of a large head (head.h) from ever being whole. Each chunk of rows goes forward
// and at once backward, so nothing is computed twice.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/chunked_loss/head.h"

namespace geartrain::chunked_loss {
namespace {

using sdk::Node;
using sdk::Value;

constexpr int64_t kFewestBytes = 32 << 20;
// Each chunk reads the whole weight, which takes many rows to repay.
constexpr int64_t kFewestRows = 256;
constexpr int64_t kMostChunkRows = 512;

class Chunker {
 public:
  Chunker(sdk::Graph graph, const Head& head) : emitter_(graph), head_(head) {}

  void Run() {
    const Node after = head_.members.back().next();
    const Node mark = emitter_.Integer(GT_I64, 0).node();
    const int64_t count = std::max<int64_t>(2, (head_.rows + kMostChunkRows - 1) / kMostChunkRows);
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      start_ = head_.rows * chunk / count;
      end_ = head_.rows * (chunk + 1) / count;
      for (const Node member : head_.members) AddChunkOf(member);
    }
    Tensors wholes;
    for (const Node member : head_.members) wholes.push_back(Whole(member));
    for (Node node = mark, next; node; node = next) {
      next = node.next();
      RefuseFailure(node.MoveBefore(after));
    }
    Node ahead_of = after;
    for (const Node node : std::views::reverse(head_.followers))
      RefuseFailure(node.MoveBefore(std::exchange(ahead_of, node)));
    for (size_t i = wholes.size(); i-- > 0;) {
      if (wholes[i]) RefuseFailure(head_.members[i].result().ReplaceUsesWith(wholes[i]));
      RefuseFailure(head_.members[i].Erase());
    }
  }

 private:
  Tensor Wrap(Value value) { return {value, &emitter_}; }

  // The chunk's rows of an operand that broadcasts against the leading axes of `like`.
  Tensor RowsOf(Value operand, Value like) {
    if (head_.wide.contains(operand)) return pieces_.at(operand).back();
    const Dim cols = operand.dim(-1);
    const Tensor x = Wrap(operand.node().Is("broadcast") ? operand.node().operand(0) : operand);
    Shape shape = like.shape();
    shape.back() = x.dim(-1);
    const Tensor rows =
        x.element_count() == x.dim(-1)
            ? x.Reshape({1, x.dim(-1)})
            : x.Broadcast(shape).Reshape({head_.rows, x.dim(-1)}).Narrow(0, start_, end_ - start_);
    return rows.Broadcast({end_ - start_, cols});
  }

  // A row that is out of range stays so in the first or last chunk, where it is reported.
  Tensor PlaceInChunk(Tensor row) const {
    if (start_ > 0) row = Maximum(row, row.Size(start_));
    if (end_ < head_.rows) row = Minimum(row, row.Size(end_ - 1));
    return row - row.Size(start_);
  }
  Tensor IsInChunk(Tensor row) const { return (row >= row.Size(start_)) & (row < row.Size(end_)); }

  Tensor Compute(Node member) {
    const Value like = head_.wide.contains(member.result()) ? member.result() : member.operand(0);
    const Tensor first = RowsOf(member.operand(0), like);
    if (member.Is("reshape")) return first;
    if (member.Is("softmax")) return emitter_.Clone(member, {first}, {{"axis", 1}});
    if (member.Is("reduce"))
      return emitter_.Clone(member, {first}, {{"axes", SumsOverRows(member, head_) ? 0 : 1}});
    if (member.Is("gather") || member.Is("scatter")) {
      const Tensor row = Wrap(member.operands().end()[-2]);
      const Tensors place = {PlaceInChunk(row), Wrap(member.operands().back())};
      if (member.Is("scatter")) {
        const Tensor updates = Where(IsInChunk(row), Wrap(member.operand(1)), 0);
        return emitter_.Clone(member, Join({first, updates}, place));
      }
      const Tensor picked = emitter_.Clone(member, Join({first}, place));
      return start_ == 0 ? picked : Where(IsInChunk(row), picked, pieces_[member.result()].back());
    }
    const bool has_weight = member.Has(GT_TRAIT_PRODUCT) && !SumsOverRows(member, head_);
    Tensors operands = {first};
    for (size_t i = 1; i < member.operand_count(); ++i)
      operands.push_back(has_weight ? Wrap(member.operand(i)) : RowsOf(member.operand(i), like));
    return emitter_.Clone(member, operands);
  }

  void AddChunkOf(Node member) {
    emitter_.set_source(member.source());
    Tensor piece = Compute(member);
    Tensors& pieces = pieces_[member.result()];
    if (SumsOverRows(member, head_))
      piece = start_ > 0 ? pieces.back() + piece.Widen() : piece.Widen();
    pieces.push_back(piece);
  }

  // Null for a wide value.
  Tensor Whole(Node member) {
    const Value result = member.result();
    if (head_.wide.contains(result)) return {};
    emitter_.set_source(member.source());
    const Tensors& pieces = pieces_.at(result);
    const bool is_in_last = member.Is("gather") || SumsOverRows(member, head_);
    return (is_in_last ? pieces.back() : Concat(pieces, 0))
        .To(result.dtype())
        .Reshape(result.shape());
  }

  Emitter emitter_;
  const Head& head_;
  int64_t start_ = 0;
  int64_t end_ = 0;
  absl::flat_hash_map<Value, Tensors> pieces_;  // For each chunk so far.
};

std::optional<Head> FindHead(sdk::Graph graph, const absl::flat_hash_set<Node>& originals) {
  for (const Node node : graph.nodes()) {
    if (!node.Is("matmul") && !node.Is("quantized_matmul")) continue;
    const Value logits = node.result();
    if (!originals.contains(node) || BytesOf(logits) < kFewestBytes ||
        logits.element_count() < kFewestRows * logits.sizes().back() ||
        node.operand(1).rank() != 2 || (node.Is("matmul") && node.GetFlag("transpose_a")))
      continue;
    if (std::optional<Head> head = Head::Of(node)) return head;
  }
  return std::nullopt;
}

class ChunkedLoss : public sdk::Pass {
 public:
  static constexpr char kName[] = "chunked_loss";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    const std::vector<Node> nodes = graph.nodes();
    absl::flat_hash_set<Node> originals(nodes.begin(), nodes.end());
    try {
      while (const std::optional<Head> head = FindHead(graph, originals)) {
        for (const Node member : head->members) originals.erase(member);
        Chunker(graph, *head).Run();
      }
    } catch (const Refusal& refusal) {
      return {GT_INTERNAL, refusal.what()};
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(ChunkedLoss);

}  // namespace
}  // namespace geartrain::chunked_loss
