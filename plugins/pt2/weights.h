// Turns the archive's payloads into constants, and those that are written into state.
#ifndef PLUGINS_PT2_WEIGHTS_H_
#define PLUGINS_PT2_WEIGHTS_H_

#include <cstddef>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/archive.h"
#include "plugins/pt2/file/checksums.h"
#include "plugins/pt2/file/subclass_reader.h"
#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

class Weights {
 public:
  Weights(const Archive& archive, const Program& program, Tracer& tracer)
      : archive_(archive), program_(program), tracer_(tracer), checksums_(archive, program) {}

  // Tied weights give the same Alias. A damaged file is an error; a weight that is whole but not
  // supported is a Refusal. A tensor subclass gives a stand-in of the type `recorded`.
  absl::StatusOr<Alias*> Load(const Spec& spec, const TensorMeta& recorded);
  // Records the keys of the module's state_dict, for a model whose weights will be given others.
  void EmitStateDict();
  // Records every name of each weight, for a program that may share it with another.
  void EmitNames();
  // Waits for the check of the weights' CRCs, and adds the updates of those that were written. No
  // Alias may be read afterwards.
  absl::Status EmitUpdates();

 private:
  struct Weight {
    std::string name;
    std::string entry;
    std::string_view extent;  // The bytes from its first element to its last.
    Tensor constant;
    Alias* alias;
    std::vector<std::string> keys;  // In the state_dict.
    std::vector<std::string> all_names;
  };
  struct Storage {
    Bytes bytes;
    // Places in `weights_`, by scalar type, offset, sizes and strides.
    std::map<std::tuple<int64_t, int64_t, Ints, Ints>, size_t> views;
  };

  absl::StatusOr<Alias*> LoadSubclass(const Spec& spec, const std::string& entry,
                                      const TensorMeta& recorded);
  // `entry` is a key of `storages_`.
  absl::StatusOr<Alias*> LoadTensor(const Spec& spec, const std::string& entry,
                                    const TensorMeta& meta);
  // Another that has part of its storage, or null.
  const Weight* FindOverlap(const Weight& weight) const;
  void RefuseOverlap(const Weight& written) const;
  static Alias* NoteKey(const Spec& spec, Weight& weight);
  Tensor NewState(const Weight& weight);

  const Archive& archive_;
  const Program& program_;
  Tracer& tracer_;
  PayloadChecksums checksums_;
  std::map<std::string, Storage> storages_;
  std::map<std::string, std::vector<InnerTensor>> pickles_;  // By entry.
  std::vector<Weight> weights_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_WEIGHTS_H_
