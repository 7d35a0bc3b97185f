#include "plugins/quantize/handover.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <tuple>

#include "geartrain/kit/quantized.h"

namespace geartrain::quantize {
namespace {

// A record; see sdk/records.h.
struct Calibrated {
  static constexpr char kKey[] = "quantize.calibrated";
  static constexpr char kSeparator = '\n';
  std::string layer;
  int64_t bits = 0;
  int64_t group_size = 0;
  int64_t x_bits = 0;
  std::vector<int64_t> mean;
  std::vector<int64_t> mean_square;
  auto Fields() { return std::tie(layer, bits, group_size, x_bits, mean, mean_square); }
};

std::vector<int64_t> ToBits(const std::vector<float>& numbers) {
  std::vector<int64_t> bits(numbers.size());
  std::ranges::transform(numbers, bits.begin(), [](float x) { return std::bit_cast<uint32_t>(x); });
  return bits;
}

std::vector<float> FromBits(const std::vector<int64_t>& bits) {
  std::vector<float> numbers(bits.size());
  std::ranges::transform(bits, numbers.begin(),
                         [](int64_t x) { return std::bit_cast<float>(static_cast<uint32_t>(x)); });
  return numbers;
}

}  // namespace

void HandOver(sdk::Context context, const std::vector<Layer>& layers) {
  std::vector<Calibrated> records;
  records.reserve(layers.size());
  for (const Layer& layer : layers) {
    records.push_back({layer.name(), layer.format.bits, layer.format.group_size,
                       layer.format.x_bits, ToBits(layer.activity.mean),
                       ToBits(layer.activity.mean_square)});
  }
  context.Leave(records);
}

void TakeOver(sdk::Context context, std::vector<Layer>& pieces) {
  const std::vector<Calibrated> records = context.Read<Calibrated>();
  context.Leave<Calibrated>({});
  for (Layer& piece : pieces) {
    const std::string name = piece.name();
    if (std::ranges::count(records, name, &Calibrated::layer) != 1) continue;
    const Calibrated& record = *std::ranges::find(records, name, &Calibrated::layer);
    Format& format = piece.format;
    format.bits =
        record.bits == Format::kNotRounded ? record.bits : std::max(format.bits, record.bits);
    format.x_bits = std::max(format.x_bits, record.x_bits);
    if (record.group_size == kQuantizedChunk && piece.channels % kQuantizedChunk == 0)
      format.group_size = kQuantizedChunk;
    if (std::ssize(record.mean) != piece.channels) continue;
    piece.activity = {FromBits(record.mean), FromBits(record.mean_square)};
  }
}

}  // namespace geartrain::quantize
