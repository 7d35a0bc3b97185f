// Checks the CRCs of a program's weights on other threads, while the program is translated.
#ifndef PLUGINS_PT2_FILE_CHECKSUMS_H_
#define PLUGINS_PT2_FILE_CHECKSUMS_H_

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "plugins/pt2/file/archive.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

class PayloadChecksums {
 public:
  PayloadChecksums(const Archive& archive, const Program& program);
  PayloadChecksums(const PayloadChecksums&) = delete;
  PayloadChecksums& operator=(const PayloadChecksums&) = delete;
  ~PayloadChecksums();

  // Helps with what is left. Fails if a payload is damaged.
  absl::Status Finish();

 private:
  void Work(absl::FunctionRef<bool()> goes_on);

  const Archive& archive_;
  std::vector<StoredEntry> entries_;
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> checked_ = 0;
  std::atomic<const StoredEntry*> damaged_ = nullptr;
  std::atomic<bool> abandoned_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_CHECKSUMS_H_
