#include "plugins/pt2/trace/subclasses.h"

namespace geartrain::pt2 {

std::string Subclasses::NameOfAttribute(const Alias* subclass, std::string_view attribute) const {
  const auto known = names_.find(subclass);
  RefuseUnless(known != names_.end(), "only a weight may be a tensor subclass");
  std::string name = known->second + "." + std::string(attribute);
  const auto deeper = inner_.lower_bound(name + ".");
  if (!inner_.contains(name) && (deeper == inner_.end() || !deeper->first.starts_with(name + ".")))
    Refuse("the file holds no tensor that can be read as " + name);
  return name;
}

Alias* Subclasses::FindInner(const std::string& name) const {
  const auto found = inner_.find(name);
  return found != inner_.end() ? found->second : nullptr;
}

void Subclasses::RequirePlain(const Alias* tensor) const {
  if (const auto found = names_.find(tensor); found != names_.end()) {
    Refuse(found->second +
           " is a tensor subclass, whose code for this is not in the file; save "
           "program.run_decompositions({}) instead");
  }
}

}  // namespace geartrain::pt2
