#include "api/train/striped_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/crc/crc32c.h"
#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// Stripes share no block of a network file system's cache.
constexpr size_t kStripeAlignment = size_t{64} << 10;

class Stripe {
 public:
  Stripe(Team* team, size_t file_bytes) : team_(team), end_(file_bytes) {
    if (team == nullptr) return;
    const size_t length = AlignUp(file_bytes / team->group().size + 1, kStripeAlignment);
    begin_ = std::min(length * team->world().rank(), file_bytes);
    end_ = std::min(begin_ + length, file_bytes);
  }

  size_t begin() const { return begin_; }

  // Takes the file's next bytes, and gives the part of them that is this rank's.
  std::string_view Take(std::string_view bytes) {
    const size_t start = std::exchange(place_, place_ + bytes.size());
    const size_t first = std::clamp(begin_, start, place_);
    const std::string_view mine =
        bytes.substr(first - start, std::clamp(end_, first, place_) - first);
    checksum_ = absl::ExtendCrc32c(checksum_, mine);
    return mine;
  }

  // Of the whole file.
  absl::StatusOr<Fingerprint> Finish() const {
    using Part = std::array<int64_t, 2>;
    const Part mine = {static_cast<int64_t>(end_ - begin_), static_cast<uint32_t>(checksum_)};
    std::vector<Part> parts(team_ != nullptr ? team_->group().size : 1, mine);
    if (team_ != nullptr) {
      GT_RETURN_IF_ERROR(team_->Meet("the end of a checkpoint's file"));
      team_->world().Run({team_->group()}, GT_I64, mine.data(), parts.data(), mine.size());
    }
    uint64_t bytes = 0;
    absl::crc32c_t whole{0};
    for (const auto& [length, checksum] : parts) {
      bytes += length;
      whole = absl::ConcatCrc32c(whole, absl::crc32c_t{static_cast<uint32_t>(checksum)}, length);
    }
    return Fingerprint{bytes, static_cast<uint32_t>(whole)};
  }

 private:
  Team* team_;
  size_t begin_ = 0;
  size_t end_;
  size_t place_ = 0;
  absl::crc32c_t checksum_{0};
};

}  // namespace

uint64_t FileBytes(const TensorSource& source) {
  uint64_t total = SafetensorsHeader(source.tensors).size();
  for (const StoredTensor& tensor : source.tensors) total += *ByteSize(tensor.dtype, tensor.shape);
  return total;
}

absl::StatusOr<OpenFile> OpenForStripe(const std::string& path) {
  absl::StatusOr<OpenFile> file = OpenFile::Open(path, O_WRONLY);
  GT_RETURN_IF_ERROR(Annotate(file.status(), "all ranks must see the checkpoint's folder"));
  return file;
}

absl::StatusOr<Fingerprint> WriteStriped(Team* team, const OpenFile& opened,
                                         const TensorSource& source) {
  const std::string header = SafetensorsHeader(source.tensors);
  Stripe stripe(team, FileBytes(source));
  const int file = opened.descriptor();
  if (lseek(file, static_cast<off_t>(stripe.begin()), SEEK_SET) < 0) return WriteError();
  GT_RETURN_IF_ERROR(WritePieces(file, {stripe.Take(header)}));
  for (size_t i = 0; i < source.tensors.size(); ++i) {
    GT_ASSIGN_OR_RETURN(const Block block, source.fetch(i));
    GT_RETURN_IF_ERROR(
        WritePieces(file, {stripe.Take({reinterpret_cast<char*>(block.data()), block.size})}));
  }
  return stripe.Finish();
}

absl::StatusOr<Fingerprint> FingerprintOf(Team* team, std::string_view mapped) {
  constexpr size_t kPieceBytes = size_t{8} << 20;
  Stripe stripe(team, mapped.size());
  for (size_t offset = 0; offset < mapped.size(); offset += kPieceBytes) {
    GT_RETURN_IF_ERROR(Poll());
    const std::string_view read = stripe.Take(mapped.substr(offset, kPieceBytes));
    EvictMappedPages(reinterpret_cast<const std::byte*>(read.data()), read.size());
  }
  return stripe.Finish();
}

}  // namespace geartrain
