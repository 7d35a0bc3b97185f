#include "plugins/pt2/file/archive.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/graph.h"
#include "libdeflate.h"
#include "miniz/miniz.h"

namespace geartrain::pt2 {
namespace {

constexpr uint64_t kLocalHeaderBytes = 30;
constexpr uint64_t kLargestDeflateRatio = 1032;
// Weights hardly compress. The fixed part leaves room for caches of zeros, which do.
constexpr uint64_t kFreeInflatedGibibytes = 8;
constexpr uint64_t kLargestInflation = 16;
constexpr size_t kPieceBytes = size_t{2} << 20;

absl::Status Damaged(std::string_view name, std::string_view fault) {
  return absl::DataLossError(absl::StrCat("the archive is damaged: ", name, ": ", fault));
}

absl::Status WrongCrc(std::string_view name) {
  return Damaged(name, "its bytes do not match their CRC; copy or export the file again");
}

uint64_t LittleEndian16(std::string_view bytes, size_t at) {
  return static_cast<uint8_t>(bytes[at]) + 256 * uint64_t{static_cast<uint8_t>(bytes[at + 1])};
}

// The entry's bytes as they lie in the file, after its local header.
absl::StatusOr<std::string_view> Locate(std::string_view file,
                                        const mz_zip_archive_file_stat& entry) {
  if (entry.m_local_header_ofs < file.size()) {
    const std::string_view rest = file.substr(entry.m_local_header_ofs);
    if (rest.size() >= kLocalHeaderBytes && rest.starts_with("PK\3\4")) {
      const uint64_t start =
          kLocalHeaderBytes + LittleEndian16(rest, 26) + LittleEndian16(rest, 28);
      if (start <= rest.size() && entry.m_comp_size <= rest.size() - start) {
        return rest.substr(start, entry.m_comp_size);
      }
    }
  }
  return Damaged(entry.m_filename, "it is not where the index says");
}

// The folder that holds archive_format, or else the first entry's top folder.
std::string TopFolder(const std::map<std::string, unsigned>& entries) {
  constexpr std::string_view kMarker = "archive_format";
  for (const auto& [name, index] : entries) {
    if (name == kMarker || name.ends_with(absl::StrCat("/", kMarker))) {
      return name.substr(0, name.size() - kMarker.size());
    }
  }
  if (entries.empty()) return "";
  const std::string& first = entries.begin()->first;
  const std::string folder = first.substr(0, first.find('/') + 1);
  return entries.rbegin()->first.starts_with(folder) ? folder : "";
}

struct GuardedMapping {
  std::shared_ptr<void> mapping;
  sdk::Buffer guard;
};

}  // namespace

void Bytes::Evict(std::string_view part) const {
  if (!mapped || part.empty()) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

absl::StatusOr<Bytes> MapFile(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open the file");
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat info = {};
  if (fstat(descriptor, &info) != 0) return absl::ErrnoToStatus(errno, "cannot read the file");
  if (!S_ISREG(info.st_mode)) return absl::InvalidArgumentError("this is not a regular file");
  const auto size = static_cast<size_t>(info.st_size);
  if (size == 0) return Bytes();
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the file");
  std::shared_ptr<void> mapping(start, [size](void* mapped) { munmap(mapped, size); });
  const auto owner = std::make_shared<GuardedMapping>(
      GuardedMapping{std::move(mapping),
                     sdk::Buffer::Adopt(sdk::Host().buffer_map(start, size, nullptr, nullptr))});
  if (!owner->guard) return absl::ResourceExhaustedError("no memory to map the file");
  return Bytes{{static_cast<const char*>(start), size}, owner, /*mapped=*/true};
}

bool StoredEntry::MatchesCrc(absl::FunctionRef<bool()> goes_on) const {
  uint32_t found = 0;
  for (size_t offset = 0; offset < bytes.view.size(); offset += kPieceBytes) {
    if (!goes_on()) return false;
    const std::string_view piece = bytes.view.substr(offset, kPieceBytes);
    found = libdeflate_crc32(found, piece.data(), piece.size());
    bytes.Evict(piece);
  }
  return found == crc;
}

absl::Status StoredEntry::CrcError() const { return WrongCrc(name); }

struct Archive::Reader {
  ~Reader() { mz_zip_reader_end(&zip); }
  const char* error() { return mz_zip_get_error_string(mz_zip_get_last_error(&zip)); }

  Bytes file;
  std::shared_ptr<const void> mapping;  // The GuardedMapping of the outermost archive.
  mz_zip_archive zip = {};
};

absl::StatusOr<Archive> Archive::Open(Bytes file) {
  Archive archive;
  archive.reader_ = std::make_shared<Reader>();
  Reader& reader = *archive.reader_;
  reader.mapping = file.owner;
  reader.file = std::move(file);
  if (!mz_zip_reader_init_mem(&reader.zip, reader.file.view.data(), reader.file.view.size(),
                              MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY)) {
    return absl::DataLossError(absl::StrCat("the archive is cut off or damaged (", reader.error(),
                                            "); copy or export it again"));
  }
  std::map<std::string, unsigned> entries;
  uint64_t room = (kFreeInflatedGibibytes << 30) + kLargestInflation * reader.file.view.size();
  for (unsigned index = 0; index < mz_zip_reader_get_num_files(&reader.zip); ++index) {
    mz_zip_archive_file_stat entry;
    if (!mz_zip_reader_file_stat(&reader.zip, index, &entry)) {
      return Damaged("its index", reader.error());
    }
    if (entry.m_uncomp_size > room) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "the archive inflates to more than ", kFreeInflatedGibibytes, " GiB plus ",
          kLargestInflation, " times its size; if that is right, zip it without compression"));
    }
    room -= entry.m_uncomp_size;
    std::string name = entry.m_filename;
    std::ranges::replace(name, '\\', '/');  // As some Windows tools write them.
    entries[name] = index;
  }
  const std::string folder = TopFolder(entries);
  for (const auto& [name, index] : entries) {
    if (name.starts_with(folder)) archive.entries_[name.substr(folder.size())] = index;
  }
  return archive;
}

