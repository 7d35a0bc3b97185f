#include "api/ranks/description.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

absl::StatusOr<uint32_t> SampleChecksum(Buffer& buffer) {
  constexpr size_t kSamples = 3;
  std::array<std::byte, 1024> sample;
  const size_t bytes = std::min(sample.size(), buffer.size());
  absl::crc32c_t checksum{0};
  for (size_t i = 0; i < kSamples; ++i) {
    GT_RETURN_IF_ERROR(
        buffer.ReadInto((buffer.size() - bytes) * i / (kSamples - 1), bytes, sample.data()));
    checksum = absl::ExtendCrc32c(checksum, {reinterpret_cast<char*>(sample.data()), bytes});
  }
  return static_cast<uint32_t>(checksum);
}

std::string AttributesText(const Node& node, bool with_sizes = true) {
  std::string text;
  for (size_t i = 0; i < node.attributes.size(); ++i) {
    const std::string_view name = node.def->attrs[i].name;
    if (!with_sizes && (name == "shape" || name == "rows")) continue;
    const Attribute& attribute = node.attributes[i];
    if (const auto* ints = std::get_if<Shape>(&attribute); ints != nullptr && name != "example")
      absl::StrAppend(&text, " ", name, "=", ShapeText(*ints));
    if (const auto* real = std::get_if<double>(&attribute))
      absl::StrAppendFormat(&text, " %s=%.17g", name, *real);
    // A message may quote a path.
    if (const auto* word = std::get_if<std::string>(&attribute);
        word != nullptr && name != "message")
      absl::StrAppend(&text, " ", name, "='", *word, "'");
  }
  return text;
}

}  // namespace

Lines DescribeConfig(const Config& config) {
  Lines lines;
  for (const std::string& key : config.Keys()) {
    if (key == "weights" || key == "mpi_timeout_seconds") continue;
    const std::string json = config.FindJson(key).value_or("null");
    // Protobuf prints the keys of an object in any order.
    lines.push_back(absl::StrCat(key, " is ", nlohmann::json::parse(json).dump()));
  }
  return lines;
}

absl::StatusOr<Lines> DescribeWeights(const Graph& graph) {
  Lines lines;
  for (const Node& node : graph) {
    if (!node.Has(GT_TRAIT_STORED)) continue;
    GT_ASSIGN_OR_RETURN(const uint32_t checksum, SampleChecksum(node.data()));
    const std::string& name = node.String("name");
    lines.push_back(absl::StrFormat("%s is %s, with values whose checksum is %08x",
                                    name.empty() ? "a constant" : name, node.result_type().text(),
                                    checksum));
  }
  return lines;
}

Lines DescribeNodes(const Graph& graph) {
  Lines lines;
  absl::flat_hash_map<const Value*, size_t> numbers;
  for (const Node& node : graph) {
    std::string line = node.def->name;
    for (const Value* operand : node.operands) absl::StrAppend(&line, " %", numbers.at(operand));
    line += AttributesText(node);
    for (const Value* result : node.results) {
      absl::StrAppend(&line, " -> %", numbers.size(), ": ", result->type.text());
      numbers.emplace(result, numbers.size());
    }
    lines.push_back(std::move(line));
    for (const Graph* body : node.bodies())
      std::ranges::move(DescribeNodes(*body), std::back_inserter(lines));
  }
  return lines;
}

Lines DescribeCollectives(const Graph& graph) {
  Lines lines;
  for (const Node& node : graph) {
    if (node.Has(GT_TRAIT_COLLECTIVE))
      lines.push_back(node.def->name + AttributesText(node, /*with_sizes=*/false));
  }
  return lines;
}

}  // namespace geartrain
