// Reads and writes the fields of a configuration's message as settings.
#ifndef API_CONFIG_FIELDS_H_
#define API_CONFIG_FIELDS_H_

#include <string_view>

#include "core/manifest/settings.h"
#include "google/protobuf/message.h"

namespace geartrain {

// 0 or 1, unless the field is a list.
int CountOf(const google::protobuf::Message& message,
            const google::protobuf::FieldDescriptor& field);

// The field is no message. One that is not set gives its default from the schema, or no element.
Setting ReadField(const google::protobuf::Message& message,
                  const google::protobuf::FieldDescriptor& field);
// The elements have the field's type, and are added if it is a list.
void WriteField(google::protobuf::Message& message, const google::protobuf::FieldDescriptor& field,
                const Setting& setting);

}  // namespace geartrain

#endif  // API_CONFIG_FIELDS_H_
