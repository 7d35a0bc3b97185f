// The weights that are tensor subclasses, as torchao's quantized ones are. Such a weight has no
// values of its own. Export has traced its code, which reads the plain tensors within it.
#ifndef PLUGINS_PT2_TRACE_SUBCLASSES_H_
#define PLUGINS_PT2_TRACE_SUBCLASSES_H_

#include <map>
#include <string>
#include <string_view>

#include "plugins/pt2/trace/alias.h"

namespace geartrain::pt2 {

class Subclasses {
 public:
  // `stand_in` has the subclass's type, and takes its place among the program's names.
  void AddSubclass(const Alias* stand_in, const std::string& name) { names_[stand_in] = name; }
  // The name is that of its subclass, a dot, and its attribute.
  void AddInner(const std::string& name, Alias* tensor) { inner_[name] = tensor; }

  // The full name of an attribute. Refuses one that is neither a tensor nor a further subclass.
  std::string NameOfAttribute(const Alias* subclass, std::string_view attribute) const;
  // Null for a further subclass.
  Alias* FindInner(const std::string& name) const;
  // Refuses a stand-in.
  void RequirePlain(const Alias* tensor) const;

 private:
  std::map<const Alias*, std::string> names_;
  std::map<std::string, Alias*> inner_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_SUBCLASSES_H_
