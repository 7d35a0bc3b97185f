// Where a batch's rows lie in a tensor, and where a reshape puts them.
#ifndef PLUGINS_ROWS_PLACE_H_
#define PLUGINS_ROWS_PLACE_H_

#include <cstdint>
#include <optional>

#include "geartrain/sdk/dim.h"

namespace geartrain::rows {

// Place i of the axis belongs to row (i / inner) % batch.
struct Place {
  int64_t axis = 0;
  sdk::Dim inner = 1;
};

// Empty where the reshape spreads the rows over several axes, or leaves their axis in doubt.
std::optional<Place> AfterReshape(Place place, sdk::Dim batch, const sdk::Shape& from,
                                  const sdk::Shape& to);

}  // namespace geartrain::rows

#endif  // PLUGINS_ROWS_PLACE_H_
