#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/ops/ops.h"
#include "core/text/elements.h"
#include "core/text/scanner.h"
#include "core/text/text.h"
#include "core/text/type_parser.h"

namespace geartrain {
namespace {

// A node, as it is written.
struct Statement {
  size_t position = 0;
  std::vector<std::string_view> names;
  const OpDef* def = nullptr;
  std::vector<Value*> operands;
  std::vector<std::pair<const char*, Attribute>> attributes;
  // Kept as text, because the dtype comes later.
  std::optional<std::vector<std::string_view>> elements;
  BufferRef buffer;  // In their place.
  Types types;
  const Source* source = nullptr;
};

absl::Status CheckBools(Buffer& buffer) {
  GT_ASSIGN_OR_RETURN(const std::byte* bytes, buffer.Read());
  GT_REQUIRE(
      std::all_of(bytes, bytes + buffer.size(), [](std::byte x) { return x <= std::byte{1}; }),
      "the data holds a bool that is neither 0 nor 1");
  return absl::OkStatus();
}

// Gives an op without operands its dtype, shape and data.
absl::Status ApplyDeclaredType(Statement& statement) {
  const OpRole role = statement.def->role;
  if (role != OpRole::kInput && role != OpRole::kConstant && role != OpRole::kState)
    return absl::OkStatus();
  GT_REQUIRE(!statement.types.empty(), statement.def->name, " needs a type, as in ': f32[2, 3]'");
  const Type& type = statement.types[0];
  statement.attributes.emplace_back("dtype", Shape{type.dtype});
  statement.attributes.emplace_back("shape", type.shape);
  if (statement.buffer) {
    statement.attributes.emplace_back("data", statement.buffer);
    return type.dtype == GT_BOOL ? CheckBools(*statement.buffer) : absl::OkStatus();
  }
  if (!statement.elements) return absl::OkStatus();

  const size_t stride = gt_dtype_size(type.dtype);
  GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(statement.elements->size() * stride));
  std::byte* next = block.data();
  for (const std::string_view element : *statement.elements) {
    GT_REQUIRE(ParseElement(type.dtype, element, next), "'", element, "' is not a value of ",
               ShortName(type.dtype));
    next += stride;
  }
  statement.attributes.emplace_back("data", Buffer::Own(block));
  return absl::OkStatus();
}

// Parses one graph or body.
class GraphParser {
 public:
  GraphParser(Scanner& scanner, TypeParser& types, absl::Span<const BufferRef> buffers,
              Graph& graph)
      : scanner_(scanner), types_(types), buffers_(buffers), graph_(graph) {}

  absl::Status Parse() {
    while (graph_.is_body() ? !scanner_.Accept("}") : !scanner_.AtEnd()) {
      if (scanner_.Accept("symbol")) {
        GT_RETURN_IF_ERROR(types_.ParseSymbol());
      } else if (scanner_.Accept("metadata")) {
        GT_ASSIGN_OR_RETURN(const Entry entry, ParseEntry());
        graph_.metadata()[entry.first] = entry.second;
      } else {
        Statement statement;
        GT_RETURN_IF_ERROR(ParseHead(statement));
        GT_RETURN_IF_ERROR(ParseTail(statement));
        GT_RETURN_IF_ERROR(Locate(statement.position, Build(statement)));
      }
    }
    return absl::OkStatus();
  }

 private:
  using Entry = std::pair<std::string, std::string>;

  absl::Status Locate(size_t position, const absl::Status& status) const {
    return status.ok() ? status : scanner_.ErrorAt(position, status.message());
  }

  absl::StatusOr<Entry> ParseEntry() {
    Entry entry;
    if (scanner_.Peek("\"")) {
      GT_ASSIGN_OR_RETURN(entry.first, scanner_.String());
    } else {
      GT_ASSIGN_OR_RETURN(entry.first, scanner_.Word("a key"));
    }
    GT_RETURN_IF_ERROR(scanner_.Expect("="));
    GT_ASSIGN_OR_RETURN(entry.second, scanner_.String());
    return entry;
  }

