#include "tests/doubles/ledger.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <unordered_map>
#include <utility>

namespace geartrain::doubles {
namespace {

struct Ledger {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t, std::less<>> calls;
  int64_t all_calls = 0;
  std::string failed;
  std::map<std::string, int64_t> settings;
  std::unordered_map<const void*, std::pair<std::shared_ptr<void>, const std::type_info*>> objects;
};

Ledger& Books() {
  static auto* const kLedger = new Ledger();
  return *kLedger;
}

}  // namespace

void Violation(const std::string& what) {
  std::fprintf(stderr, "violation: %s\n", what.c_str());
  std::abort();
}

Call::Call(std::string_view function) : lock_(Books().mutex) {
  ++Books().calls[std::string(function)];
  fails_ = ++Books().all_calls == Setting("FAIL_AT", 0);
  if (fails_) Books().failed = function;
}

int64_t Setting(const std::string& name, int64_t otherwise) {
  if (const auto found = Books().settings.find(name); found != Books().settings.end())
    return found->second;
  const char* text = std::getenv(("DOUBLE_" + name).c_str());
  return text != nullptr ? std::strtoll(text, nullptr, 10) : otherwise;
}

void Register(std::shared_ptr<void> object, const std::type_info& type) {
  const void* handle = object.get();
  Books().objects[handle] = {std::move(object), &type};
}

const std::shared_ptr<void>& Lookup(const void* handle, const std::type_info& type) {
  const auto found = Books().objects.find(handle);
  DOUBLE_REQUIRE(found != Books().objects.end() && *found->second.second == type, "no live ",
                 type.name());
  return found->second.first;
}

void Unregister(const void* handle) { Books().objects.extract(handle); }

#pragma GCC visibility push(default)
extern "C" {

void DoubleSet(const char* name, int64_t value) {
  const std::scoped_lock lock(Books().mutex);
  Books().settings[name] = value;
}

// Of one function, or with an empty name, of all.
int64_t DoubleCalls(const char* function) {
  const std::scoped_lock lock(Books().mutex);
  return *function == '\0' ? Books().all_calls : Books().calls[function];
}

const char* DoubleFailedCall() { return Books().failed.c_str(); }

int64_t DoubleLiveObjects() {
  const std::scoped_lock lock(Books().mutex);
  return std::ssize(Books().objects);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace geartrain::doubles
