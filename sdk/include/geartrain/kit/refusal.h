// How a formula gives up.
#ifndef GEARTRAIN_KIT_REFUSAL_H_
#define GEARTRAIN_KIT_REFUSAL_H_

#include <stdexcept>
#include <string>

namespace geartrain::inline notation {

// Abandons one node, weight or guard. It is an exception so that graphs can be written as formulas;
// the plugin catches it, and reports it with the node at fault.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] inline void Refuse(const std::string& reason) { throw Refusal(reason); }

inline void RefuseUnless(bool condition, const char* reason) {
  if (!condition) Refuse(reason);
}

}  // namespace geartrain::inline notation

#endif  // GEARTRAIN_KIT_REFUSAL_H_
