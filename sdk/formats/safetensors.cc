#include "sdk/formats/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/status_macros.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

using nlohmann::json;
using Shape = std::vector<int64_t>;

constexpr size_t kLengthBytes = sizeof(uint64_t);
// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;

// The format's names are those of IR text, in capitals.
std::string TypeName(gt_dtype dtype) {
  return absl::AsciiStrToUpper(gt_dtype_row(dtype)->short_name);
}

absl::StatusOr<gt_dtype> ParseType(const json& entry) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) return absl::DataLossError("it has no dtype");
  const auto& name = field->get_ref<const std::string&>();
  for (const gt_dtype_info* row = gt_dtypes(); row->dtype != 0; ++row) {
    if (TypeName(row->dtype) == name) return row->dtype;
  }
  return absl::UnimplementedError(absl::StrCat("the type ", name, " is not supported"));
}

absl::StatusOr<Shape> ParseSizes(const json& entry, const char* key) {
  const auto is_size = [](const json& value) {
    return value.is_number_unsigned() &&
           value.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
  };
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array() ||
      !std::all_of(field->begin(), field->end(), is_size)) {
    return absl::DataLossError(absl::StrCat("its ", key, " is not a list of sizes"));
  }
  return field->get<Shape>();
}

// `unclaimed` stops overlapping entries from multiplying a small file into much memory.
absl::StatusOr<StoredTensor> ParseEntry(const std::string& name, const json& entry,
                                        std::string_view data, size_t& unclaimed) {
  GT_ASSIGN_OR_RETURN(const gt_dtype dtype, ParseType(entry));
  GT_ASSIGN_OR_RETURN(Shape shape, ParseSizes(entry, "shape"));
  GT_ASSIGN_OR_RETURN(const Shape range, ParseSizes(entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1] || std::cmp_greater(range[1], data.size())) {
    return absl::DataLossError("its data lies outside the file, which may be cut off");
  }
  const std::string_view bytes = data.substr(range[0], range[1] - range[0]);
  if (bytes.size() > unclaimed) return absl::DataLossError("its data overlaps another tensor's");
  unclaimed -= bytes.size();
  StoredTensor tensor = {name, dtype, std::move(shape), bytes};
  GT_RETURN_IF_ERROR(CheckSize(tensor));
  return tensor;
}

}  // namespace

bool LooksLikeSafetensors(std::string_view file) {
  return file.size() > kLengthBytes && file[kLengthBytes] == '{';
}

absl::StatusOr<size_t> ByteSize(gt_dtype dtype, const Shape& shape) {
  if (gt_dtype_size(dtype) == 0) return absl::InvalidArgumentError("its dtype is unknown");
  if (shape.size() > GT_MAX_RANK) {
    return absl::InvalidArgumentError(
        absl::StrCat("it has ", shape.size(), " axes; the limit is ", GT_MAX_RANK));
  }
  auto bytes = static_cast<int64_t>(gt_dtype_size(dtype));
  for (int64_t size : shape) {
    // An empty axis counts as 1 here, so that strides cannot overflow either.
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the shape [", absl::StrJoin(shape, ", "), "] is impossible"));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

absl::Status CheckSize(const StoredTensor& tensor) {
  GT_ASSIGN_OR_RETURN(const size_t needed, ByteSize(tensor.dtype, tensor.shape));
  if (needed == tensor.bytes.size()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(gt_dtype_name(tensor.dtype), "[",
                                          absl::StrJoin(tensor.shape, ", "), "] takes ", needed,
                                          " bytes, but there are ", tensor.bytes.size()));
}

absl::StatusOr<std::vector<StoredTensor>> ParseSafetensors(std::string_view file) {
  return ParseSafetensors(file, [](const std::string& /*name*/) { return true; });
}

absl::StatusOr<std::vector<StoredTensor>> ParseSafetensors(
    std::string_view file, absl::FunctionRef<bool(const std::string& name)> is_wanted) {
  if (!LooksLikeSafetensors(file)) {
    return absl::InvalidArgumentError("not a safetensors file");
  }
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  file.remove_prefix(kLengthBytes);
  if (length > std::min<uint64_t>(file.size(), kMaxHeaderBytes)) {
    return absl::DataLossError("the safetensors header is cut off or too long");
  }
  const json header = json::parse(file.substr(0, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return absl::DataLossError("the safetensors header is not valid JSON");

  const std::string_view data = file.substr(length);
  size_t unclaimed = data.size();
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__" || !is_wanted(name)) continue;
    absl::StatusOr<StoredTensor> tensor = ParseEntry(name, entry, data, unclaimed);
    GT_RETURN_IF_ERROR(Annotate(tensor.status(), absl::StrCat("tensor '", name, "'")));
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

std::string SafetensorsHeader(const std::vector<StoredTensor>& tensors) {
  // transformers looks for this.
  json header = {{"__metadata__", {{"format", "pt"}}}};
  size_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    const size_t end = offset + ByteSize(tensor.dtype, tensor.shape).value_or(0);
    header[tensor.name] = {{"dtype", TypeName(tensor.dtype)},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  text.append(-text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

}  // namespace geartrain
