// NumPy's formats: .npy holds one array, and .npz is a zip archive of those.
#ifndef SDK_FORMATS_NUMPY_FORMAT_H_
#define SDK_FORMATS_NUMPY_FORMAT_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sdk/formats/tensor.h"

namespace geartrain::formats {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// The tensor has no name. `owner` is as for ToTensor.
absl::StatusOr<Tensor> ParseNpy(std::string_view file,
                                const std::shared_ptr<MappedFile>& owner = {});
absl::StatusOr<Tensors> ParseNpz(std::string_view file);

// What precedes the tensor's bytes in a .npy file.
absl::StatusOr<std::string> NpyHeader(const Tensor& tensor);
absl::StatusOr<std::string> EncodeNpz(const Tensors& tensors);

}  // namespace geartrain::formats

#endif  // SDK_FORMATS_NUMPY_FORMAT_H_
