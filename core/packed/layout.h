// The parts of a packed file, in order. Numbers are little-endian, and checksums are CRC-32.
//
//   head  the Header
//         the settings
//         the graph as IR text, where `data = #2` stands for the third buffer
//         a uint64 for each buffer: its size
//         a uint32 for each piece of the data: its checksum
//         zeros up to a multiple of kBufferAlignment
//   data  each buffer, with zeros up to a multiple of kBufferAlignment
#ifndef CORE_PACKED_LAYOUT_H_
#define CORE_PACKED_LAYOUT_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "libdeflate.h"

namespace geartrain::packed {

// As in PNG, the bytes around the name do not survive a transfer as text.
inline constexpr std::string_view kMagic = "\x89geartrain-\r\n\x1a\n!";
inline constexpr uint64_t kBufferAlignment = 64;
// Threads can share the checking of pieces, and a load can be cancelled between them.
inline constexpr uint64_t kPieceBytes = uint64_t{2} << 20;

// Only the first two fields are the same in every version.
struct Header {
  std::array<char, kMagic.size()> magic;
  uint32_t version;
  uint32_t head_checksum;  // Of all that follows it in the head.
  uint64_t head_bytes;
  uint64_t data_bytes;
  uint64_t settings_bytes;
  uint64_t text_bytes;
  uint64_t buffer_count;
};
static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

constexpr uint64_t PieceCount(uint64_t data_bytes) {
  return (data_bytes + kPieceBytes - 1) / kPieceBytes;
}

inline uint32_t Checksum(std::string_view bytes) {
  return libdeflate_crc32(0, bytes.data(), bytes.size());
}

inline uint32_t HeadChecksum(std::string_view head) {
  return Checksum(head.substr(offsetof(Header, head_bytes)));
}

}  // namespace geartrain::packed

#endif  // CORE_PACKED_LAYOUT_H_
