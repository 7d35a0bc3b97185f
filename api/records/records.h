// The library's side of the records that passes read and leave; see geartrain/sdk/records.h.
#ifndef API_RECORDS_RECORDS_H_
#define API_RECORDS_RECORDS_H_

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "geartrain/sdk/records.h"

namespace geartrain {

namespace record = sdk::record;

template <typename Record>
bool HasRecords(const Graph& graph) {
  return graph.metadata().contains(Record::kKey);
}

template <typename Record>
absl::StatusOr<std::vector<Record>> ReadRecords(const Graph& graph,
                                                const std::string& subject = "") {
  try {
    return sdk::DecodeRecords<Record>(graph.MetadataValue(Record::kKey + subject));
  } catch (const std::invalid_argument& fault) {
    return absl::InvalidArgumentError(fault.what());
  }
}

template <typename Record>
void LeaveRecords(Graph& graph, std::vector<Record> records) {
  graph.metadata()[Record::kKey] = sdk::EncodeRecords(std::move(records));
}

// Adds one without reading the others.
template <typename Record>
void AppendRecord(Graph& graph, Record record) {
  std::string& text = graph.metadata()[Record::kKey];
  text += sdk::EncodeRecords<Record>({std::move(record)}) + Record::kSeparator;
}

// Those of every subject, so that a file's own metadata cannot pass for what a pass has found.
template <typename... Records>
void EraseRecords(Graph& graph) {
  std::erase_if(graph.metadata(),
                [](const auto& entry) { return (entry.first.starts_with(Records::kKey) || ...); });
}

}  // namespace geartrain

#endif  // API_RECORDS_RECORDS_H_
