#include "core/config/proto_text.h"

#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"

namespace geartrain {
namespace {

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  explicit FirstError(const google::protobuf::Message& message) : message_(message) {}

  void RecordError(int line, int column, absl::string_view text) override {
    constexpr std::string_view kUnknownField = "has no field named \"";
    absl::Status error = absl::InvalidArgumentError(text);
    if (const size_t found = text.find(kUnknownField); found != std::string_view::npos) {
      text.remove_prefix(found + kUnknownField.size());
      error = UnknownKeyError(message_, text.substr(0, text.find('"')));
    }
    status_.Update(Annotate(error, absl::StrCat("line ", line + 1, ", column ", column + 1)));
  }

  const absl::Status& status() const { return status_; }

 private:
  const google::protobuf::Message& message_;
  absl::Status status_;
};

}  // namespace

absl::Status ParseProtoText(std::string_view text, google::protobuf::Message& message) {
  FirstError errors(message);
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  const bool parsed = parser.ParseFromString(StripByteOrderMark(text), &message);
  if (!errors.status().ok()) return errors.status();
  GT_REQUIRE(parsed, "the text is not Protobuf text");
  return absl::OkStatus();
}

absl::Status UnknownKeyError(const google::protobuf::Message& message, std::string_view key) {
  const google::protobuf::Descriptor& descriptor = *message.GetDescriptor();
  std::vector<std::string> keys;
  keys.reserve(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i) keys.emplace_back(descriptor.field(i)->name());
  return absl::InvalidArgumentError(
      absl::StrCat("unknown key '", key, "'", SuggestNearest(key, keys)));
}

}  // namespace geartrain
