#include "api/config/json_faults.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace geartrain {
namespace {

constexpr char kComment[] =
    "JSON has no comments; remove this one, or write Protobuf text, whose comments start with #";
constexpr char kPython[] =
    "this is how Python prints a dict, and not JSON; write it with json.dump";

// What each means where it stands outside a string.
constexpr std::array<std::pair<std::string_view, const char*>, 9> kFaults = {{
    {"//", kComment},
    {"/*", kComment},
    {"#", kComment},
    {"NaN",
     "JSON has no bare NaN, although Python's json writes it; give a number, or leave the key out"},
    {"Infinity",
     "JSON has no bare Infinity, although Python's json writes it; give a number, or put it in "
     "quotes as \"Infinity\""},
    {"-Infinity",
     "JSON has no bare -Infinity, although Python's json writes it; give a number, or put it in "
     "quotes as \"-Infinity\""},
    {"True", kPython},
    {"False", kPython},
    {"None", kPython},
}};

// What follows the space and the comments at the start.
std::string_view AfterComments(std::string_view text) {
  while (true) {
    text = absl::StripLeadingAsciiWhitespace(text);
    const bool is_block = text.starts_with("/*");
    if (!is_block && !text.starts_with("//") && !text.starts_with('#')) return text;
    const std::string_view closer = is_block ? "*/" : "\n";
    const size_t end = text.find(closer);
    if (end == std::string_view::npos) return {};
    text.remove_prefix(end + closer.size());
  }
}

// The place of the quote that closes the string which opens at `start`, or the end.
size_t EndOfString(std::string_view text, size_t start) {
  size_t place = start + 1;
  while (place < text.size() && text[place] != text[start]) place += text[place] == '\\' ? 2 : 1;
  return place;
}

}  // namespace

absl::Status FindJsonFault(std::string_view text) {
  const std::string_view content = AfterComments(text);
  if (content.starts_with('[') || content.starts_with('"')) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is a JSON ", content[0] == '[' ? "list" : "string",
                     ", but must be an object such as {\"max_plans\": 8}"));
  }
  if (!content.starts_with('{')) return absl::OkStatus();
  for (size_t place = 0; place < text.size(); ++place) {
    if (text[place] == '"' || text[place] == '\'') {
      place = EndOfString(text, place);
      continue;
    }
    for (const auto& [start, message] : kFaults) {
      if (!text.substr(place).starts_with(start)) continue;
      const auto line = std::ranges::count(text.substr(0, place), '\n') + 1;
      return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", message));
    }
  }
  return absl::OkStatus();
}

}  // namespace geartrain
