#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/ops.h"
#include "core/text/elements.h"
#include "core/text/text.h"

namespace geartrain {
namespace {

std::string Quoted(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

std::string Entry(std::string_view key, std::string_view value) {
  return absl::StrCat(IsIdentifier(key) ? std::string(key) : Quoted(key), " = ", Quoted(value));
}

bool IsDefault(const AttrDef& def, const Attribute& attribute) {
  return def.optional && attribute == DefaultAttribute(def);
}

// The type after the colon gives these.
bool IsPartOfType(const Node& node, std::string_view name) {
  return node.def->max_operands == 0 && node.def->table == nullptr &&
         (name == "dtype" || name == "shape");
}

// Gives the text of a constant's or state's data.
using DataPrinter = absl::FunctionRef<absl::StatusOr<std::string>(gt_dtype, Buffer&)>;

absl::StatusOr<std::string> ElementsText(gt_dtype dtype, Buffer& buffer) {
  GT_ASSIGN_OR_RETURN(const std::byte* data, buffer.Read());
  std::string text = "[";
  for (size_t offset = 0; offset < buffer.size(); offset += gt_dtype_size(dtype)) {
    absl::StrAppend(&text, offset == 0 ? "" : ", ", ElementText(dtype, data + offset));
  }
  return text + "]";
}

class Printer {
 public:
  Printer(DataPrinter data_text, std::string indent)
      : data_text_(data_text), indent_(std::move(indent)) {}

  absl::StatusOr<std::string> Print(const Graph& graph) {
    std::string text;
    for (const auto& [key, value] : graph.metadata()) {
      absl::StrAppend(&text, indent_, "metadata ", Entry(key, value), "\n");
    }
    for (const Node& node : graph) {
      GT_ASSIGN_OR_RETURN(const std::string line, NodeText(node));
      absl::StrAppend(&text, indent_, line, "\n");
    }
    return text;
  }

 private:
  std::string Names(absl::Span<Value* const> values) {
    return absl::StrJoin(values, ", ", [this](std::string* text, const Value* value) {
      const size_t next = numbers_.size();
      absl::StrAppend(text, "%", numbers_.try_emplace(value, next).first->second);
    });
  }

  absl::StatusOr<std::string> NodeText(const Node& node) {
    std::string text = node.results.empty() ? "" : Names(node.results) + " = ";
    absl::StrAppend(&text, node.def->name, "(", Names(node.operands), ")");
    std::vector<std::string> attrs;
    for (size_t i = 0; i < node.attributes.size(); ++i) {
      const AttrDef& def = node.def->attrs[i];
      if (IsDefault(def, node.attributes[i]) || IsPartOfType(node, def.name)) continue;
      GT_ASSIGN_OR_RETURN(const std::string value,
                          AttributeText(node, def.type, node.attributes[i]));
      attrs.push_back(absl::StrCat(def.name, " = ", value));
    }
    if (!attrs.empty()) absl::StrAppend(&text, " {", absl::StrJoin(attrs, ", "), "}");
    for (size_t i = 0; i < node.results.size(); ++i) {
      absl::StrAppend(&text, i == 0 ? " : " : ", ", node.result_type(i).text());
    }
    if (node.source != nullptr && !node.source->entries.empty()) {
      const auto append = [](std::string* out, const auto& entry) {
        *out += Entry(entry.first, entry.second);
      };
      absl::StrAppend(&text, " @{", absl::StrJoin(node.source->entries, ", ", append), "}");
    }
    return text;
  }

  absl::StatusOr<std::string> AttributeText(const Node& node, AttrType type,
                                            const Attribute& attribute) const {
    switch (type) {
      case AttrType::kInts:
      case AttrType::kDims:
        return ShapeText(std::get<Shape>(attribute));
      case AttrType::kDtype:
        return std::string(ShortName(static_cast<gt_dtype>(std::get<Shape>(attribute)[0])));
      case AttrType::kFloat:
        return FloatText(std::get<double>(attribute));
      case AttrType::kString:
        return Quoted(std::get<std::string>(attribute));
      case AttrType::kBuffer:
        return data_text_(node.result_type().dtype, node.data());
      case AttrType::kGraph: {
        GT_ASSIGN_OR_RETURN(
            const std::string body,
            Printer(data_text_, indent_ + "  ").Print(*std::get<GraphRef>(attribute)));
        return absl::StrCat("{\n", body, indent_, "}");
      }
      default:
        return Dim(std::get<Shape>(attribute)[0]).text();
    }
  }

  DataPrinter data_text_;
  std::string indent_;
  absl::flat_hash_map<const Value*, size_t> numbers_;
};

absl::StatusOr<std::string> PrintWith(const Graph& graph, DataPrinter data_text) {
  std::string header = absl::StrCat(kIrMagic, " ", kIrVersion, "\n");
  for (const Dim symbol : SymbolsOf(graph)) {
    const Interval range = symbol.bounds();
    absl::StrAppend(&header, "symbol ", symbol, " in [", range.min, ", ",
                    range.max == INT64_MAX ? "inf" : absl::StrCat(range.max), "]\n");
  }
  GT_ASSIGN_OR_RETURN(const std::string nodes, Printer(data_text, "").Print(graph));
  return header + nodes;
}

}  // namespace

absl::StatusOr<std::string> PrintGraph(const Graph& graph, size_t max_elements) {
  return PrintWith(graph, [&](gt_dtype dtype, Buffer& buffer) -> absl::StatusOr<std::string> {
    if (buffer.size() / gt_dtype_size(dtype) > max_elements) return "elided";
    return ElementsText(dtype, buffer);
  });
}

absl::StatusOr<std::string> PrintGraphApart(const Graph& graph, std::vector<BufferRef>& buffers) {
  absl::flat_hash_map<const Buffer*, size_t> places;
  return PrintWith(graph, [&](gt_dtype /*dtype*/, Buffer& buffer) -> absl::StatusOr<std::string> {
    if (buffer.size() == 0) return "[]";
    const auto [place, is_new] = places.try_emplace(&buffer, buffers.size());
    if (is_new) buffers.push_back(BufferRef::Share(&buffer));
    return absl::StrCat("#", place->second);
  });
}

}  // namespace geartrain
