#include "plugins/quantize/layer.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::quantize {
namespace {

using sdk::Node;
using sdk::Value;

bool AddReader(Node user, Value weight, Layer& layer) {
  const bool looks_up = user.Is("gather");
  bool by_columns = false;
  if (looks_up) {
    if (user.GetInt("axis") != 0 || user.operand_count() != 2) return false;
  } else if (user.Is("grouped_matmul")) {
    if (!user.GetFlag("transpose_b")) return false;
    layer.has_experts = true;
  } else if (user.Is("matmul")) {
    if (user.GetFlag("transpose_a")) return false;
    by_columns = !user.GetFlag("transpose_b");
  } else if (!user.Is("conv") || user.GetInt("groups") != 1 ||
             std::ranges::max(user.GetInts("input_dilations")) != 1) {
    return false;
  }
  if (user.Is("conv") != layer.is_filter || (!looks_up && user.operand(0) == weight) ||
      (!layer.readers.empty() && by_columns != layer.by_columns))
    return false;
  layer.by_columns = by_columns;
  layer.has_lookups = layer.has_lookups || looks_up;
  layer.readers.push_back(user);
  return true;
}

bool AddReaders(Value weight, Layer& layer) {
  return std::ranges::all_of(weight.users(), [&](Node user) {
    return ConvertsFloats(user) ? AddReaders(user.result(), layer) : AddReader(user, weight, layer);
  });
}

absl::Status ReadFloats(Node constant, int64_t first, int64_t count, float* to) {
  const gt_dtype dtype = constant.result().dtype();
  const size_t size = gt_dtype_size(dtype);
  const sdk::Buffer data = constant.GetBuffer("data");
  if (dtype == GT_F32) return ToAbsl(data.Read(first * size, count * size, to));
  std::vector<uint16_t> pieces(count * size / sizeof(uint16_t));
  GT_RETURN_IF_ERROR(data.Read(first * size, count * size, pieces.data()));
  if (dtype == GT_BF16) {
    std::ranges::transform(pieces, to,
                           [](uint32_t high) { return std::bit_cast<float>(high << 16); });
    return absl::OkStatus();
  }
  for (int64_t i = 0; i < count; ++i)
    to[i] = static_cast<float>(LoadAsDouble(dtype, &pieces[i * size / sizeof(uint16_t)]));
  return absl::OkStatus();
}

}  // namespace

std::optional<Layer> Layer::Of(Node stored) {
  const Value weight = stored.result();
  if (!sdk::IsFloat(weight.dtype()) || weight.rank() < 2 || weight.element_count() == 0)
    return std::nullopt;
  Layer layer;
  layer.is_filter = weight.rank() > 2;
  if (!AddReaders(weight, layer) || layer.readers.empty()) return std::nullopt;
  layer.rows = weight.dim(layer.by_columns ? 1 : 0).raw();
  layer.channels = weight.dim(layer.by_columns ? 0 : 1).raw();
  layer.taps = weight.element_count() / layer.rows / layer.channels;
  return layer;
}

Node Layer::weight() const {
  return Unconverted(readers[0].operand(readers[0].Is("gather") ? 0 : 1)).node();
}

std::vector<Node> Layer::products() const {
  std::vector<Node> all = readers;
  std::erase_if(all, [](Node reader) { return reader.Is("gather"); });
  return all;
}

std::string Layer::name() const {
  const std::string own(weight().GetString("name"));
  return own.empty() ? readers[0].Describe() : own;
}

absl::Status Layer::VisitRows(RowsVisitor visit) const {
  // Enough that the host gives back the pages of a mapped file, and that few reads are short.
  const int64_t most = std::max<int64_t>((int64_t{1} << 18) / depth(), by_columns ? 128 : 1);
  const Node constant = weight();
  std::vector<float> piece;
  std::vector<float> across;
  for (int64_t first = 0; first < rows; first += most) {
    const int64_t count = std::min(most, rows - first);
    piece.resize(count * depth());
    if (by_columns) {
      across.resize(count);
      for (int64_t channel = 0; channel < channels; ++channel) {
        GT_RETURN_IF_ERROR(ReadFloats(constant, channel * rows + first, count, across.data()));
        for (int64_t row = 0; row < count; ++row) piece[row * channels + channel] = across[row];
      }
    } else {
      GT_RETURN_IF_ERROR(ReadFloats(constant, first * depth(), count * depth(), piece.data()));
    }
    GT_RETURN_IF_ERROR(visit(first, piece));
  }
  return absl::OkStatus();
}

bool ConvertsFloats(Node node) {
  return node.Is("convert") && sdk::IsFloat(node.operand(0).dtype()) &&
         sdk::IsFloat(node.result().dtype());
}

Value Unconverted(Value value) {
  while (ConvertsFloats(value.node())) value = value.node().operand(0);
  return value;
}

int64_t ChannelAxis(Node product) {
  return product.Is("conv") && !product.GetFlag("channels_last") ? 1 - product.result().rank() : -1;
}

sdk::Shape ShapeAlong(int64_t axis, int64_t count) {
  sdk::Shape shape(-axis, 1);
  shape[0] = count;
  return shape;
}

}  // namespace geartrain::quantize
