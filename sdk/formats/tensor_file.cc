#include "sdk/formats/tensor_file.h"

#include <utility>
#include <vector>

#include "geartrain/kit/status_macros.h"
#include "sdk/formats/numpy_format.h"
#include "sdk/formats/safetensors.h"

namespace geartrain::formats {

absl::StatusOr<Tensors> ParseTensors(std::string_view contents,
                                     const std::shared_ptr<MappedFile>& owner) {
  if (contents.starts_with(kNpyMagic)) {
    GT_ASSIGN_OR_RETURN(Tensor tensor, ParseNpy(contents, owner));
    return Tensors{std::move(tensor)};
  }
  // A zip archive starts with a member, or with its end if it is empty.
  if (contents.starts_with("PK\3\4") || contents.starts_with("PK\5\6")) return ParseNpz(contents);
  if (!LooksLikeSafetensors(contents))
    return absl::InvalidArgumentError("not a safetensors, .npz or .npy file");
  GT_ASSIGN_OR_RETURN(const std::vector<StoredTensor> all, ParseSafetensors(contents));
  Tensors tensors;
  for (const StoredTensor& stored : all) {
    GT_ASSIGN_OR_RETURN(tensors.emplace_back(), ToTensor(stored, owner));
  }
  return tensors;
}

absl::StatusOr<Tensors> MapTensors(const std::string& path) {
  const absl::StatusOr<std::shared_ptr<MappedFile>> file = MappedFile::Open(path);
  GT_RETURN_IF_ERROR(Annotate(file.status(), path));
  absl::StatusOr<Tensors> tensors = ParseTensors((*file)->bytes(), *file);
  GT_RETURN_IF_ERROR(Annotate((*file)->CheckUnchanged(), path));
  GT_RETURN_IF_ERROR(Annotate(tensors.status(), path));
  return tensors;
}

}  // namespace geartrain::formats
