// Makes the programs of a package use one copy of each weight, and one state.
//
// An archive stores each program's tensors apart, and does not record which were one. Weights never
// change, so equal ones can be shared whatever they are called. Buffers are joined by name.
#ifndef API_MODEL_SHARED_TENSORS_H_
#define API_MODEL_SHARED_TENSORS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/programs.h"
#include "api/gears/prepared_model.h"

namespace geartrain {

// The exact graph, and the padded one if there is one.
std::vector<Graph*> GraphsOf(const PreparedModel& model);

class SharedWeights {
 public:
  // Gives each constant the buffer of an equal one that this has met before. A back end's packed
  // forms belong to the buffer, and so are shared too.
  absl::Status Share(const PreparedModel& model);

 private:
  absl::StatusOr<BufferRef> Find(const Node& constant);

  // By type and checksum.
  std::map<std::pair<std::string, uint32_t>, std::vector<BufferRef>> known_;
};

class SharedBuffers {
 public:
  // Finds the buffers that one program changes and another uses, and makes them state in all.
  static absl::StatusOr<SharedBuffers> Join(absl::Span<const NamedProgram> programs);

  // Once those programs are prepared: gives each one that has state the `state` nodes of them all,
  // in one order, so that they run on the same list of blocks. A cache that a pass has narrowed in
  // one program becomes narrow in all.
  absl::Status Align(absl::Span<const PreparedModel> models) const;

 private:
  // For each program, by the name of a `state` node, a number that is the same in the others.
  std::vector<std::map<std::string, size_t>> numbers_;
};

}  // namespace geartrain

#endif  // API_MODEL_SHARED_TENSORS_H_
