#include "tools/cli/tensor_files.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "api/formats/safetensors.h"
#include "geartrain/kit/files.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/files.h"
#include "tools/cli/numpy_format.h"

namespace geartrain::cli {
namespace {

absl::StatusOr<std::string> HeaderFor(const std::string& path, const Tensors& tensors) {
  if (!path.ends_with(".npy")) {
    std::vector<StoredTensor> stored;
    for (const Tensor& tensor : tensors)
      stored.push_back({tensor.name, tensor.dtype, tensor.shape, tensor.Bytes()});
    return SafetensorsHeader(stored);
  }
  if (tensors.size() == 1) return NpyHeader(tensors[0]);
  return absl::InvalidArgumentError(absl::StrCat("a .npy file holds one tensor, but there are ",
                                                 tensors.size(), "; write .npz or safetensors"));
}

absl::Status EncodeAndWrite(const std::string& path, const Tensors& tensors) {
  if (path.ends_with(".npz")) {
    GT_ASSIGN_OR_RETURN(const std::string archive, EncodeNpz(tensors));
    return WriteFile(path, {archive});
  }
  GT_ASSIGN_OR_RETURN(const std::string header, HeaderFor(path, tensors));
  std::vector<std::string_view> pieces = {header};
  for (const Tensor& tensor : tensors) pieces.push_back(tensor.Bytes());
  return WriteFile(path, pieces);
}

}  // namespace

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

absl::StatusOr<Tensors> ReadTensors(const std::string& path) {
  const absl::StatusOr<std::string> contents = ReadFile(path);
  absl::StatusOr<Tensors> tensors = contents.ok() ? ParseTensors(*contents) : contents.status();
  GT_RETURN_IF_ERROR(Annotate(tensors.status(), path));
  return tensors;
}

absl::Status WriteTensors(const std::string& path, const Tensors& tensors) {
  return Annotate(EncodeAndWrite(path, tensors), path);
}

}  // namespace geartrain::cli
