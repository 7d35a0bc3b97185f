#include "api/train/whole_state.h"

#include <cstring>

#include "core/base/status.h"

namespace geartrain {

absl::Status JoinPieces(Team* team, const StateSpec& spec, const Block& piece, std::byte* whole) {
  if (spec.cuts.empty()) return CopyBlock(piece, Block::Lend(whole, piece.size));
  GT_ASSIGN_OR_RETURN(const Block on_host, OnHost(piece));
  GT_ASSIGN_OR_RETURN(const Assembly assembly, Assembly::Prepare(spec.cuts));
  GT_RETURN_IF_ERROR(team->Meet(absl::StrCat("gathering '", spec.name, "'")));
  assembly.Run(team->world(), on_host.data(), whole);
  return absl::OkStatus();
}

absl::Status TakePiece(const Team* team, const StateSpec& spec, std::string_view whole,
                       const Block& piece) {
  if (whole.empty()) return absl::OkStatus();
  const BufferRef bytes =
      Buffer::Lazy(whole.size(), [&](size_t offset, size_t count, std::byte* to) {
        std::memcpy(to, whole.data() + offset, count);
        return absl::OkStatus();
      });
  const int32_t rank = team != nullptr ? team->world().rank() : 0;
  return Overwrite(piece, [&](std::byte* to) {
    return PieceOf(bytes, spec.cuts, rank)->ReadInto(0, piece.size, to);
  });
}

}  // namespace geartrain
