#include "tests/fuzz/parsers.h"

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "miniz/miniz.h"
#include "plugins/pt2/file/pickle_scan.h"
#include "sdk/formats/numpy_format.h"
#include "sdk/formats/safetensors.h"
#include "tests/fuzz/stored_files.h"
#include "tests/support/ir_model.h"
#include "tools/cli/files.h"

namespace geartrain::testing {
namespace {

// A small limit keeps a program that unrolls into many nodes from being slow.
const gt_options* Options() {
  static const absl::NoDestructor<ModelOptions> options(ModelOptions{.config = "max_nodes: 20000"});
  static const absl::NoDestructor<RawOptions> raw(*options);
  return raw->get();
}

absl::Status Archive(std::string_view bytes) {
  const TemporaryFile file(bytes);
  return TakeText([&](char** json) { return gt_inspect(file.path(), Options(), json); }).status();
}

// The example model's archive, with another program in it.
absl::Status Program(std::string_view json) {
  static const absl::NoDestructor<std::string> example(
      cli::ReadFile("examples/digits.pt2").value());
  mz_zip_archive reader = {};
  mz_zip_archive writer = {};
  bool built = mz_zip_reader_init_mem(&reader, example->data(), example->size(), 0) != 0 &&
               mz_zip_writer_init_heap(&writer, 0, 0) != 0;
  for (mz_uint i = 0; built && i < mz_zip_reader_get_num_files(&reader); ++i) {
    mz_zip_archive_file_stat entry;
    built = mz_zip_reader_file_stat(&reader, i, &entry) != 0;
    std::string content(built ? entry.m_uncomp_size : 0, '\0');
    built =
        built && mz_zip_reader_extract_to_mem(&reader, i, content.data(), content.size(), 0) != 0;
    if (std::string_view(entry.m_filename).ends_with("models/model.json")) content = json;
    built = built && mz_zip_writer_add_mem(&writer, entry.m_filename, content.data(),
                                           content.size(), MZ_NO_COMPRESSION) != 0;
  }
  void* data = nullptr;
  size_t size = 0;
  if (!built || mz_zip_writer_finalize_heap_archive(&writer, &data, &size) == 0)
    throw std::runtime_error("cannot build the archive");
  absl::Status status = Archive({static_cast<const char*>(data), size});
  mz_free(data);
  mz_zip_writer_end(&writer);
  mz_zip_reader_end(&reader);
  return status;
}

// A program with one dynamic input, and the text as its guard.
absl::Status Sizes(std::string_view text) {
  static const absl::NoDestructor<std::string> program(
      cli::ReadFile("tests/fuzz/corpus/program/accepted-guarded").value());
  const std::string quoted =
      absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", " "}});
  return Program(absl::StrReplaceAll(*program, {{"True or True", quoted}}));
}

absl::Status Ir(std::string_view text) {
  const TemporaryFile file(absl::StrCat("geartrain-ir 1\n", text));
  return TakeText([&](char** printed) { return gt_optimize(file.path(), Options(), "", printed); })
      .status();
}

absl::Status Numpy(std::string_view bytes) {
  return bytes.starts_with("PK") ? formats::ParseNpz(bytes).status()
                                 : formats::ParseNpy(bytes).status();
}

absl::Status Pickle(std::string_view bytes) { return pt2::ScanPickle(bytes).status(); }

absl::Status Safetensors(std::string_view bytes) { return ParseSafetensors(bytes).status(); }

absl::Status Config(std::string_view text) {
  gt_gears* gears = nullptr;
  absl::Status status = TakeStatus(gt_gears_create(std::string(text).c_str(), &gears));
  gt_gears_free(gears);
  return status;
}

}  // namespace

Parser FindParser(std::string_view name) {
  constexpr std::pair<std::string_view, Parser> kParsers[] = {{"archive", Archive},
                                                              {"program", Program},
                                                              {"sizes", Sizes},
                                                              {"ir", Ir},
                                                              {"numpy", Numpy},
                                                              {"safetensors", Safetensors},
                                                              {"config", Config},
                                                              {"pickle", Pickle},
                                                              {"packed", ParsePacked},
                                                              {"checkpoint", ParseCheckpoint},
                                                              {"manifest", ParseManifest},
                                                              {"shards", ParseShardIndex},
                                                              {"keys", ParseTrainingConfig}};
  for (const auto& [known, parser] : kParsers) {
    if (known == name) return parser;
  }
  return nullptr;
}

}  // namespace geartrain::testing
