#include "api/config/given_keys.h"

#include <memory>

#include "api/config/reader.h"
#include "api/config/schema.h"
#include "core/base/status.h"
#include "google/protobuf/json/json.h"

namespace geartrain {

absl::StatusOr<std::string> GivenKeysAsJson(const Catalog& catalog, std::string_view text,
                                            std::string_view overrides) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Schema> schema, Schema::Of(catalog));
  const std::unique_ptr<google::protobuf::Message> message = schema->NewMessage();
  const std::unique_ptr<google::protobuf::Message> changes = schema->NewMessage();
  GT_RETURN_IF_ERROR(ReadConfigText(text, *message));
  GT_RETURN_IF_ERROR(ReadConfigText(overrides, *changes));
  message->MergeFrom(*changes);
  google::protobuf::json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  GT_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(*message, &json, options));
  return json;
}

}  // namespace geartrain
