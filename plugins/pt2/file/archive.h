// A zip file, mapped into memory.
#ifndef PLUGINS_PT2_FILE_ARCHIVE_H_
#define PLUGINS_PT2_FILE_ARCHIVE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace geartrain::pt2 {

// Bytes that stay valid while `owner` lives.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
  bool mapped = false;

  // Gives back the pages under `part` of a mapping. They are read again if they are touched.
  void Evict(std::string_view part) const;
};

absl::StatusOr<Bytes> MapFile(const std::string& path);

class Archive {
 public:
  static absl::StatusOr<Archive> Open(Bytes file);

  // Names leave out the top folder, which PyTorch names after the file.
  bool Has(std::string_view name) const { return entries_.contains(name); }
  bool HasPrefix(std::string_view prefix) const;
  // A stored entry is a view of the mapping, and a compressed one is inflated.
  absl::StatusOr<Bytes> Read(std::string_view name, uint64_t max_bytes = UINT64_MAX) const;

 private:
  struct Reader;

  std::shared_ptr<Reader> reader_;
  std::map<std::string, unsigned, std::less<>> entries_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_ARCHIVE_H_
