#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/packed/layout.h"
#include "core/packed/packed_file.h"
#include "core/text/text.h"
#include "geartrain/kit/files.h"

namespace geartrain {
namespace {

template <typename Number>
void AppendNumbers(const std::vector<Number>& numbers, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number));
}

absl::Status SeekTo(int file, uint64_t offset) {
  return lseek(file, static_cast<off_t>(offset), SEEK_SET) < 0 ? WriteError() : absl::OkStatus();
}

// Holds one piece at a time, and gives the checksums of all.
absl::StatusOr<std::vector<uint32_t>> WriteData(int file, const std::vector<BufferRef>& buffers) {
  std::vector<uint32_t> checksums;
  std::string piece;
  const auto flush = [&] {
    GT_RETURN_IF_ERROR(Poll());
    checksums.push_back(packed::Checksum(piece));
    GT_RETURN_IF_ERROR(WritePieces(file, {piece}));
    piece.clear();
    return absl::OkStatus();
  };
  for (const BufferRef& buffer : buffers) {
    for (size_t done = 0; done < buffer->size();) {
      const size_t start = piece.size();
      const size_t bytes = std::min(buffer->size() - done, packed::kPieceBytes - start);
      piece.resize(start + AlignUp(bytes, packed::kBufferAlignment));
      GT_RETURN_IF_ERROR(
          buffer->ReadInto(done, bytes, reinterpret_cast<std::byte*>(&piece[start])));
      done += bytes;
      if (piece.size() == packed::kPieceBytes) GT_RETURN_IF_ERROR(flush());
    }
  }
  if (!piece.empty()) GT_RETURN_IF_ERROR(flush());
  return checksums;
}

}  // namespace

absl::StatusOr<uint64_t> WritePacked(int file, const Graph& graph, std::string_view settings) {
  std::vector<BufferRef> buffers;
  GT_ASSIGN_OR_RETURN(const std::string text, PrintGraphApart(graph, buffers));
  packed::Header header = {.version = kPackedVersion,
                           .settings_bytes = settings.size(),
                           .text_bytes = text.size(),
                           .buffer_count = buffers.size()};
  std::ranges::copy(packed::kMagic, header.magic.begin());
  std::vector<uint64_t> sizes;
  for (const BufferRef& buffer : buffers)
    header.data_bytes += AlignUp(sizes.emplace_back(buffer->size()), packed::kBufferAlignment);

  std::string head = absl::StrCat(std::string(sizeof(header), '\0'), settings, text);
  AppendNumbers(sizes, head);
  header.head_bytes =
      AlignUp(head.size() + packed::PieceCount(header.data_bytes) * sizeof(uint32_t),
              packed::kBufferAlignment);
  GT_RETURN_IF_ERROR(SeekTo(file, header.head_bytes));
  GT_ASSIGN_OR_RETURN(const std::vector<uint32_t> checksums, WriteData(file, buffers));
  AppendNumbers(checksums, head);
  head.resize(header.head_bytes);
  std::memcpy(head.data(), &header, sizeof(header));
  header.head_checksum = packed::HeadChecksum(head);
  std::memcpy(head.data(), &header, sizeof(header));
  GT_RETURN_IF_ERROR(SeekTo(file, 0));
  GT_RETURN_IF_ERROR(WritePieces(file, {head}));
  return header.head_bytes + header.data_bytes;
}

}  // namespace geartrain