  absl::StatusOr<std::string_view> ParseName() {
    GT_RETURN_IF_ERROR(scanner_.Expect("%"));
    return scanner_.Word("a value's name");
  }

  // The results' names, the op and its operands.
  absl::Status ParseHead(Statement& statement) {
    if (scanner_.Peek("%")) {
      do {
        GT_ASSIGN_OR_RETURN(statement.names.emplace_back(), ParseName());
      } while (scanner_.Accept(","));
      GT_RETURN_IF_ERROR(scanner_.Expect("="));
    }
    statement.position = scanner_.position();
    GT_ASSIGN_OR_RETURN(const std::string_view op, scanner_.Word("an op"));
    const absl::StatusOr<const OpDef*> def = FindOp(graph_, op);
    if (!def.ok()) return Locate(statement.position, def.status());
    statement.def = *def;
    if (!scanner_.Peek("(")) return absl::OkStatus();
    return scanner_.List("(", ")", [&]() -> absl::Status {
      const size_t start = scanner_.position();
      GT_ASSIGN_OR_RETURN(const std::string_view name, ParseName());
      const auto found = values_.find(name);
      if (found == values_.end())
        return scanner_.ErrorAt(start, absl::StrCat("%", name, " is not defined"));
      statement.operands.push_back(found->second);
      return absl::OkStatus();
    });
  }

