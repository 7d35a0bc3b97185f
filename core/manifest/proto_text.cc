#include "core/manifest/proto_text.h"

#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace geartrain {
namespace {

using google::protobuf::Descriptor;

absl::Status UnknownKeyError(const Descriptor& descriptor, std::string_view key) {
  std::vector<std::string> keys;
  keys.reserve(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i) keys.emplace_back(descriptor.field(i)->name());
  return absl::InvalidArgumentError(
      absl::StrCat("unknown key '", key, "'", SuggestNearest(key, keys)));
}

// Line and column, from 0.
using Position = std::pair<int, int>;

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view text) override {
    if (!status.ok()) return;
    position = {line, column};
    status = absl::InvalidArgumentError(text);
  }

  absl::Status status;
  Position position;
};

// Looks for a key that the schema lacks, up to the place where the parser gave up.
absl::Status CheckKeysUpTo(Position end, std::string_view text, const Descriptor& root) {
  using google::protobuf::io::Tokenizer;
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  FirstError ignored;
  Tokenizer tokens(&stream, &ignored);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  // For each open brace, its message and that of the last key in it. Null is not a message.
  std::vector<std::pair<const Descriptor*, const Descriptor*>> open = {{&root, nullptr}};
  while (!open.empty() && tokens.Next() &&
         Position(tokens.current().line, tokens.current().column) <= end) {
    const std::string& sign = tokens.current().text;
    const bool opens = sign == "{" || sign == "<";
    auto& [message, inner] = open.back();
    if ((opens || sign == ":" || sign == "[") && message != nullptr &&
        tokens.previous().type == Tokenizer::TYPE_IDENTIFIER) {
      const auto* field = message->FindFieldByName(tokens.previous().text);
      if (field == nullptr) return UnknownKeyError(*message, tokens.previous().text);
      inner = field->message_type();
    }
    if (opens) open.push_back({inner, nullptr});
    if (sign == "}" || sign == ">") open.pop_back();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseProtoText(std::string_view text, google::protobuf::Message& message,
                            google::protobuf::TextFormat::ParseInfoTree* places) {
  GT_REQUIRE(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"),
             "the text is in UTF-16; save it as UTF-8");
  FirstError errors;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(places);
  constexpr int kMaxNesting = 64;
  parser.SetRecursionLimit(kMaxNesting);
  text = StripByteOrderMark(text);
  const bool parsed = parser.ParseFromString(text, &message);
  if (!errors.status.ok()) {
    // Protobuf's own complaint about an unknown key suggests nothing.
    absl::Status cause = CheckKeysUpTo(errors.position, text, *message.GetDescriptor());
    cause.Update(errors.status);
    const auto [line, column] = errors.position;
    return Annotate(cause, absl::StrCat("line ", line + 1, ", column ", column + 1));
  }
  GT_REQUIRE(parsed, "the text is not Protobuf text");
  return absl::OkStatus();
}

absl::StatusOr<const google::protobuf::FieldDescriptor*> FindKey(
    const google::protobuf::Descriptor& descriptor, std::string_view key) {
  if (const auto* field = descriptor.FindFieldByName(key)) return field;
  if (const auto* field = descriptor.FindFieldByCamelcaseName(key)) return field;
  return UnknownKeyError(descriptor, key);
}

}  // namespace geartrain
