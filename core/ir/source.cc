#include "core/ir/source.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace geartrain {

const Source* SourceTable::Intern(Source source) {
  auto& entries = source.entries;
  const auto key_of = [](const auto& entry) { return entry.first; };
  std::erase_if(entries, [](const auto& entry) { return entry.second.empty(); });
  std::ranges::stable_sort(entries, {}, key_of);
  entries.erase(std::ranges::unique(entries, {}, key_of).begin(), entries.end());

  const std::scoped_lock lock(mutex_);
  for (auto& [key, value] : entries) {
    key = *strings_.emplace(key).first;
    value = *strings_.emplace(value).first;
  }
  return &*sources_.insert(std::move(source)).first;
}

const char* SourceValue(const Source* source, std::string_view key) {
  if (source == nullptr) return "";
  for (const auto& [name, value] : source->entries) {
    if (name == key) return value.data();
  }
  return "";
}

std::string SourceSuffix(const Source* source) {
  std::string text;
  for (const auto& [key, label] :
       {std::pair("name", "node "), {"module", "module "}, {"line", ""}}) {
    const std::string_view value = SourceValue(source, key);
    if (!value.empty()) absl::StrAppend(&text, text.empty() ? " (" : ", ", label, value);
  }
  return text.empty() ? text : text + ")";
}

}  // namespace geartrain
