#include "plugins/pt2/file/identify.h"

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::pt2 {
namespace {

absl::Status Foreign(std::string_view what) {
  return absl::InvalidArgumentError(
      absl::StrCat("this is ", what,
                   "; save the model with torch.export.save(torch.export.export(model, args), "
                   "\"model.pt2\") in PyTorch 2.9 or newer"));
}

// A ModelProto starts with its small ir_version, and goes on to a text or message field.
bool LooksLikeOnnx(std::string_view file) {
  constexpr char kLengthDelimited = 2;
  return file.size() > 2 && file[0] == '\x08' && file[1] > 0 && file[1] < 32 &&
         (file[2] & 7) == kLengthDelimited;
}

absl::Status IdentifyOtherFile(std::string_view file) {
  if (file.empty()) return absl::DataLossError("the file is empty; copy or export it again");
  if (file.starts_with("version https://git-lfs")) {
    return absl::InvalidArgumentError(
        "this is a Git LFS pointer, not the model itself; fetch the model with `git lfs pull`");
  }
  if (file.size() > 8 && file.substr(4).starts_with(std::string_view("\0\0\0\0{", 5))) {
    return Foreign("a safetensors file, which holds weights but no program");
  }
  if (file.starts_with("\x80\x02") || file.starts_with("\x80\x04") ||
      file.starts_with("\x80\x05")) {
    return Foreign("a pickle, as torch.save used to write, which is never run here");
  }
  if (LooksLikeOnnx(file)) return Foreign("an ONNX model");
  return Foreign("not a .pt2 archive");
}

absl::Status IdentifyOtherArchive(const Archive& archive) {
  if (archive.Has("constants.pkl") || archive.HasPrefix("code/")) {
    return Foreign("a TorchScript archive");
  }
  if (archive.Has("data.pkl")) return Foreign("a torch.save file, whose pickle is never run here");
  if (archive.Has("serialized_exported_program.json") || archive.Has("data/weights/model.pt")) {
    return Foreign("an older layout of .pt2, with pickled weights");
  }
  if (archive.HasPrefix("data/aotinductor/")) {
    return Foreign("an AOTInductor package, which holds compiled code but no exported program");
  }
  return Foreign("a zip archive with no exported program");
}

absl::Status ExpectEntry(const Archive& archive, std::string_view name, std::string_view text) {
  if (!archive.Has(name)) return absl::OkStatus();
  constexpr uint64_t kMaxBytes = 1024;
  GT_ASSIGN_OR_RETURN(const Bytes entry, archive.Read(name, kMaxBytes));
  if (entry.view == text) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("the archive's ", name, " is not \"", text,
                                               "\", the only one that geartrain reads"));
}

}  // namespace

absl::StatusOr<Archive> OpenPt2(const std::string& path) {
  GT_ASSIGN_OR_RETURN(Bytes file, MapFile(path));
  if (!file.view.starts_with("PK")) return IdentifyOtherFile(file.view);
  GT_ASSIGN_OR_RETURN(Archive archive, Archive::Open(std::move(file)));
  if (ProgramNames(archive).empty() || archive.Has("data/weights/model.pt")) {
    return IdentifyOtherArchive(archive);
  }
  GT_RETURN_IF_ERROR(ExpectEntry(archive, "archive_version", "0"));
  GT_RETURN_IF_ERROR(ExpectEntry(archive, "byteorder", "little"));
  return archive;
}

std::vector<std::string> ProgramNames(const Archive& archive) {
  return archive.NamesBetween("models/", ".json");
}

}  // namespace geartrain::pt2