absl::StatusOr<Archive> Archive::OpenWithin(Bytes entry) const {
  GT_ASSIGN_OR_RETURN(Archive inner, Open(std::move(entry)));
  inner.reader_->mapping = reader_->mapping;
  return inner;
}

bool Archive::HasPrefix(std::string_view prefix) const {
  const auto entry = entries_.lower_bound(prefix);
  return entry != entries_.end() && entry->first.starts_with(prefix);
}

std::vector<std::string> Archive::NamesBetween(std::string_view prefix,
                                               std::string_view suffix) const {
  std::vector<std::string> names;
  for (const auto& [entry, index] : entries_) {
    std::string_view name = entry;
    if (absl::ConsumePrefix(&name, prefix) && absl::ConsumeSuffix(&name, suffix) && !name.empty())
      names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

absl::Status Archive::CheckReadable() const {
  if (sdk::Host().trace_begin() < 0) return absl::CancelledError("the load was cancelled");
  const sdk::Buffer& guard = static_cast<const GuardedMapping*>(reader_->mapping.get())->guard;
  char first = 0;
  return ToAbsl(sdk::Status::Adopt(sdk::Host().buffer_read(guard.raw(), 0, 1, &first)));
}

std::optional<StoredEntry> Archive::FindStored(std::string_view name) const {
  const auto found = entries_.find(name);
  mz_zip_archive_file_stat entry;
  if (found == entries_.end() || !mz_zip_reader_file_stat(&reader_->zip, found->second, &entry) ||
      !entry.m_is_supported || entry.m_method != 0) {
    return std::nullopt;
  }
  const absl::StatusOr<std::string_view> raw = Locate(reader_->file.view, entry);
  if (!raw.ok()) return std::nullopt;
  return StoredEntry{
      found->first, {*raw, reader_->file.owner, reader_->file.mapped}, entry.m_crc32};
}

absl::Status Archive::Inflate(std::string_view name, std::string_view deflated, std::span<char> to,
                              uint32_t crc) const {
  const auto inflater = std::make_unique<tinfl_decompressor>();
  tinfl_init(inflater.get());
  auto* const start = reinterpret_cast<mz_uint8*>(to.data());
  size_t filled = 0;
  uint32_t found = 0;
  tinfl_status state = TINFL_STATUS_HAS_MORE_OUTPUT;
  for (bool has_room = true; state == TINFL_STATUS_HAS_MORE_OUTPUT && has_room;) {
    GT_RETURN_IF_ERROR(CheckReadable());
    size_t taken = deflated.size();
    size_t given = std::min(kPieceBytes, to.size() - filled);
    has_room = given > 0;
    state =
        tinfl_decompress(inflater.get(), reinterpret_cast<const mz_uint8*>(deflated.data()), &taken,
                         start, start + filled, &given, TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF);
    found = libdeflate_crc32(found, start + filled, given);
    filled += given;
    deflated.remove_prefix(taken);
  }
  if (state != TINFL_STATUS_DONE || filled != to.size())
    return Damaged(name, "it does not inflate");
  return found == crc ? absl::OkStatus() : WrongCrc(name);
}

absl::StatusOr<Bytes> Archive::Read(std::string_view name, uint64_t max_bytes) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return Damaged(name, "it is missing");
  mz_zip_archive_file_stat entry;
  if (!mz_zip_reader_file_stat(&reader_->zip, found->second, &entry)) {
    return Damaged(name, reader_->error());
  }
  if (!entry.m_is_supported) {
    return absl::UnimplementedError(
        absl::StrCat(name, " is encrypted, or compressed by a method other than deflate"));
  }
  if (entry.m_uncomp_size > max_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(name, " has ", entry.m_uncomp_size, " bytes, and the limit is ", max_bytes));
  }
  const absl::StatusOr<std::string_view> raw = Locate(reader_->file.view, entry);
  if (!raw.ok()) return raw.status();
  if (const std::optional<StoredEntry> stored = FindStored(name)) {
    if (stored->MatchesCrc([&] { return CheckReadable().ok(); })) return stored->bytes;
    GT_RETURN_IF_ERROR(CheckReadable());
    return WrongCrc(name);
  }

  const size_t size = entry.m_uncomp_size;
  if (size / kLargestDeflateRatio > raw->size()) return Damaged(name, "its size is impossible");
  const std::shared_ptr<void> inflated(std::malloc(size + 1), std::free);
  if (inflated == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory to inflate ", name));
  }
  GT_RETURN_IF_ERROR(
      Inflate(name, *raw, {static_cast<char*>(inflated.get()), size}, entry.m_crc32));
  reader_->file.Evict(*raw);
  return Bytes{{static_cast<const char*>(inflated.get()), size}, inflated};
}

}  // namespace geartrain::pt2
