#include "tools/cli/text.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"

namespace geartrain::cli {

using nlohmann::json;

std::string Printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](char c) { return c != '\n' && absl::ascii_iscntrl(c); }, '?');
  return result;
}

std::string Plain(const json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string Field(const json& object, const char* key) {
  return object.contains(key) ? Plain(object.at(key)) : "";
}

std::string Joined(const json& list) {
  return absl::StrJoin(list, ", ", [](std::string* out, const json& item) { *out += Plain(item); });
}

std::string TypeText(const json& tensor) {
  const json& shape = tensor.at(tensor.contains("labelled_shape") ? "labelled_shape" : "shape");
  return absl::StrCat(Field(tensor, "dtype"), "[", Joined(shape), "]");
}

std::string NameText(const json& tensor) {
  const std::string label = Field(tensor, "label");
  return absl::StrCat(Field(tensor, "name"), label.empty() ? "" : absl::StrCat(" (", label, ")"));
}

std::string FormatBytes(double bytes) {
  if (bytes < 0x1p10) return absl::StrFormat("%.0f B", bytes);
  if (bytes < 0x1p20) return absl::StrFormat("%.1f KiB", bytes / 0x1p10);
  if (bytes < 0x1p30) return absl::StrFormat("%.1f MiB", bytes / 0x1p20);
  return absl::StrFormat("%.2f GiB", bytes / 0x1p30);
}

std::string FormatSeconds(double seconds) {
  if (seconds < 1e-3) return absl::StrFormat("%.1f us", seconds * 1e6);
  if (seconds < 1) return absl::StrFormat("%.2f ms", seconds * 1e3);
  return absl::StrFormat("%.2f s", seconds);
}

void PrintLine(std::string_view line) { std::cout << Printable(line) << '\n'; }

void PrintJson(const json& report) {
  std::cout << report.dump(2, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace) << '\n';
}

std::vector<Row> Columns(const nlohmann::json& items, std::initializer_list<const char*> keys) {
  std::vector<Row> rows;
  for (const nlohmann::json& item : items) {
    Row& row = rows.emplace_back();
    for (const char* key : keys) row.push_back(Field(item, key));
  }
  return rows;
}

void PrintTable(std::string_view title, std::string_view alignment, const std::vector<Row>& rows) {
  if (rows.empty()) return;
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  PrintLine(absl::StrCat("\n", title));
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      absl::StrAppend(&line, "  ", alignment[i] == 'r' ? padding + row[i] : row[i] + padding);
    }
    PrintLine(absl::StripTrailingAsciiWhitespace(line));
  }
}

}  // namespace geartrain::cli
