// How a translation gives up.
#ifndef PLUGINS_PT2_TRACE_REFUSAL_H_
#define PLUGINS_PT2_TRACE_REFUSAL_H_

#include <stdexcept>
#include <string>

namespace geartrain::pt2 {

// Abandons one node, weight or guard. It is an exception so that translations can be written as
// formulas; Tracer::Attempt catches it, reports it, and goes on.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] inline void Refuse(const std::string& reason) { throw Refusal(reason); }

inline void RefuseUnless(bool condition, const char* reason) {
  if (!condition) Refuse(reason);
}

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_REFUSAL_H_
