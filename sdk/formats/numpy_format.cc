#include "sdk/formats/numpy_format.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/dtype.h"
#include "miniz/miniz.h"

namespace geartrain::formats {
namespace {

constexpr size_t kHeaderAlignment = 64;
constexpr uint64_t kMaxInflatedBytes = uint64_t{16} << 30;
// No deflate stream expands by more than this.
constexpr uint64_t kMaxDeflateRatio = 1032;

// The kind and the size, as in "f4". Empty for bfloat16, which NumPy lacks.
std::string TypeCode(gt_dtype dtype) {
  if (dtype == GT_BOOL) return "b1";
  if (dtype == GT_BF16) return "";
  return absl::StrCat(sdk::IsFloat(dtype)    ? "f"
                      : sdk::IsSigned(dtype) ? "i"
                                             : "u",
                      gt_dtype_size(dtype));
}

// The header is a Python dict literal. Gives the text from a key's value onwards.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return "";
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

struct ElementType {
  gt_dtype dtype;
  bool big_endian;
  bool is_complex = false;
};

absl::StatusOr<ElementType> ParseElementType(std::string_view header) {
  std::string_view text = ValueOf(header, "descr");
  if (!text.starts_with('\'') && !text.starts_with('"')) {
    return absl::UnimplementedError("the array's type is not a plain number");
  }
  text = text.substr(1, text.find(text[0], 1) - 1);
  const std::string_view code = text.find_first_of("<>|=") == 0 ? text.substr(1) : text;
  for (const gt_dtype dtype : sdk::AllDtypes()) {
    if (!code.empty() && code == TypeCode(dtype)) return ElementType{dtype, text.starts_with('>')};
  }
  if (code == "c8" || code == "c16")
    return ElementType{code == "c8" ? GT_F32 : GT_F64, text.starts_with('>'), /*is_complex=*/true};
  return absl::UnimplementedError(absl::StrCat("the NumPy type '", text, "' is not supported"));
}

absl::StatusOr<Shape> ParseShape(std::string_view header) {
  std::string_view text = ValueOf(header, "shape");
  const absl::Status malformed = absl::DataLossError("the .npy header has no valid shape");
  if (!absl::ConsumePrefix(&text, "(") || text.find(')') == std::string_view::npos) {
    return malformed;
  }
  Shape shape;
  text = text.substr(0, text.find(')'));
  for (std::string_view size : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back())) return malformed;
  }
  return shape;
}

// Removes the header from the front of `file`.
absl::StatusOr<std::string_view> TakeHeader(std::string_view& file) {
  if (!absl::ConsumePrefix(&file, kNpyMagic)) return absl::DataLossError("not a .npy array");
  const absl::Status cut_off = absl::DataLossError("the .npy header is cut off");
  if (file.size() < 2 + sizeof(uint32_t)) return cut_off;
  const int version = static_cast<uint8_t>(file[0]);
  if (version < 1 || version > 3) {
    return absl::UnimplementedError(absl::StrCat(".npy version ", version, " is not supported"));
  }
  const size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 2, length_bytes);
  file.remove_prefix(2 + length_bytes);
  if (length > file.size()) return cut_off;
  const std::string_view header = file.substr(0, length);
  file.remove_prefix(length);
  return header;
}

void SwapBytes(Tensor& tensor) {
  const size_t width = gt_dtype_size(tensor.dtype);
  char* const end = tensor.data.get() + tensor.Bytes().size();
  for (char* element = tensor.data.get(); element != end; element += width) {
    std::reverse(element, element + width);
  }
}

absl::Status ZipError(mz_zip_archive& zip) {
  return absl::DataLossError(absl::StrCat("the .npz archive is damaged or cut off: ",
                                          mz_zip_get_error_string(mz_zip_get_last_error(&zip))));
}

// `budget` is the number of bytes that the rest of the archive may inflate to.
absl::StatusOr<Tensor> ParseMember(mz_zip_archive& zip, const mz_zip_archive_file_stat& member,
                                   uint64_t& budget) {
  if (member.m_uncomp_size > budget) {
    return absl::DataLossError(
        absl::StrCat("it claims ", member.m_uncomp_size,
                     " bytes, more than the archive can hold or than the limit of 16 GiB"));
  }
  budget -= member.m_uncomp_size;
  std::string file(member.m_uncomp_size, '\0');
  if (!mz_zip_reader_extract_to_mem(&zip, member.m_file_index, file.data(), file.size(), 0)) {
    return ZipError(zip);
  }
  return ParseNpy(file);
}

}  // namespace