  // The attributes, types and source, each of which may be absent.
  absl::Status ParseTail(Statement& statement) {
    if (scanner_.Peek("{")) {
      GT_RETURN_IF_ERROR(scanner_.List("{", "}", [&] { return ParseAttribute(statement); }));
    }
    if (scanner_.Accept(":")) {
      do {
        GT_ASSIGN_OR_RETURN(statement.types.emplace_back(), types_.ParseType());
      } while (scanner_.Accept(","));
    }
    if (scanner_.Accept("@")) {
      GT_ASSIGN_OR_RETURN(statement.source, ParseSource());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<const Source*> ParseSource() {
    std::vector<Entry> entries;
    GT_RETURN_IF_ERROR(scanner_.List("{", "}", [&]() -> absl::Status {
      GT_ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry());
      return absl::OkStatus();
    }));
    return graph_.sources()->Intern({{entries.begin(), entries.end()}});
  }

  absl::Status ParseAttribute(Statement& statement) {
    const size_t start = scanner_.position();
    GT_ASSIGN_OR_RETURN(const std::string_view name, scanner_.Word("an attribute"));
    const absl::StatusOr<size_t> index = FindAttr(*statement.def, name);
    if (!index.ok()) return Locate(start, index.status());
    GT_RETURN_IF_ERROR(scanner_.Expect("="));
    const AttrDef& def = statement.def->attrs[*index];
    if (def.type == AttrType::kBuffer) {
      if (statement.elements || statement.buffer)
        return scanner_.ErrorAt(start, "'data' is given twice");
      if (scanner_.Accept("#")) return ParseBufferNumber(statement.buffer);
      return ParseElements(statement.elements.emplace());
    }
    GT_ASSIGN_OR_RETURN(Attribute value, ParseValue(def.type));
    statement.attributes.emplace_back(def.name, std::move(value));
    return absl::OkStatus();
  }

  absl::Status ParseBufferNumber(BufferRef& buffer) {
    const size_t start = scanner_.position();
    GT_ASSIGN_OR_RETURN(const std::string_view text, scanner_.Word("a buffer's number"));
    size_t place = 0;
    if (!absl::SimpleAtoi(text, &place) || place >= buffers_.size())
      return scanner_.ErrorAt(start, absl::StrCat("the file has no buffer #", text));
    buffer = buffers_[place];
    return absl::OkStatus();
  }

  absl::Status ParseElements(std::vector<std::string_view>& elements) {
    if (scanner_.Peek("elided")) {
      return scanner_.ErrorAt(scanner_.position(), "the data was left out when this was printed");
    }
    const auto parse_one = [&]() -> absl::Status {
      GT_ASSIGN_OR_RETURN(elements.emplace_back(), scanner_.Number());
      return absl::OkStatus();
    };
    return scanner_.Peek("[") ? scanner_.List("[", "]", parse_one) : parse_one();
  }

  absl::StatusOr<Attribute> ParseValue(AttrType type) {
    switch (type) {
      case AttrType::kInts:
      case AttrType::kDims:
        return types_.ParseShape();
      case AttrType::kString:
        return scanner_.String();
      case AttrType::kFloat:
        return ParseFloat();
      case AttrType::kGraph:
        return ParseBody();
      case AttrType::kDtype: {
        GT_ASSIGN_OR_RETURN(const gt_dtype dtype, types_.ParseDtype());
        return Attribute(Shape{dtype});
      }
      default: {
        GT_ASSIGN_OR_RETURN(const Dim size, types_.ParseDim());
        return Attribute(Shape{size.raw()});
      }
    }
  }

  absl::StatusOr<Attribute> ParseFloat() {
    const size_t start = scanner_.position();
    GT_ASSIGN_OR_RETURN(const std::string_view text, scanner_.Number());
    if (double number = 0; absl::SimpleAtod(text, &number)) return Attribute(number);
    return scanner_.ErrorAt(start, absl::StrCat("'", text, "' is not a number"));
  }

  absl::StatusOr<Attribute> ParseBody() {
    if (graph_.depth() == Graph::kMaxDepth) {
      return scanner_.ErrorAt(scanner_.position(), "bodies are nested too deeply");
    }
    GT_RETURN_IF_ERROR(scanner_.Expect("{"));
    GraphRef body = graph_.CreateBody();
    GT_RETURN_IF_ERROR(GraphParser(scanner_, types_, buffers_, *body).Parse());
    return Attribute(std::move(body));
  }

  absl::Status Build(Statement& statement) {
    GT_RETURN_IF_ERROR(graph_.CheckRoom());
    GT_RETURN_IF_ERROR(ApplyDeclaredType(statement));
    std::vector<gt_attr> attrs;
    attrs.reserve(statement.attributes.size());
    for (const auto& [name, value] : statement.attributes)
      attrs.push_back(ViewAttribute(name, value));
    GT_ASSIGN_OR_RETURN(const Node* node, CreateNode(graph_, nullptr, statement.def->name,
                                                     statement.operands, attrs, statement.source));
    const size_t count = node->results.size();
    GT_REQUIRE(statement.names.size() == count &&
                   (statement.types.empty() || statement.types.size() == count),
               node->def->name, " has ", count, " results");
    for (size_t i = 0; i < count; ++i) {
      GT_REQUIRE(statement.types.empty() || MayEqual(statement.types[i], node->result_type(i)), "%",
                 statement.names[i], " is ", node->result_type(i).text(), ", not ",
                 statement.types[i].text());
      GT_REQUIRE(values_.emplace(statement.names[i], node->results[i]).second, "%",
                 statement.names[i], " is defined twice");
    }
    return absl::OkStatus();
  }

  Scanner& scanner_;
  TypeParser& types_;
  absl::Span<const BufferRef> buffers_;
  Graph& graph_;
  absl::flat_hash_map<std::string_view, Value*> values_;
};

}  // namespace

bool LooksLikeIrText(std::string_view start) { return Scanner(start).Peek(kIrMagic); }

absl::StatusOr<GraphRef> ParseGraph(std::string_view text, GraphSettings settings,
                                    absl::Span<const BufferRef> buffers) {
  Scanner scanner(text);
  GT_RETURN_IF_ERROR(scanner.Expect(kIrMagic));
  if (!scanner.Accept(absl::StrCat(kIrVersion))) {
    return scanner.Expected(
        absl::StrCat("format version ", kIrVersion, ", which this geartrain reads"));
  }
  TypeParser types(scanner);
  GraphRef graph = Graph::Create(std::move(settings));
  GT_RETURN_IF_ERROR(GraphParser(scanner, types, buffers, *graph).Parse());
  return graph;
}

}  // namespace geartrain
