#include "geartrain/kit/accelerator/staging.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "geartrain/kit/status_macros.h"

namespace geartrain {
namespace {

constexpr size_t kMinBytes = size_t{64} << 10;
constexpr size_t kMaxBytes = size_t{32} << 20;
// The device moves one piece while the host copies the next.
constexpr size_t kPieceBytes = size_t{1} << 20;
constexpr size_t kAlignment = 256;

}  // namespace

absl::StatusOr<std::byte*> Staging::Reserve(size_t bytes) {
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (used_ + bytes > capacity_) {
    // It grows until a whole call fits, so that later ones need not wait here.
    const size_t wanted = std::clamp(std::bit_ceil(used_ + bytes), kMinBytes, kMaxBytes);
    if (used_ > 0) GT_RETURN_IF_ERROR(Drain());
    if (wanted > capacity_) {
      GT_ASSIGN_OR_RETURN(buffer_, port_.AllocatePinned(wanted));
      capacity_ = wanted;
    }
  }
  used_ += bytes;
  return buffer_.get() + used_ - bytes;
}

absl::Status Staging::Upload(void* to, const void* from, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const size_t piece = std::min(kPieceBytes, bytes - offset);
    GT_ASSIGN_OR_RETURN(std::byte* const pinned, Reserve(piece));
    std::memcpy(pinned, static_cast<const std::byte*>(from) + offset, piece);
    GT_RETURN_IF_ERROR(port_.StartUpload(static_cast<std::byte*>(to) + offset, pinned, piece));
  }
  return absl::OkStatus();
}

absl::Status Staging::Download(void* to, const void* from, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const size_t piece = std::min(kPieceBytes, bytes - offset);
    GT_ASSIGN_OR_RETURN(std::byte* const pinned, Reserve(piece));
    GT_RETURN_IF_ERROR(
        port_.StartDownload(pinned, static_cast<const std::byte*>(from) + offset, piece));
    downloads_.push_back({static_cast<std::byte*>(to) + offset, pinned, piece});
  }
  return absl::OkStatus();
}

absl::Status Staging::Drain() {
  absl::Status status = port_.Synchronize();
  if (status.ok()) {
    for (const Pending& pending : downloads_)
      std::memcpy(pending.to, pending.pinned, pending.bytes);
  }
  downloads_.clear();
  used_ = 0;
  return status;
}

}  // namespace geartrain