absl::StatusOr<Tensor> ParseNpy(std::string_view file, const std::shared_ptr<MappedFile>& owner) {
  GT_ASSIGN_OR_RETURN(const std::string_view header, TakeHeader(file));
  GT_ASSIGN_OR_RETURN(const ElementType type, ParseElementType(header));
  GT_ASSIGN_OR_RETURN(Shape shape, ParseShape(header));
  const std::string_view fortran_order = ValueOf(header, "fortran_order");
  if (!fortran_order.starts_with("True") && !fortran_order.starts_with("False")) {
    return absl::DataLossError("the .npy header has no valid fortran_order");
  }
  if (type.is_complex && fortran_order.starts_with("True")) {
    return absl::UnimplementedError(
        "a complex array in Fortran order is not supported; save numpy.ascontiguousarray(array)");
  }
  if (type.is_complex) shape.push_back(2);
  GT_ASSIGN_OR_RETURN(Tensor tensor, ToTensor({"", type.dtype, std::move(shape), file},
                                              type.big_endian ? nullptr : owner));
  tensor.column_major = fortran_order.starts_with("True");
  if (type.big_endian) SwapBytes(tensor);
  return tensor;
}

absl::StatusOr<Tensors> ParseNpz(std::string_view file) {
  mz_zip_archive zip{};
  if (!mz_zip_reader_init_mem(&zip, file.data(), file.size(), 0)) return ZipError(zip);
  const absl::Cleanup closer = [&zip] { mz_zip_reader_end(&zip); };
  uint64_t budget = std::min(kMaxInflatedBytes, file.size() * kMaxDeflateRatio);
  Tensors tensors;
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&zip); ++index) {
    mz_zip_archive_file_stat member;
    if (!mz_zip_reader_file_stat(&zip, index, &member)) return ZipError(zip);
    std::string_view name = member.m_filename;
    if (!absl::ConsumeSuffix(&name, ".npy")) {
      return absl::InvalidArgumentError(absl::StrCat(
          "not a .npz file: it holds '", name,
          "'. Save tensors with safetensors.torch.save_file or numpy.savez, not torch.save"));
    }
    absl::StatusOr<Tensor> tensor = ParseMember(zip, member, budget);
    GT_RETURN_IF_ERROR(Annotate(tensor.status(), absl::StrCat("array '", name, "'")));
    tensor->name = name;
    tensors.push_back(*std::move(tensor));
  }
  return tensors;
}

absl::StatusOr<std::string> NpyHeader(const Tensor& tensor) {
  const std::string code = TypeCode(tensor.dtype);
  if (code.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(tensor.name, " is ", gt_dtype_name(tensor.dtype),
                                                   ", which NumPy lacks; write safetensors"));
  }
  std::string text =
      absl::StrCat("{'descr': '<", code, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "", ")}");
  const size_t unpadded = kNpyMagic.size() + 2 + sizeof(uint16_t) + text.size() + 1;
  text.append(-unpadded % kHeaderAlignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xff),
                                          static_cast<char>(text.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, text);
}

absl::StatusOr<std::string> EncodeNpz(const Tensors& tensors) {
  std::string archive;
  mz_zip_archive zip{};
  zip.m_pIO_opaque = &archive;
  zip.m_pWrite = [](void* opaque, mz_uint64 offset, const void* bytes, size_t size) {
    auto& out = *static_cast<std::string*>(opaque);
    out.resize(std::max<size_t>(out.size(), offset + size));
    std::copy_n(static_cast<const char*>(bytes), size, out.data() + offset);
    return size;
  };
  const absl::Status failed = absl::InternalError("cannot build the .npz archive");
  if (!mz_zip_writer_init(&zip, 0)) return failed;
  const absl::Cleanup closer = [&zip] { mz_zip_writer_end(&zip); };
  for (const Tensor& tensor : tensors) {
    GT_ASSIGN_OR_RETURN(std::string file, NpyHeader(tensor));
    file.append(tensor.Bytes());
    const std::string name = tensor.name + ".npy";
    if (!mz_zip_writer_add_mem(&zip, name.c_str(), file.data(), file.size(), MZ_NO_COMPRESSION)) {
      return failed;
    }
  }
  if (!mz_zip_writer_finalize_archive(&zip)) return failed;
  return archive;
}

}  // namespace geartrain::formats
