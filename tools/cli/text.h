// Text for people to read.
#ifndef TOOLS_CLI_TEXT_H_
#define TOOLS_CLI_TEXT_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "nlohmann/json_fwd.hpp"

namespace geartrain::cli {

// Names come from files, so control characters are replaced before they reach a terminal.
std::string Printable(std::string_view text);

// A string without its quotes, nothing for null, and anything else as JSON.
std::string Plain(const nlohmann::json& value);
// The plain text of a key's value; nothing if the key is absent.
std::string Field(const nlohmann::json& object, const char* key);
// The plain text of a list's items, with commas between.
std::string Joined(const nlohmann::json& list);
// A report's tensor as "float32[2, x.shape[1]]".
std::string TypeText(const nlohmann::json& tensor);
// Its name, with the module's own if it has one, as in "output_0 (logits)".
std::string NameText(const nlohmann::json& tensor);

std::string FormatBytes(double bytes);
std::string FormatSeconds(double seconds);

void PrintLine(std::string_view line);
void PrintJson(const nlohmann::json& report);

using Row = std::vector<std::string>;
// A row for each object of a list.
std::vector<Row> Columns(const nlohmann::json& items, std::initializer_list<const char*> keys);
// Prints a blank line, the title, and the rows in columns; nothing if there are no rows.
// `alignment` has an 'l' or 'r' for each column.
void PrintTable(std::string_view title, std::string_view alignment, const std::vector<Row>& rows);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_TEXT_H_
