// The message type of a configuration, which has the library's keys and those of its plugins.
#ifndef API_CONFIG_SCHEMA_H_
#define API_CONFIG_SCHEMA_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/plugin/catalog.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/dynamic_message.h"

namespace geartrain {

class Schema {
 public:
  static absl::StatusOr<std::unique_ptr<Schema>> Of(const Catalog& catalog);

  // An empty configuration, which must not outlive this.
  std::unique_ptr<google::protobuf::Message> NewMessage();

  const std::vector<KeyDef>& plugins_keys() const { return plugins_keys_; }
  // Null if there is no such plugin or option.
  const KeyDef* FindOption(std::string_view plugin, std::string_view name) const;

 private:
  Schema();

  std::vector<KeyDef> plugins_keys_;
  std::map<std::string, std::vector<KeyDef>, std::less<>> options_;
  google::protobuf::DescriptorPool pool_;
  google::protobuf::DynamicMessageFactory factory_;
  const google::protobuf::Descriptor* type_ = nullptr;
};

// The keys of an object, and then those that it inherits from `outer`, the keys around it.
std::vector<KeyDef> KeysOf(const KeyDef& object, const std::vector<KeyDef>& outer);

}  // namespace geartrain

#endif  // API_CONFIG_SCHEMA_H_
