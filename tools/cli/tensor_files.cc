#include "tools/cli/tensor_files.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "sdk/formats/numpy_format.h"
#include "sdk/formats/safetensors.h"
#include "tools/cli/files.h"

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
