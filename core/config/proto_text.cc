#include "core/config/proto_text.h"

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "google/protobuf/io/tokenizer.h"

namespace geartrain {
namespace {

absl::Status UnknownKeyError(const google::protobuf::Descriptor& descriptor, std::string_view key) {
  std::vector<std::string> keys;
  keys.reserve(descriptor.field_count());
  for (int i = 0; i < descriptor.field_count(); ++i) keys.emplace_back(descriptor.field(i)->name());
  return absl::InvalidArgumentError(
      absl::StrCat("unknown key '", key, "'", SuggestNearest(key, keys)));
}

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view text) override {
    absl::Status error = absl::InvalidArgumentError(text);
    // As in: Message type "geartrain.proto.Config" has no field named "x".
    const std::vector<std::string_view> parts = absl::StrSplit(text, '"');
    if (parts.size() == 5 && parts[2] == " has no field named ") {
      const auto* pool = google::protobuf::DescriptorPool::generated_pool();
      if (const auto* type = pool->FindMessageTypeByName(parts[1])) {
        error = UnknownKeyError(*type, parts[3]);
      }
    }
    status_.Update(Annotate(error, absl::StrCat("line ", line + 1, ", column ", column + 1)));
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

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
  const bool parsed = parser.ParseFromString(StripByteOrderMark(text), &message);
  if (!errors.status().ok()) return errors.status();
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
