// Tells from a pickle's opcodes how its objects refer to each other. Nothing is imported or called.
#ifndef PLUGINS_PT2_FILE_PICKLE_SCAN_H_
#define PLUGINS_PT2_FILE_PICKLE_SCAN_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace geartrain::pt2 {

// Objects refer to each other by their places in a list, which may form cycles.
struct Pickled {
  // The place of an object with nothing in it.
  static constexpr uint32_t kNothing = 0;

  std::string text;               // Of a short string, a small integer or a global's name.
  std::vector<uint32_t> items;    // Of a tuple or list.
  std::vector<uint32_t> entries;  // Of a dict: keys and values in turn.
  uint32_t maker = kNothing;      // The class or function that would make it.
  uint32_t arguments = kNothing;  // Or the persistent id of a storage.
  uint32_t state = kNothing;
};

struct Pickle {
  std::vector<Pickled> objects;
  uint32_t root = Pickled::kNothing;
};

// Reads protocols 2 to 5.
absl::StatusOr<Pickle> ScanPickle(std::string_view bytes);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_PICKLE_SCAN_H_
