#include "core/train/whole_state.h"

#include <cstring>

#include "core/base/status.h"

namespace geartrain {

absl::Status JoinPieces(Team* team, const StateSpec& spec, const std::byte* piece,
                        std::byte* whole) {
  if (spec.cuts.empty()) {
    std::memcpy(whole, piece, spec.type.bytes());
    return absl::OkStatus();
  }
  GT_ASSIGN_OR_RETURN(const Assembly assembly, Assembly::Prepare(spec.cuts));
  GT_RETURN_IF_ERROR(team->Meet(absl::StrCat("gathering '", spec.name, "'")));
  assembly.Run(team->world(), piece, whole);
  return absl::OkStatus();
}

absl::Status TakePiece(const Team* team, const StateSpec& spec, std::string_view whole,
                       std::byte* piece) {
  if (whole.empty()) return absl::OkStatus();
  const BufferRef bytes =
      Buffer::Lazy(whole.size(), [&](size_t offset, size_t count, std::byte* to) {
        std::memcpy(to, whole.data() + offset, count);
        return absl::OkStatus();
      });
  const int32_t rank = team != nullptr ? team->world().rank() : 0;
  return PieceOf(bytes, spec.cuts, rank)->ReadInto(0, spec.type.bytes(), piece);
}

}  // namespace geartrain
