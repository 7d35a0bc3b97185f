// A zip file, mapped into memory.
#ifndef PLUGINS_PT2_FILE_ARCHIVE_H_
#define PLUGINS_PT2_FILE_ARCHIVE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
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

// While `owner` lives, the core guards the mapping: what the file loses reads as zeros, and the
// load then fails.
absl::StatusOr<Bytes> MapFile(const std::string& path);

// An entry that lies in the file without compression.
struct StoredEntry {
  std::string name;
  Bytes bytes;
  uint32_t crc = 0;

  // Reads it in pieces that do not stay resident, and gives false once `goes_on` does.
  bool MatchesCrc(absl::FunctionRef<bool()> goes_on) const;
  absl::Status CrcError() const;
};

class Archive {
 public:
  // Takes what MapFile gave.
  static absl::StatusOr<Archive> Open(Bytes file);
  // Takes one of this archive's entries, which is a zip file itself.
  absl::StatusOr<Archive> OpenWithin(Bytes entry) const;

  // Names leave out the top folder, which PyTorch names after the file.
  bool Has(std::string_view name) const { return entries_.contains(name); }
  bool HasPrefix(std::string_view prefix) const;
  // What stands between the two in each name that has both, in alphabetical order.
  std::vector<std::string> NamesBetween(std::string_view prefix, std::string_view suffix) const;
  // A stored entry is a view of the mapping, and a compressed one is inflated. Its CRC is checked.
  absl::StatusOr<Bytes> Read(std::string_view name, uint64_t max_bytes = UINT64_MAX) const;
  // Leaves the check of the CRC to the caller. Empty if the entry is compressed or unreadable.
  std::optional<StoredEntry> FindStored(std::string_view name) const;
  // Fails once the load is cancelled, or the file has lost pages. For the thread that the core
  // called.
  absl::Status CheckReadable() const;

 private:
  struct Reader;

  absl::Status Inflate(std::string_view name, std::string_view deflated, std::span<char> to,
                       uint32_t crc) const;

  std::shared_ptr<Reader> reader_;
  std::map<std::string, unsigned, std::less<>> entries_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_ARCHIVE_H_
