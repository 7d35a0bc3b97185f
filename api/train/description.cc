#include "api/train/description.h"

#include "absl/crc/crc32c.h"
#include "api/formats/checkpoint_names.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "nlohmann/json.hpp"

namespace geartrain::checkpoint {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kFormat[] = "geartrain-checkpoint";
constexpr size_t kMaxDescriptionBytes = size_t{64} << 20;
constexpr int kMaxNesting = 64;
// Begins the last member, whose value is the checksum of all the text before this.
constexpr std::string_view kSeal = ",\n  \"crc32c\": ";

// Copying and printing recurse, so the depth is limited.
absl::StatusOr<Json> ParseJson(std::string_view text, int max_depth) {
  bool too_deep = false;
  const auto watch = [&](int depth, Json::parse_event_t, Json&) {
    too_deep = too_deep || depth > max_depth;
    return !too_deep;
  };
  Json json = Json::parse(text, watch, /*allow_exceptions=*/false);
  GT_REQUIRE(!too_deep && !json.is_discarded(), "it is not JSON, or is nested too deeply");
  return json;
}

std::string Sealed(std::string_view text) {
  return absl::StrCat(text, kSeal, static_cast<uint32_t>(absl::ComputeCrc32c(text)), "\n}\n");
}

Json ToJson(Fingerprint print) { return {{"bytes", print.bytes}, {"crc32c", print.crc32c}}; }

absl::StatusOr<Fingerprint> FingerprintIn(Json& files, const char* name) {
  Json& file = files[name];
  GT_REQUIRE(
      file.is_object() && file["bytes"].is_number_unsigned() && file["crc32c"].is_number_unsigned(),
      "it lacks the size or checksum of ", name);
  return Fingerprint{file["bytes"].get<uint64_t>(), file["crc32c"].get<uint32_t>()};
}

absl::StatusOr<Description> ParseDescription(std::string_view text) {
  GT_ASSIGN_OR_RETURN(Json json, ParseJson(text, kMaxNesting + 1));
  GT_REQUIRE(json.is_object() && json["format"] == kFormat,
             "it does not describe a checkpoint of geartrain's");
  const Json version = json["format_version"];
  GT_REQUIRE(version == 1 || version == kFormatVersion, "format_version is ", version.dump(),
             ", but this geartrain reads versions 1 to ", kFormatVersion);
  // Version 1 has no checksum, so one that is there shows a damaged version number.
  if ((version != 1 || json.contains("crc32c")) &&
      text != Sealed(text.substr(0, text.rfind(kSeal))))
    return absl::DataLossError("it is damaged or was edited: its checksum has changed");
  GT_REQUIRE(json["files"].is_object(), "it lists no files");
  GT_REQUIRE(json["updates"].is_number_integer() && json.contains("position"),
             "it lacks the updates or the position");
  Description description = {version.get<int>(), json["updates"].get<int64_t>(),
                             json["position"].dump()};
  GT_ASSIGN_OR_RETURN(description.weights, FingerprintIn(json["files"], kWeights));
  GT_ASSIGN_OR_RETURN(description.rest, FingerprintIn(json["files"], kRest));
  return description;
}

}  // namespace

absl::StatusOr<Description> Description::Read(const std::filesystem::path& snapshot) {
  const absl::StatusOr<std::string> text =
      ReadRegularFile(snapshot / kDescription, kMaxDescriptionBytes);
  absl::StatusOr<Description> description = text.ok() ? ParseDescription(*text) : text.status();
  GT_RETURN_IF_ERROR(Annotate(description.status(), kDescription));
  return description;
}

std::string Description::Text() const {
  const Json json = {{"format", kFormat},
                     {"format_version", version},
                     {"updates", updates},
                     {"position", Json::parse(position)},
                     {"files", {{kWeights, ToJson(weights)}, {kRest, ToJson(rest)}}}};
  const std::string text = json.dump(2);
  return Sealed(std::string_view(text).substr(0, text.rfind('\n')));
}

// What could not be read back must not take the place of a checkpoint that can.
absl::Status CheckPosition(std::string_view json) {
  constexpr size_t kRoomForFingerprints = 1024;
  GT_RETURN_IF_ERROR(ParseJson(json, kMaxNesting).status());
  const Description trial = {.position = std::string(json)};
  GT_REQUIRE(trial.Text().size() + kRoomForFingerprints <= kMaxDescriptionBytes,
             "it takes more than 64 MiB");
  return absl::OkStatus();
}

}  // namespace geartrain::checkpoint
