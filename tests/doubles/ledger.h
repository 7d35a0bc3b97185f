// Keeps track of a double's calls and objects. Tests steer it through the C functions in ledger.cc.
#ifndef TESTS_DOUBLES_LEDGER_H_
#define TESTS_DOUBLES_LEDGER_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <typeinfo>

#include "absl/strings/str_cat.h"

namespace geartrain::doubles {

// A use that the real library forbids, or leaves undefined. It ends the process.
[[noreturn]] void Violation(const std::string& what);

#define DOUBLE_REQUIRE(condition, ...) \
  if (!(condition)) ::geartrain::doubles::Violation(absl::StrCat(__func__, ": ", __VA_ARGS__))

// Held throughout a call into the double.
class Call {
 public:
  explicit Call(std::string_view function);
  // Whether a test has asked that this call fail.
  bool fails() const { return fails_; }

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  bool fails_;
};

#define DOUBLE_CALL(failure)                       \
  const ::geartrain::doubles::Call call(__func__); \
  if (call.fails()) return failure

// A number that a test has set, or else the variable DOUBLE_<name>, or else `otherwise`.
int64_t Setting(const std::string& name, int64_t otherwise);

void Register(std::shared_ptr<void> object, const std::type_info& type);
const std::shared_ptr<void>& Lookup(const void* handle, const std::type_info& type);
void Unregister(const void* handle);

// Handles are checked: one that is stale or of another type is a violation.
template <typename T>
T* New(T object = {}) {
  auto owned = std::make_shared<T>(std::move(object));
  Register(owned, typeid(T));
  return owned.get();
}
template <typename T>
T& Get(const T* handle) {
  return *static_cast<T*>(Lookup(handle, typeid(T)).get());
}
template <typename T>
void Delete(const T* handle) {
  Unregister(&Get(handle));
}

}  // namespace geartrain::doubles

#endif  // TESTS_DOUBLES_LEDGER_H_
