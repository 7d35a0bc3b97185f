// Gears let a few plans serve many input shapes. A gear is a size that an axis is padded up to, and
// a batch above the top gear is split into pieces. Passes make the padding harmless, and the graph
// that they leave is the geared one (prepared_model.h). The router decides, from a call's shapes
// alone, which pieces run on which plans: its route. The gearbox keeps routes and plans, and the
// padder copies the data.
#ifndef API_GEARS_ROUTER_H_
#define API_GEARS_ROUTER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/gears/prepared_model.h"

namespace geartrain {

// One run of a plan, on some rows of the batch or on all of the call.
struct Piece {
  bool geared = false;  // Whether the plan is one of the geared graph.
  Bindings bindings;    // The plan's.
  std::vector<Type> padded_inputs;
  std::vector<double> fills;
  // Without padding.
  std::vector<Shape> inputs;
  std::vector<Shape> outputs;
  std::vector<int64_t> live_sizes;
  // How often it runs, each time on the next rows.
  int64_t repeats = 1;
};

struct Route {
  std::vector<Piece> pieces;
  std::vector<Type> outputs;
  // Why the call's exact size is compiled; empty if it fits the gears.
  std::string fallback;
  std::string fallback_detail;
};

// Thread-safe. The signature and the gearing must outlive it.
class Router {
 public:
  // Tells whether a piece's plan can be had.
  using Check = absl::FunctionRef<absl::Status(const Piece&)>;

  Router(const Signature& signature, const Gearing& gearing)
      : signature_(signature), gearing_(gearing) {}

  // The shapes have the inputs' ranks. A geared piece that fails the check makes the route exact.
  absl::StatusOr<Route> RouteFor(const std::vector<Shape>& shapes, Check check) const;

  // A full piece for every combination of gears whose sizes agree. Symbols without gears have
  // their example values.
  absl::StatusOr<std::vector<Piece>> AllGears() const;
  // The piece for the gear that is nearest to the example.
  absl::StatusOr<Piece> ExampleGear() const;
  // How many combinations there can be, up to a limit.
  size_t GearCount() const;

 private:
  struct Sizes {
    Bindings bindings;
    int64_t rows = 0;  // Of the batch, if there is one.
  };

  absl::StatusOr<Sizes> Bind(std::vector<Shape> shapes) const;
  std::vector<Sizes> Split(const Sizes& whole, bool geared, std::vector<int64_t>& repeats) const;
  absl::Status AddGearedPieces(const Sizes& whole, Check check, Route& route) const;
  Piece MakePiece(const Sizes& sizes, const Bindings& padded, bool geared) const;
  std::vector<Type> OutputsFor(const Sizes& sizes) const;
  bool RowsAgree(const Bindings& gears) const;
  std::string Name(const GearedSymbol& geared) const;

  const Signature& signature_;
  const Gearing& gearing_;
};

}  // namespace geartrain

#endif  // API_GEARS_ROUTER_H_
