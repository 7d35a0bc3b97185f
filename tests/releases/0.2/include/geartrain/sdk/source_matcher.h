// Groups nodes by the module or function that they came from, as torch.fx does. It works on any
// graph and needs no host; passes use it through partitions.h.
#ifndef GEARTRAIN_SDK_SOURCE_MATCHER_H_
#define GEARTRAIN_SDK_SOURCE_MATCHER_H_

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "geartrain/plugin_abi.h"

namespace geartrain::sdk {

struct PartitionOptions {
  // Also match the modules around the innermost one, and give each call of a module a partition of
  // its own.
  bool enclosing = false;
};

namespace source_matcher {

struct Entry {
  gt_outline_kind kind = GT_OUTLINE_OPERATOR;
  std::string_view source_fn_stack;
  std::string_view torch_fn;
  std::string_view nn_module_stack;
  std::vector<size_t> operands;  // The places of earlier entries.
};

// The places of entries, in ascending order.
struct Group {
  std::vector<size_t> nodes;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  std::vector<size_t> params;
};

namespace internal {

using Fields = std::vector<std::string_view>;

// Separators inside brackets do not count, as in the path `layers[slice(None, 2)]`.
inline Fields Split(std::string_view text, char separator) {
  Fields fields;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '(' || text[i] == '[') ++depth;
    if ((text[i] == ')' || text[i] == ']') && depth > 0) --depth;
    if (text[i] != separator || depth > 0) continue;
    fields.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  if (!text.empty()) fields.push_back(text.substr(start));
  return fields;
}

// A wanted source, and which of its instances.
using Match = std::pair<std::string_view, std::string>;

inline bool IsWanted(const std::vector<std::string>& wanted, std::string_view source) {
  return std::find(wanted.begin(), wanted.end(), source) != wanted.end();
}

// Strict exports record "name,target" for each call, and the others "name;kind.function".
inline std::optional<Match> MatchCall(const Entry& entry, const std::vector<std::string>& wanted) {
  Fields call = Split(entry.torch_fn, ';');
  if (!entry.source_fn_stack.empty()) {
    call = Split(Split(entry.source_fn_stack, ';').back(), ',');
  } else if (call.size() == 2) {
    const Fields names = Split(call[1], '.');
    call[1] = names.size() > 1 ? names[1] : "";
  }
  if (call.size() != 2 || !IsWanted(wanted, call[1])) return std::nullopt;
  return Match(call[1], call[0]);
}

// Each module is "key,path,class". The key tells a second call from the first.
inline std::vector<Match> MatchModules(const Entry& entry, const std::vector<std::string>& wanted,
                                       bool enclosing) {
  Fields modules = Split(entry.nn_module_stack, ';');
  if (!enclosing && !modules.empty()) modules = {modules.back()};
  std::vector<Match> matches;
  std::string calls;
  for (const std::string_view module : modules) {
    const Fields fields = Split(module, ',');
    if (fields.size() != 3) continue;
    calls.append(fields[0]).push_back(';');
    if (IsWanted(wanted, fields[2])) matches.emplace_back(fields[2], enclosing ? calls : fields[1]);
  }
  return matches;
}

inline std::vector<Match> MatchEntry(const Entry& entry, const std::vector<std::string>& wanted,
                                     const PartitionOptions& options) {
  const std::optional<Match> call = MatchCall(entry, wanted);
  std::vector<Match> matches;
  if (options.enclosing || (!call && entry.source_fn_stack.empty())) {
    matches = MatchModules(entry, wanted, options.enclosing);
  }
  const auto repeats_call = [&](const Match& match) { return match.first == call->first; };
  if (call && std::none_of(matches.begin(), matches.end(), repeats_call)) matches.push_back(*call);
  return matches;
}

inline void SortDistinct(std::vector<size_t>& places) {
  std::sort(places.begin(), places.end());
  places.erase(std::unique(places.begin(), places.end()), places.end());
}

inline void FindBoundary(const std::vector<Entry>& entries, const std::vector<size_t>& use_counts,
                         Group& group) {
  std::map<size_t, size_t> uses_inside;
  for (const size_t member : group.nodes) {
    for (const size_t operand : entries[member].operands) {
      if (std::binary_search(group.nodes.begin(), group.nodes.end(), operand)) {
        ++uses_inside[operand];
      } else {
        (entries[operand].kind == GT_OUTLINE_WEIGHT ? group.params : group.inputs)
            .push_back(operand);
      }
    }
  }
  for (const size_t member : group.nodes) {
    if (use_counts[member] > uses_inside[member]) group.outputs.push_back(member);
  }
  SortDistinct(group.inputs);
  SortDistinct(group.params);
}

}  // namespace internal

// A source that nothing matches has no key. Groups come in the order of their first nodes.
inline std::map<std::string, std::vector<Group>> FindGroups(const std::vector<Entry>& entries,
                                                            const std::vector<std::string>& wanted,
                                                            const PartitionOptions& options) {
  std::map<std::string, std::vector<Group>> found;
  std::map<internal::Match, size_t> places;
  std::vector<size_t> use_counts(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    for (const size_t operand : entries[i].operands) ++use_counts[operand];
    if (entries[i].kind != GT_OUTLINE_OPERATOR) continue;
    for (const internal::Match& match : internal::MatchEntry(entries[i], wanted, options)) {
      std::vector<Group>& groups = found[std::string(match.first)];
      const size_t place = places.try_emplace(match, groups.size()).first->second;
      if (place == groups.size()) groups.emplace_back();
      groups[place].nodes.push_back(i);
    }
  }
  for (auto& source : found) {
    for (Group& group : source.second) internal::FindBoundary(entries, use_counts, group);
  }
  return found;
}

}  // namespace source_matcher
}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_SOURCE_MATCHER_H_
