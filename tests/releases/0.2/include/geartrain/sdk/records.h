// Records are how the front end, the passes and the library tell each other what the graph itself
// does not show, such as which outputs are gradients. A record is a struct below, and a model has a
// list of each kind. Context::Read and Context::Leave get and set a list.
//
// A list is kept in the note kKey, so it shows in IR text. kSeparator stands between records, a tab
// between fields, and a space between the numbers of a field.
#ifndef GEARTRAIN_SDK_RECORDS_H_
#define GEARTRAIN_SDK_RECORDS_H_

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace geartrain::sdk {
namespace record {

// From the front end.

// A key of PyTorch's state_dict. Tied weights have several keys for one node.
struct WeightKey {
  static constexpr char kKey[] = "state_dict";
  static constexpr char kSeparator = '\n';
  std::string key;
  std::string node;
  auto Fields() { return std::tie(key, node); }
};

// An input that must be laid out as its example was.
struct InputStrides {
  static constexpr char kKey[] = "input_strides";
  static constexpr char kSeparator = '\n';
  int64_t input = 0;
  std::vector<int64_t> strides;
  auto Fields() { return std::tie(input, strides); }
};

// From the passes of a training step.

// A term of the loss, which is an output after the first. Its running count is in this state.
struct LossTerm {
  static constexpr char kKey[] = "loss.terms";
  static constexpr char kSeparator = '\n';
  std::string count_state;
  auto Fields() { return std::tie(count_state); }
};

// The weight whose gradient is the next output after the loss.
struct Gradient {
  static constexpr char kKey[] = "gradients";
  static constexpr char kSeparator = '\n';
  std::string weight;
  auto Fields() { return std::tie(weight); }
};

// If the loss has terms, the one that each gradient is of.
struct GradientTerm {
  static constexpr char kKey[] = "gradients.terms";
  static constexpr char kSeparator = '\n';
  int64_t term = 0;
  auto Fields() { return std::tie(term); }
};

// The gradients have been averaged over this many ranks.
struct GradientsAveraged {
  static constexpr char kKey[] = "gradients.averaged";
  static constexpr char kSeparator = '\n';
  int64_t ranks = 0;
  auto Fields() { return std::tie(ranks); }
};

// A pass has shared out the work as this key asks: pp_size, microbatches, cp_size or ep_size.
struct SplitDone {
  static constexpr char kKey[] = "splits";
  static constexpr char kSeparator = ',';
  std::string key;
  auto Fields() { return std::tie(key); }
};

// The stages of a pipeline that hold a trained weight. The list has those of all stages.
struct WeightStages {
  static constexpr char kKey[] = "pipeline.weights";
  static constexpr char kSeparator = '\n';
  std::string weight;
  std::vector<int64_t> stages;
  auto Fields() { return std::tie(weight, stages); }
};

// A state that a pass has added. One that names a weight has that weight's shape and is cut among
// ranks as it is. Any other is the same on all ranks.
struct AddedState {
  static constexpr char kKey[] = "added_states";
  static constexpr char kSeparator = '\n';
  std::string state;
  std::string weight;
  auto Fields() { return std::tie(state, weight); }
};

// What Context::Cut did to a state; see gt_cut. The dtype and shape are those before the cut.
struct Cut {
  static constexpr char kKey[] = "cuts";
  static constexpr char kSeparator = '\n';
  std::string state;
  int64_t ranks = 0;
  int64_t stride = 0;
  int64_t axis = 0;
  int64_t dtype = 0;
  std::vector<int64_t> shape;
  std::vector<int64_t> segments;
  auto Fields() { return std::tie(state, ranks, stride, axis, dtype, shape, segments); }
};

// From the pass that pads the sizes that depend on data.

// An axis of an output that holds padding. The graph's last outputs are the true sizes of these.
struct ResultSize {
  static constexpr char kKey[] = "data_sizes.results";
  static constexpr char kSeparator = '\n';
  int64_t output = 0;
  int64_t axis = 0;
  std::string text;
  auto Fields() { return std::tie(output, axis, text); }
};

// A symbol that stands for the padded size of one that has no bound. The library chooses its value.
struct Room {
  static constexpr char kKey[] = "data_sizes.rooms";
  static constexpr char kSeparator = ',';
  // In the error of `within_room`, between the symbol and the size.
  static constexpr char kTooSmall[] = " is too small for ";
  std::string symbol;
  auto Fields() { return std::tie(symbol); }
};

// The library's questions about gears, and the answers.

// For each input, the axis along which the batch is to be split, or -1.
struct InputBatchAxis {
  static constexpr char kKey[] = "rows.input_axes";
  static constexpr char kSeparator = ',';
  int64_t axis = -1;
  auto Fields() { return std::tie(axis); }
};

// The same for each output, if the rows are independent.
struct OutputBatchAxis {
  static constexpr char kKey[] = "rows.output_axes";
  static constexpr char kSeparator = ',';
  int64_t axis = -1;
  auto Fields() { return std::tie(axis); }
};

// Otherwise, why they are not.
struct RowsObstacle {
  static constexpr char kKey[] = "rows.obstacle";
  static constexpr char kSeparator = '\n';
  std::string reason;
  auto Fields() { return std::tie(reason); }
};

// A symbol that is to stand for a padded size.
struct GearedSymbol {
  static constexpr char kKey[] = "gears.symbols";
  static constexpr char kSeparator = ',';
  std::string name;
  auto Fields() { return std::tie(name); }
};

// The answer for the symbol that is given to Read and Leave as their subject.
struct GearVerdict {
  static constexpr char kKey[] = "gears.verdict.";
  static constexpr char kSeparator = '\n';
  static constexpr char kExact[] = "exact";
  std::string obstacle = kExact;
  bool exact() const { return obstacle == kExact; }
  auto Fields() { return std::tie(obstacle); }
};

}  // namespace record

namespace internal {

// In a string, this and then the character with a bit flipped stand for one that would end it.
inline constexpr char kEscape = '\x1b';
inline constexpr char kFlippedBit = 0x40;

inline void EncodeField(const std::string& field, char separator, std::string& text) {
  for (const char c : field) {
    const bool is_escaped = c == separator || c == '\t' || c == kEscape;
    if (is_escaped) text += kEscape;
    text += is_escaped ? static_cast<char>(c ^ kFlippedBit) : c;
  }
}
inline void EncodeField(int64_t field, char /*separator*/, std::string& text) {
  text += std::to_string(field);
}
inline void EncodeField(const std::vector<int64_t>& field, char /*separator*/, std::string& text) {
  for (size_t i = 0; i < field.size(); ++i) text += (i > 0 ? " " : "") + std::to_string(field[i]);
}

// Removes and gives what comes before the separator.
inline std::string_view TakeUntil(char separator, std::string_view& text) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(first.size() < text.size() ? first.size() + 1 : first.size());
  return first;
}

inline bool DecodeField(std::string_view text, std::string& field) {
  field.clear();
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_escaped = text[i] == kEscape && i + 1 < text.size();
    field += is_escaped ? static_cast<char>(text[++i] ^ kFlippedBit) : text[i];
  }
  return true;
}
inline bool DecodeField(std::string_view text, int64_t& field) {
  const char* end = text.data() + text.size();
  const std::from_chars_result read = std::from_chars(end - text.size(), end, field);
  return read.ec == std::errc() && read.ptr == end;
}
inline bool DecodeField(std::string_view text, std::vector<int64_t>& field) {
  while (!text.empty()) {
    if (!DecodeField(TakeUntil(' ', text), field.emplace_back())) return false;
  }
  return true;
}

}  // namespace internal

template <typename Record>
std::string EncodeRecords(std::vector<Record> records) {
  std::string text;
  for (Record& record : records) {
    const auto append = [&](const auto& field) {
      internal::EncodeField(field, Record::kSeparator, text);
      text += '\t';
    };
    std::apply([&](const auto&... fields) { (append(fields), ...); }, record.Fields());
    text.back() = Record::kSeparator;
  }
  if (!text.empty()) text.pop_back();
  return text;
}

// Throws std::invalid_argument if the text is not a list of such records.
template <typename Record>
std::vector<Record> DecodeRecords(std::string_view text) {
  std::vector<Record> records;
  while (!text.empty()) {
    std::string_view rest = internal::TakeUntil(Record::kSeparator, text);
    if (rest.empty()) continue;
    const auto decode = [&](auto&... fields) {
      return (internal::DecodeField(internal::TakeUntil('\t', rest), fields) && ...);
    };
    if (!std::apply(decode, records.emplace_back().Fields()) || !rest.empty())
      throw std::invalid_argument(std::string("the note '") + Record::kKey + "' is malformed");
  }
  return records;
}

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_RECORDS_H_
