// A *layer* is a frozen weight with all the products and lookups that read it. Each of its *rows*
// gives one output. A row has a weight for each input *channel*, at each *tap* of a filter.
#ifndef PLUGINS_QUANTIZE_LAYER_H_
#define PLUGINS_QUANTIZE_LAYER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::quantize {

struct Format {
  static constexpr int64_t kWholeRow = 0;
  static constexpr int64_t kNotRounded = 0;

  int64_t bits = 8;
  int64_t group_size = kWholeRow;
  int64_t x_bits = 8;
};

// What calibration saw go into a layer. It is empty without calibration.
struct Activity {
  // For each channel. The mean is 0 where it is due to rare spikes, which say little of most rows.
  std::vector<float> mean;
  std::vector<float> mean_square;
  // Some whole rows of inputs.
  std::vector<float> examples;
  // The multiplications in one call.
  double work = 0;
};

struct Layer {
  // Empty unless the constant or state holds floats that only products and lookups read, all alike.
  static std::optional<Layer> Of(sdk::Node stored);

  sdk::Node weight() const;
  // The readers that are not lookups.
  std::vector<sdk::Node> products() const;
  std::string name() const;
  int64_t depth() const { return channels * taps; }
  int64_t groups() const {
    return format.group_size == Format::kWholeRow ? 1 : channels / format.group_size;
  }
  // Gives a run of rows as floats, and the number of the first. An error stops it.
  using RowsVisitor = absl::FunctionRef<absl::Status(int64_t first, const std::vector<float>&)>;
  // A piece at a time, so that the original is never in memory as a whole.
  absl::Status VisitRows(RowsVisitor visit) const;

  std::vector<sdk::Node> readers;
  bool is_filter = false;
  bool by_columns = false;
  bool has_lookups = false;
  bool has_experts = false;
  int64_t rows = 0;
  int64_t channels = 0;
  int64_t taps = 1;

  Format format;
  Activity activity;
};

// Whether it converts one float type to another.
bool ConvertsFloats(sdk::Node node);
// What a value is converted from, or else itself.
sdk::Value Unconverted(sdk::Value value);
// The axis of a product's input and result that has the channels, counted from the end.
int64_t ChannelAxis(sdk::Node product);
// A shape that lays so many numbers along such an axis.
sdk::Shape ShapeAlong(int64_t axis, int64_t count);

}  // namespace geartrain::quantize

#endif  // PLUGINS_QUANTIZE_LAYER_H_
