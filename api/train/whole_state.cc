#include "api/train/whole_state.h"

#include <cstring>
#include <optional>

#include "core/base/status.h"

namespace geartrain {

absl::Status JoinPieces(Team* team, const StateSpec& spec, const Block& piece, std::byte* whole) {
  if (spec.is_whole_everywhere()) return CopyBlock(piece, Block::Lend(whole, piece.size));
  World& world = team->world();
  const std::optional<Holder>& holder = spec.holder;
  const bool gives = !holder || holder->stages.MemberOf(world.rank()) == holder->first;
  Block on_host;
  std::optional<Assembly> assembly;
  if (gives && spec.cuts.empty()) {
    GT_RETURN_IF_ERROR(CopyBlock(piece, Block::Lend(whole, piece.size)));
  } else if (gives) {
    GT_ASSIGN_OR_RETURN(on_host, OnHost(piece));
    GT_ASSIGN_OR_RETURN(assembly, Assembly::Prepare(spec.cuts));
  }
  GT_RETURN_IF_ERROR(team->Meet(absl::StrCat("gathering '", spec.name, "'")));
  if (assembly) assembly->Run(world, on_host.data(), whole);
  if (holder) world.Spread(holder->stages, holder->first, whole, spec.whole().bytes());
  return absl::OkStatus();
}

absl::Status TakePiece(const Team* team, const StateSpec& spec, std::string_view whole,
                       const Block& piece) {
  if (whole.empty() || !spec.is_held_here()) return absl::OkStatus();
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
