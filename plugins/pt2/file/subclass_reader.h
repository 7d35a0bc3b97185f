// Finds the plain tensors within a pickled tensor subclass, from the pickle's opcodes alone.
#ifndef PLUGINS_PT2_FILE_SUBCLASS_READER_H_
#define PLUGINS_PT2_FILE_SUBCLASS_READER_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/archive.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

struct InnerTensor {
  std::string path;     // Its attribute, after those of any subclasses between, joined by dots.
  std::string storage;  // Tensors that share their storage have the same name here.
  Bytes bytes;          // Of the whole storage.
  TensorMeta meta;
};

// Gives none unless the entry holds a subclass that wraps other tensors. Leaves the check of a
// stored entry's CRC to the caller.
absl::StatusOr<std::vector<InnerTensor>> ReadInnerTensors(const Archive& archive,
                                                          std::string_view entry);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_SUBCLASS_READER_H_
