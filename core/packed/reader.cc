#include <atomic>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/packed/layout.h"
#include "core/packed/packed_file.h"
#include "core/text/text.h"
#include "geartrain/kit/files.h"

namespace geartrain {
namespace {

template <typename... Words>
absl::Status Damaged(const Words&... words) {
  return absl::DataLossError(
      absl::StrCat("the packed file is ", words..., "; copy or pack it again"));
}

template <typename Number>
Number NumberAt(std::string_view numbers, size_t place) {
  Number number = 0;
  std::memcpy(&number, numbers.data() + place * sizeof(Number), sizeof(Number));
  return number;
}

absl::StatusOr<packed::Header> ReadHeader(std::string_view bytes) {
  packed::Header header{};
  if (bytes.size() < sizeof(header)) return Damaged("cut off after ", bytes.size(), " bytes");
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.version > kPackedVersion) {
    return absl::UnimplementedError(
        absl::StrCat("the packed file has the format version ", header.version,
                     ", but this geartrain reads version ", kPackedVersion, "; use a newer one"));
  }
  if (!bytes.starts_with(packed::kMagic) || header.version == 0 ||
      header.head_bytes < sizeof(header) || header.head_bytes > kMaxBytes ||
      header.data_bytes > kMaxBytes || header.head_bytes % packed::kBufferAlignment != 0) {
    return Damaged("damaged: its header is impossible");
  }
  if (header.head_bytes <= bytes.size() &&
      packed::HeadChecksum(bytes.substr(0, header.head_bytes)) != header.head_checksum) {
    return Damaged("damaged: its graph and index do not match their checksum");
  }
  if (const uint64_t size = header.head_bytes + header.data_bytes; size != bytes.size()) {
    return Damaged(bytes.size() < size ? "cut off" : "too long", ": it has ", bytes.size(),
                   " bytes in place of ", size);
  }
  return header;
}

// A file whose head has been checked.
struct Parts {
  static absl::StatusOr<Parts> Of(const std::string& path) {
    Parts parts;
    GT_ASSIGN_OR_RETURN(parts.file, MappedFile::Open(path));
    const std::string_view bytes = parts.file->bytes();
    GT_ASSIGN_OR_RETURN(const packed::Header header, ReadHeader(bytes));
    std::string_view rest = bytes.substr(sizeof(header), header.head_bytes - sizeof(header));
    const auto take = [&](std::string_view& part, uint64_t count, size_t item_bytes) {
      if (count > rest.size() / item_bytes) return false;
      part = rest.substr(0, count * item_bytes);
      rest.remove_prefix(part.size());
      return true;
    };
    if (!take(parts.settings, header.settings_bytes, 1) ||
        !take(parts.text, header.text_bytes, 1) ||
        !take(parts.sizes, header.buffer_count, sizeof(uint64_t)) ||
        !take(parts.checksums, packed::PieceCount(header.data_bytes), sizeof(uint32_t))) {
      return Damaged("damaged: its parts do not fit in it");
    }
    parts.data = bytes.substr(header.head_bytes);
    return parts;
  }

  std::shared_ptr<MappedFile> file;
  std::string_view settings;
  std::string_view text;
  std::string_view sizes;
  std::string_view checksums;
  std::string_view data;
};

// Checks the data on another thread, while the caller parses the graph. The pages stay mapped,
// since they are about to be read again.
class DataCheck {
 public:
  explicit DataCheck(const Parts& parts)
      : parts_(parts), count_(packed::PieceCount(parts.data.size())) {
    if (count_ < 2) return;
    try {
      helper_ = std::thread([this] {
        while (CheckNextPiece()) {
        }
      });
    } catch (const std::system_error&) {
      // Finish then does it all.
    }
  }
  DataCheck(const DataCheck&) = delete;
  DataCheck& operator=(const DataCheck&) = delete;
  ~DataCheck() { Stop(); }

  absl::Status Finish() {
    while (CheckNextPiece()) GT_RETURN_IF_ERROR(Poll());
    Stop();
    GT_RETURN_IF_ERROR(parts_.file->CheckUnchanged());
    return damaged_ ? Damaged("damaged: its weights do not match their checksum")
                    : absl::OkStatus();
  }

 private:
  // False once there is no more to do.
  bool CheckNextPiece() {
    const uint64_t piece = next_++;
    if (piece >= count_ || damaged_) return false;
    const std::string_view bytes =
        parts_.data.substr(piece * packed::kPieceBytes, packed::kPieceBytes);
    if (packed::Checksum(bytes) != NumberAt<uint32_t>(parts_.checksums, piece)) damaged_ = true;
    return true;
  }

  void Stop() {
    next_ = count_;
    if (helper_.joinable()) helper_.join();
  }

  const Parts& parts_;
  const uint64_t count_;
  std::atomic<uint64_t> next_ = 0;
  std::atomic<bool> damaged_ = false;
  std::thread helper_;
};

absl::StatusOr<GraphRef> ParseWithBuffers(const Parts& parts, GraphSettings settings) {
  std::vector<BufferRef> buffers;
  std::string_view rest = parts.data;
  for (size_t i = 0; i < parts.sizes.size() / sizeof(uint64_t); ++i) {
    const auto size = NumberAt<uint64_t>(parts.sizes, i);
    if (size == 0 || size > rest.size() || AlignUp(size, packed::kBufferAlignment) > rest.size())
      return Damaged("damaged: buffer #", i, " has an impossible size");
    auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(rest.data()));
    buffers.push_back(Buffer::Map({{parts.file, start}, size}));
    rest.remove_prefix(AlignUp(size, packed::kBufferAlignment));
  }
  absl::StatusOr<GraphRef> graph = ParseGraph(parts.text, std::move(settings), buffers);
  return graph.ok() ? graph : Annotate(graph.status(), "its graph");
}

}  // namespace

bool LooksPacked(std::string_view start) {
  return !start.empty() && packed::kMagic.starts_with(start.substr(0, packed::kMagic.size()));
}

absl::StatusOr<std::string> ReadPackedSettings(const std::string& path) {
  GT_ASSIGN_OR_RETURN(const Parts parts, Parts::Of(path));
  std::string settings(parts.settings);
  GT_RETURN_IF_ERROR(parts.file->CheckUnchanged());
  return settings;
}

absl::StatusOr<GraphRef> ReadPackedGraph(const std::string& path, GraphSettings settings) {
  GT_ASSIGN_OR_RETURN(const Parts parts, Parts::Of(path));
  DataCheck check(parts);
  absl::StatusOr<GraphRef> graph = ParseWithBuffers(parts, std::move(settings));
  GT_RETURN_IF_ERROR(check.Finish());
  return graph;
}

}  // namespace geartrain
