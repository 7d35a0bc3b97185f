#include "core/compile/size_class.h"

#include <algorithm>
#include <map>

namespace geartrain {

Bindings SizeClass::FixedPart(const Bindings& call) {
  Bindings fixed = call;
  std::erase_if(fixed, [](const auto& entry) { return entry.second != 0 && entry.second != 1; });
  return fixed;
}

bool SizeClass::Has(const Bindings& call) const {
  return FixedPart(call) == fixed && std::ranges::all_of(conditions, [&](const auto& entry) {
           return Dim(entry.first).Substitute(call) == entry.second;
         });
}

}  // namespace geartrain
