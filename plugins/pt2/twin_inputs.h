// Inputs that had one example tensor. Export takes them for one, and reads a single one of them.
#ifndef PLUGINS_PT2_TWIN_INPUTS_H_
#define PLUGINS_PT2_TWIN_INPUTS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/archive.h"
#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

class TwinInputs {
 public:
  // `inputs` are the user's, one for each leaf of the program's args and kwargs.
  static absl::StatusOr<TwinInputs> Find(const Archive& archive, const std::string& name,
                                         const Program& program,
                                         const std::vector<const Argument*>& inputs);

  // Makes a call fail where they differ. This comes ahead of the program's nodes.
  void RequireEqual(const Scope& scope, Tracer& tracer) const;
  // Makes every call fail if the program writes to one, since the file cannot say which was meant.
  void RequireUnchanged(const Scope& scope, Tracer& tracer) const;
  // Pairs of places among the tensor inputs, or nothing if there are none.
  std::string Json() const;

 private:
  struct Input {
    const Argument* name;
    size_t index;
  };
  struct Pair {
    Input read;
    Input unread;
  };

  std::vector<Pair> pairs_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TWIN_INPUTS_H_
