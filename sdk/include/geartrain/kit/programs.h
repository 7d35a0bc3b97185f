// What a front end tells the library about a file whose programs have names. These are records, as
// in geartrain/sdk/records.h. A file without them has one program, which has the default name.
#ifndef GEARTRAIN_KIT_PROGRAMS_H_
#define GEARTRAIN_KIT_PROGRAMS_H_

#include <cstdint>
#include <string>
#include <tuple>

namespace geartrain::sdk {

inline constexpr char kDefaultProgram[] = "model";

namespace record {

// One of the file's programs. If the key `program` chooses none of them, the graph stays empty.
struct Program {
  static constexpr char kKey[] = "programs";
  static constexpr char kSeparator = '\n';
  std::string name;
  int64_t imported = 0;
  auto Fields() { return std::tie(name, imported); }
};

// A name under which other programs may know a constant or state. A tied one has several. Passes
// find these only where the program is loaded together with others.
struct TensorName {
  static constexpr char kKey[] = "programs.tensors";
  static constexpr char kSeparator = '\n';
  std::string name;
  std::string node;
  // Another node that holds some of the same memory, and would miss a change to this one.
  std::string overlaps;
  auto Fields() { return std::tie(name, node, overlaps); }
};

}  // namespace record
}  // namespace geartrain::sdk

#endif  // GEARTRAIN_KIT_PROGRAMS_H_
