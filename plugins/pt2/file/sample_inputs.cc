#include "plugins/pt2/file/sample_inputs.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "geartrain/kit/status_macros.h"
#include "miniz/miniz.h"
#include "plugins/pt2/file/pickle_scan.h"

namespace geartrain::pt2 {
namespace {

constexpr uint64_t kMaxPickleBytes = uint64_t{64} << 20;
// Objects may be shared, so a walk can take far more steps than there are objects.
constexpr size_t kMaxWalkSteps = 20'000'000;

// The entry is what torch.save writes: a zip file that holds a pickle, and the tensors' data.
absl::StatusOr<Pickle> PickleIn(std::string_view saved) {
  mz_zip_archive zip = {};
  const absl::Cleanup closer = [&] { mz_zip_reader_end(&zip); };
  mz_zip_archive_file_stat entry;
  const bool opened = mz_zip_reader_init_mem(&zip, saved.data(), saved.size(), 0) != 0;
  const int index =
      opened ? mz_zip_reader_locate_file(&zip, "data.pkl", nullptr, MZ_ZIP_FLAG_IGNORE_PATH) : -1;
  if (index >= 0 && mz_zip_reader_file_stat(&zip, index, &entry) != 0 &&
      entry.m_uncomp_size <= kMaxPickleBytes) {
    std::string bytes(entry.m_uncomp_size, '\0');
    if (mz_zip_reader_extract_to_mem(&zip, index, bytes.data(), bytes.size(), 0) != 0)
      return ScanPickle(bytes);
  }
  return absl::DataLossError("it holds no whole pickle of at most 64 MiB");
}

// Follows the program's trees through the pickled arguments.
class SampleMatcher {
 public:
  SampleMatcher(const Pickle& pickle, const std::vector<bool>& is_tensor)
      : objects_(pickle.objects), is_tensor_(is_tensor) {}

  bool gave_up() const { return steps_ > kMaxWalkSteps; }
  std::vector<uint32_t>& identities() { return identities_; }

  void Match(const Tree& tree, uint32_t object) {
    if (tree.kind == Tree::kLeaf) return identities_.push_back(object);
    const std::optional<std::vector<uint32_t>> parts = PartsOf(tree, objects_[object]);
    const size_t first = identities_.size();
    for (size_t i = 0; i < tree.children.size(); ++i)
      Match(tree.children[i], parts ? (*parts)[i] : Pickled::kNothing);
    if (!parts && object != Pickled::kNothing) MatchInOrder(first, object);
  }

 private:
  bool Spend(size_t steps) {
    steps_ += steps;
    return !gave_up();
  }

  std::optional<std::vector<uint32_t>> ByName(const Tree& tree, const Pickled& dict) {
    if (tree.names.size() != tree.children.size() || !Spend(dict.entries.size())) return {};
    std::unordered_map<std::string_view, uint32_t> values;
    for (size_t i = 0; i + 1 < dict.entries.size(); i += 2)
      values[objects_[dict.entries[i]].text] = dict.entries[i + 1];
    std::vector<uint32_t> parts;
    for (const std::string& name : tree.names) {
      const auto found = values.find(name);
      if (found == values.end()) return {};
      parts.push_back(found->second);
    }
    return parts;
  }

  // A dataclass keeps its fields as its state, and a named tuple as its maker's arguments.
  std::optional<std::vector<uint32_t>> PartsOf(const Tree& tree, const Pickled& object) {
    if (auto parts = ByName(tree, object)) return parts;
    if (auto parts = ByName(tree, objects_[object.state])) return parts;
    if (object.items.size() == tree.children.size()) return object.items;
    const std::vector<uint32_t>& arguments = objects_[object.arguments].items;
    if (!tree.names.empty() && tree.kind != Tree::kDict && arguments.size() == tree.names.size())
      return arguments;
    return {};
  }

  bool IsTensor(const Pickled& object) const {
    const std::string& maker = objects_[object.maker].text;
    return maker.starts_with("_rebuild_") || maker == "_reconstruct_fake_tensor";
  }

  // Another class flattens itself with code that is not in the file. If it holds as many tensors as
  // it gave, they are taken to be in the same order.
  void MatchInOrder(size_t first_leaf, uint32_t root) {
    std::vector<uint32_t> tensors;
    std::unordered_set<uint32_t> seen;
    for (std::vector<uint32_t> open = {root}; !open.empty() && Spend(1);) {
      const uint32_t next = open.back();
      open.pop_back();
      const Pickled& object = objects_[next];
      if (IsTensor(object)) {
        tensors.push_back(next);
      } else if (seen.insert(next).second) {
        open.push_back(object.state);
        open.insert(open.end(), object.entries.rbegin(), object.entries.rend());
        open.insert(open.end(), object.items.rbegin(), object.items.rend());
        open.push_back(object.arguments);
      }
    }
    std::vector<size_t> leaves;
    for (size_t i = first_leaf; i < std::min(identities_.size(), is_tensor_.size()); ++i) {
      if (is_tensor_[i]) leaves.push_back(i);
    }
    if (leaves.size() != tensors.size()) return;
    for (size_t i = 0; i < leaves.size(); ++i) identities_[leaves[i]] = tensors[i];
  }

  const std::vector<Pickled>& objects_;
  const std::vector<bool>& is_tensor_;
  std::vector<uint32_t> identities_;
  size_t steps_ = 0;
};

absl::StatusOr<std::vector<uint32_t>> IdentitiesIn(std::string_view saved, const Program& program,
                                                   const std::vector<bool>& is_tensor) {
  GT_ASSIGN_OR_RETURN(const Pickle pickle, PickleIn(saved));
  const std::vector<uint32_t>& pair = pickle.objects[pickle.root].items;
  if (pair.size() != 2) return absl::DataLossError("it is not a pair of args and kwargs");
  SampleMatcher matcher(pickle, is_tensor);
  matcher.Match(program.args, pair[0]);
  matcher.Match(program.kwargs, pair[1]);
  if (matcher.gave_up()) return absl::ResourceExhaustedError("its objects are too entangled");
  matcher.identities().resize(is_tensor.size());
  return std::move(matcher.identities());
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> SampleIdentities(const Archive& archive,
                                                       const std::string& name,
                                                       const Program& program,
                                                       const std::vector<bool>& is_tensor) {
  const std::string entry = "data/sample_inputs/" + name + ".pt";
  Bytes saved;
  if (archive.Has(entry)) {
    GT_ASSIGN_OR_RETURN(saved, archive.Read(entry));
  }
  if (saved.view.empty()) return std::vector<uint32_t>(is_tensor.size());
  absl::StatusOr<std::vector<uint32_t>> identities = IdentitiesIn(saved.view, program, is_tensor);
  saved.Evict(saved.view);
  GT_RETURN_IF_ERROR(Annotate(identities.status(), entry));
  return identities;
}

}  // namespace geartrain::pt2
