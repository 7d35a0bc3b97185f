#include "plugins/pt2/file/subclass_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "plugins/pt2/file/pickle_scan.h"

namespace geartrain::pt2 {
namespace {

// A quantized weight takes under 2 KiB, and has a dozen attributes.
constexpr size_t kMaxSubclassPickleBytes = size_t{1} << 20;
constexpr size_t kMaxAttributes = 256;
constexpr size_t kMaxAxes = 64;
constexpr int kMaxNesting = 8;

// The number by which programs name the dtype of a storage's class, or a dtype itself.
std::optional<int64_t> ScalarTypeNamed(std::string_view name) {
  static constexpr std::pair<std::string_view, int64_t> kTypes[] = {
      {"ByteStorage", 1},      {"CharStorage", 2},  {"ShortStorage", 3},  {"IntStorage", 4},
      {"LongStorage", 5},      {"HalfStorage", 6},  {"FloatStorage", 7},  {"DoubleStorage", 8},
      {"BoolStorage", 12},     {"uint16", 28},      {"uint32", 34},       {"uint64", 35},
      {"BFloat16Storage", 13}, {"float8_e5m2", 30}, {"float8_e4m3fn", 29}};
  const auto* found = std::ranges::find(kTypes, name, &std::pair<std::string_view, int64_t>::first);
  return found != std::end(kTypes) ? std::optional(found->second) : std::nullopt;
}

// Follows the calls that torch.save writes, without making them.
class SubclassWalker {
 public:
  SubclassWalker(const Archive& saved, const Pickle& pickle)
      : saved_(saved), objects_(pickle.objects) {}

  std::vector<InnerTensor>& found() { return found_; }

  absl::Status Walk(uint32_t place, const std::string& path, int nesting) {
    if (nesting > kMaxNesting) return absl::DataLossError("its pickle nests too deeply");
    const std::string& maker = objects_[objects_[place].maker].text;
    const uint32_t arguments = objects_[place].arguments;
    if (maker.starts_with("_rebuild_parameter")) return Walk(Item(arguments, 0), path, nesting + 1);
    if (maker != "_rebuild_from_type_v2") return AddTensor(maker, arguments, path);
    // Its arguments are a further maker, the class, that maker's arguments, and the attributes.
    const std::string& inner_maker = objects_[Item(arguments, 0)].text;
    if (inner_maker != "_rebuild_wrapper_subclass")
      return AddTensor(inner_maker, Item(arguments, 2), path);
    // A class with slots has a pair of dicts.
    const uint32_t state = Item(arguments, 3);
    for (const uint32_t dict : {state, Item(state, 0), Item(state, 1)}) {
      const std::vector<uint32_t>& entries = objects_[dict].entries;
      for (size_t i = 0; i + 1 < entries.size(); i += 2) {
        if (++attributes_ > kMaxAttributes)
          return absl::DataLossError("its pickle has too many attributes");
        const std::string& name = objects_[entries[i]].text;
        GT_RETURN_IF_ERROR(
            Walk(entries[i + 1], path.empty() ? name : absl::StrCat(path, ".", name), nesting + 1));
      }
    }
    return absl::OkStatus();
  }

 private:
  uint32_t Item(uint32_t tuple, size_t index) const {
    const std::vector<uint32_t>& items = objects_[tuple].items;
    return index < items.size() ? items[index] : Pickled::kNothing;
  }

  bool ReadNumber(uint32_t place, SymInt& number) const {
    return absl::SimpleAtoi(objects_[place].text, &number.example);
  }

  bool ReadNumbers(uint32_t tuple, std::vector<SymInt>& numbers) const {
    const std::vector<uint32_t>& items = objects_[tuple].items;
    return items.size() <= kMaxAxes && std::ranges::all_of(items, [&](uint32_t item) {
             return ReadNumber(item, numbers.emplace_back());
           });
  }

  // The arguments are the storage, offset, sizes, strides, requires_grad, hooks, in the third
  // version the dtype, and perhaps marks of a lazy negation. Any other object is passed over.
  absl::Status AddTensor(std::string_view maker, uint32_t arguments, const std::string& path) {
    const bool names_dtype = maker == "_rebuild_tensor_v3";
    if (path.empty() || (maker != "_rebuild_tensor_v2" && !names_dtype)) return absl::OkStatus();
    const uint32_t storage = objects_[Item(arguments, 0)].arguments;
    const std::string& type = objects_[names_dtype ? Item(arguments, 6) : Item(storage, 1)].text;
    const std::optional<int64_t> scalar_type = ScalarTypeNamed(type);
    if (!scalar_type) {
      return absl::UnimplementedError(
          absl::StrCat("its tensor ", path, " has the type '", type, "', which is not supported"));
    }
    if (!objects_[Item(arguments, names_dtype ? 7 : 6)].entries.empty()) {
      return absl::UnimplementedError(
          absl::StrCat("its tensor ", path, " is a negated view, which is not supported"));
    }
    TensorMeta meta = {.scalar_type = *scalar_type};
    const std::optional<StoredEntry> stored =
        saved_.FindStored("data/" + objects_[Item(storage, 2)].text);
    if (!stored || !ReadNumber(Item(arguments, 1), meta.offset) ||
        !ReadNumbers(Item(arguments, 2), meta.sizes) ||
        !ReadNumbers(Item(arguments, 3), meta.strides) || meta.sizes.size() != meta.strides.size())
      return absl::DataLossError(absl::StrCat("its tensor ", path, " is damaged"));
    found_.push_back({path, stored->name, stored->bytes, std::move(meta)});
    return absl::OkStatus();
  }

  const Archive& saved_;
  const std::vector<Pickled>& objects_;
  std::vector<InnerTensor> found_;
  size_t attributes_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<InnerTensor>> ReadInnerTensors(const Archive& archive,
                                                          std::string_view entry) {
  const std::optional<StoredEntry> stored = archive.FindStored(entry);
  GT_ASSIGN_OR_RETURN(const Bytes bytes, stored ? stored->bytes : archive.Read(entry));
  if (!bytes.view.starts_with("PK")) return std::vector<InnerTensor>();
  // This is what torch.save writes: a zip file with a pickle and the storages, none compressed.
  GT_ASSIGN_OR_RETURN(const Archive saved, archive.OpenWithin(bytes));
  const std::optional<StoredEntry> text = saved.FindStored("data.pkl");
  if (!text || text->bytes.view.size() > kMaxSubclassPickleBytes)
    return absl::DataLossError("it holds no pickle of at most 1 MiB");
  GT_ASSIGN_OR_RETURN(const Pickle pickle, ScanPickle(text->bytes.view));
  SubclassWalker walker(saved, pickle);
  GT_RETURN_IF_ERROR(walker.Walk(pickle.root, "", 0));
  return std::move(walker.found());
}

}  // namespace geartrain::pt2
