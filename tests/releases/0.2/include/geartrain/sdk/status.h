// Errors, and the plugin's link to its host.
#ifndef GEARTRAIN_SDK_STATUS_H_
#define GEARTRAIN_SDK_STATUS_H_

#include <exception>
#include <new>
#include <string>
#include <utility>

#include "geartrain/plugin_abi.h"

// Keeps a variable private to one plugin, whatever flags it is compiled with.
#define GEARTRAIN_PLUGIN_LOCAL __attribute__((visibility("hidden")))

#define GEARTRAIN_LOG(level, message) \
  ::geartrain::sdk::Host().log(GT_LOG_##level, __FILE__, __LINE__, std::string(message).c_str())
#define GEARTRAIN_LOG_RANK0(level, message)                              \
  ::geartrain::sdk::Host().log_rank0(GT_LOG_##level, __FILE__, __LINE__, \
                                     std::string(message).c_str())

namespace geartrain::sdk {
namespace internal {
GEARTRAIN_PLUGIN_LOCAL inline const gt_host* host = nullptr;
}  // namespace internal

inline const gt_host& Host() { return *internal::host; }

inline gt_placement Placement() {
  gt_placement placement = {};
  placement.struct_size = sizeof(placement);
  Host().placement(&placement);
  return placement;
}

class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(gt_code code, std::string message) : code_(code), message_(std::move(message)) {}

  // Converts from absl::Status and its like, without depending on them.
  template <typename Other, typename = decltype(std::declval<Other>().raw_code())>
  Status(const Other& other)  // NOLINT(google-explicit-constructor)
      : code_(other.raw_code()), message_(other.message()) {}

  // Takes over a status that the host returned.
  static Status Adopt(gt_status* status) {
    if (status == nullptr) return {};
    Status adopted(Host().status_code(status), Host().status_message(status));
    Host().status_free(status);
    return adopted;
  }

  gt_status* ToHost() const {
    return ok() ? nullptr : Host().status_create(code_, message_.c_str());
  }

  bool ok() const { return code_ == GT_OK; }
  gt_code code() const { return code_; }
  const std::string& message() const { return message_; }

 private:
  gt_code code_ = GT_OK;
  std::string message_;
};

namespace internal {
// Runs plugin code on behalf of the host. No exception may cross the ABI.
template <typename Function>
gt_status* Guarded(Function&& function) noexcept {
  try {
    return Status(function()).ToHost();
  } catch (const std::bad_alloc&) {
    return Host().status_create(GT_RESOURCE_EXHAUSTED, "out of memory");
  } catch (const std::exception& error) {
    return Host().status_create(GT_INTERNAL, error.what());
  } catch (...) {
    return Host().status_create(GT_INTERNAL, "an exception of unknown type was thrown");
  }
}
}  // namespace internal
}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_STATUS_H_
