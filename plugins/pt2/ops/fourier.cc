// Fourier transforms, whole and short-time, and windows.
#include <numbers>
#include <string_view>
#include <utility>

#include "plugins/pt2/ops/complex.h"
#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Complex GetSignal(Call& call, Key key = 0) {
  return GetComplex(call, key, call.Input().dtype() == GT_F64 ? GT_F64 : GT_F32);
}

// Puts so many zeros ahead of `x` along the axis, and cuts or fills up its end to this length.
Tensor Resized(Tensor x, int64_t axis, Dim length, Dim ahead = 0) {
  if (length == x.dim(axis) && ahead == 0) return x;
  const Dim kept = Min(length - ahead, x.dim(axis));
  Shape low(x.rank(), 0);
  Shape high(x.rank(), 0);
  low[axis] = ahead;
  high[axis] = length - ahead - kept;
  return x.emitter().Op("pad", {x.Narrow(axis, 0, kept), x.Real(0)},
                        {{"low", low}, {"high", high}});
}

// One of the IR's transforms, along any axis. Each part gets this many elements first.
Tensors Along(int64_t axis, const char* op, Tensors parts, Dim count, const Attrs& attrs = {}) {
  const Ints order = Join(OtherAxes({axis}, parts[0].rank()), {axis});
  for (Tensor& part : parts) part = Resized(part, axis, count).Permute(order);
  Tensors results = parts[0].emitter().Create(op, parts, attrs);
  for (Tensor& result : results) result = result.Permute(InversePermutation(order));
  return results;
}

// None of these three divides by the length. Swapping the parts reverses the direction.
Complex Transform(Complex z, int64_t axis, Dim length, bool inverse) {
  if (inverse) std::swap(z.real, z.imaginary);
  const Tensors y = Along(axis, "fft", {z.real, z.imaginary}, length);
  return {y[inverse ? 1 : 0], y[inverse ? 0 : 1]};
}

Complex Analyze(Tensor x, int64_t axis, Dim length) {
  const Tensors y = Along(axis, "rfft", {x}, length);
  return {y[0], y[1]};
}

Tensor Synthesize(Complex z, int64_t axis, Dim length) {
  return Along(axis, "irfft", {z.real, z.imaginary}, FloorDiv(length, 2) + 1,
               {{"length", length}})[0];
}

// A transform along several axes. The last has only half of its spectrum, unless both sides are
// complex.
struct Plan {
  enum Kind : uint8_t { kComplex, kFromReal, kToReal };

  Kind kind = kComplex;
  bool inverse = false;
  Ints axes;
  Shape lengths;
  // The result is divided by the number of samples to this power, in halves.
  int64_t division = 0;
};

Results Apply(Call& call, Complex z, const Plan& plan) {
  RefuseUnless(!plan.axes.empty(), "it has no axis to transform");
  const size_t last = plan.axes.size() - 1;
  // On real numbers the IR has one direction each, and the other is its conjugate.
  const bool conjugates =
      plan.kind != Plan::kComplex && plan.inverse == (plan.kind == Plan::kFromReal);
  if (plan.kind == Plan::kToReal && conjugates) z = Conjugate(z);
  if (plan.kind == Plan::kFromReal) z = Analyze(z.real, plan.axes[last], plan.lengths[last]);
  for (size_t i = 0; i < (plan.kind == Plan::kComplex ? last + 1 : last); ++i)
    z = Transform(z, plan.axes[i], plan.lengths[i], plan.inverse != conjugates);
  const auto scaled = [&](Tensor x) {
    const Tensor count = x.Size(sdk::ElementCount(plan.lengths));
    return plan.division == 0 ? x : x / (plan.division == 1 ? Sqrt(count) : count);
  };
  if (plan.kind == Plan::kToReal)
    return {scaled(Synthesize(z, plan.axes[last], plan.lengths[last])).To(call.ResultType().dtype)};
  return ComplexResult(call, EachPart(conjugates ? Conjugate(z) : z, scaled));
}

// The functions of torch.fft, whose names say what they do.
Results Public(Call& call) {
  const Complex z = GetSignal(call);
  const int64_t rank = z.real.rank();
  const std::string_view name = call.op().substr(std::string_view("fft_").size());
  const bool any_count = name.ends_with("n");
  const bool two = name.ends_with("2");
  const Shape given = call.Sizes(any_count || two ? "s" : "n");
  Plan plan = {.inverse = name.starts_with("i"), .axes = call.Axes("dim", rank)};
  if (name.starts_with("rfft") || name.starts_with("ihfft")) plan.kind = Plan::kFromReal;
  if (name.starts_with("irfft") || name.starts_with("hfft")) plan.kind = Plan::kToReal;
  if (!call.Has("dim")) {
    const int64_t count = !any_count ? (two ? 2 : 1) : given.empty() ? rank : std::ssize(given);
    plan.axes = Span(WrapAxis(-count, rank), rank);
  }
  for (size_t i = 0; i < plan.axes.size(); ++i) {
    const Dim size = z.real.dim(plan.axes[i]);
    const bool is_half = plan.kind == Plan::kToReal && i + 1 == plan.axes.size();
    const Dim whole = is_half ? (size - 1) * 2 : size;
    plan.lengths.push_back(given.empty() || given.at(i) == -1 ? whole : given[i]);
  }
  const std::string_view norm = call.Text("norm", "backward");
  RefuseUnless(norm == "backward" || norm == "forward" || norm == "ortho",
               "this normalization is not supported");
  plan.division = norm == "ortho" ? 1 : (norm == "backward") == plan.inverse ? 2 : 0;
  return Apply(call, z, plan);
}

// What those are decomposed into.
Results Internal(Call& call) {
  const Complex z = GetSignal(call);
  Plan plan = {.axes = call.Axes("dim", z.real.rank()), .division = call.Int("normalization")};
  plan.lengths = SizesOf(z.real, plan.axes);
  if (call.op() == "_fft_c2c") plan.inverse = !call.Flag("forward");
  if (call.op() == "_fft_r2c" && call.Flag("onesided")) plan.kind = Plan::kFromReal;
  if (call.op() == "_fft_c2r") {
    plan.kind = Plan::kToReal;
    plan.inverse = true;
    plan.lengths.at(plan.axes.size() - 1) = call.Size("last_dim_size");
  }
  return Apply(call, z, plan);
}

// The arguments that stft and istft share.
struct Framing {
  explicit Framing(Call& call)
      : length(call.Size("n_fft")),
        hop(call.Size("hop_length", FloorDiv(length, 4))),
        is_normalized(call.Flag("normalized")),
        has_complex_window(call.Has("window") && IsComplex(call.GetBinding("window"))) {
    const Dim width = call.Size("win_length", length);
    const Complex given = call.Has("window")
                              ? GetSignal(call, "window")
                              : FromReal(GetSignal(call).real.Real(1).Broadcast({width}));
    window = EachPart(given,
                      [&](Tensor x) { return Resized(x, 0, length, FloorDiv(length - width, 2)); });
  }

  Dim length;
  Dim hop;
  bool is_normalized;
  bool has_complex_window;
  Complex window;
};

Tensor SwapLastAxes(Tensor x) {
  return x.Permute(Join(Span(0, x.rank() - 2), {x.rank() - 1, x.rank() - 2}));
}

Results ShortTime(Call& call) {
  const Framing framing(call);
  const bool is_complex = IsComplex(call.InputMeta()) || framing.has_complex_window;
  RefuseUnless(!call.Flag("align_to_window"), "align_to_window is not supported");
  call.Ignore({"return_complex"});  // The result's type reflects it.
  const Complex frames = EachPart(GetSignal(call), [&](Tensor x) {
    return Unfold(x, x.rank() - 1, framing.length, framing.hop);
  });
  const int64_t last = frames.real.rank() - 1;
  const Complex weighed =
      is_complex ? frames * framing.window : FromReal(frames.real * framing.window.real);
  Complex z = call.Flag("onesided", !is_complex)
                  ? Analyze(weighed.real, last, framing.length)
                  : Transform(weighed, last, framing.length, /*inverse=*/false);
  if (framing.is_normalized) z = z * (1 / Sqrt(z.real.Size(framing.length)));
  z = EachPart(z, SwapLastAxes);
  if (IsComplex(call.ResultMeta())) return ComplexResult(call, z);
  return {Pairs(z).To(ToDtype(call.ResultMeta().scalar_type))};
}

// Adds up the frames on the last two axes, each a hop later than the one before.
Tensor OverlapAdd(Tensor frames, Dim hop) {
  const Dim count = frames.dim(-2);
  const int64_t axis = frames.rank() - 2;
  const Tensor frame = frames.emitter().Iota(count, 0, 2);
  const Shape shape = Join(SizesOf(frames, Span(0, axis)), {frames.dim(-1) + hop * (count - 1)});
  return ScatterSlices(frames.Real(0).Broadcast(shape), axis,
                       frame * frame.Size(hop) + frames.emitter().Iota(frames.dim(-1)), frames,
                       "sum");
}

Results InverseShortTime(Call& call) {
  const Framing framing(call);
  RefuseUnless(!framing.has_complex_window, "a complex window is not supported");
  const Complex z = EachPart(GetSignal(call), SwapLastAxes);
  const int64_t last = z.real.rank() - 1;
  const bool gives_complex = call.Flag("return_complex");
  call.Ignore({"onesided"});  // A whole spectrum of a real signal has nothing more in it.
  const Complex frames = gives_complex ? Transform(z, last, framing.length, /*inverse=*/true)
                                       : FromReal(Synthesize(z, last, framing.length));
  const Tensor window = framing.window.real;
  const Dim start = call.Flag("center", true) ? FloorDiv(framing.length, 2) : 0;
  const Dim whole = framing.length + framing.hop * (z.real.dim(-2) - 1);
  const Dim length = call.Size("length", whole - 2 * start);
  const auto joined = [&](Tensor x) {
    return OverlapAdd(x, framing.hop).Narrow(x.rank() - 2, start, Min(length, whole - start));
  };
  const Tensor envelope = joined((window * window).Broadcast({z.real.dim(-2), framing.length}));
  call.emitter().Create("assert", {Abs(envelope) >= 1e-11},
                        {{"message", "the windows leave a sample uncovered"}});
  const Tensor count = window.Size(framing.length);
  const Complex y = EachPart(frames, [&](Tensor x) {
    const Tensor sum = joined(x * (window / (framing.is_normalized ? Sqrt(count) : count)));
    return Resized(sum / envelope, last - 1, length);
  });
  if (gives_complex) return ComplexResult(call, y);
  return {y.real.To(call.ResultType().dtype)};
}

Results Shift(Call& call) {
  const auto shifted = [&](Tensor x) {
    for (const int64_t axis : call.Has("dim") ? call.Axes("dim", x.rank()) : Span(0, x.rank()))
      x = RollAxis(x, axis, FloorDiv(x.dim(axis) + (call.op() == "fft_ifftshift" ? 1 : 0), 2));
    return x;
  };
  if (!IsComplex(call.InputMeta())) return {shifted(call.Input())};
  return ComplexResult(call, EachPart(GetSignal(call), shifted));
}

Tensor Frequencies(Call& call) {
  call.IgnorePlacement();
  const Dim length = call.Size("n");
  const bool is_half = call.op() == "fft_rfftfreq";
  Tensor i = call.emitter().Iota(is_half ? FloorDiv(length, 2) + 1 : length);
  if (!is_half) i = Where(i * 2 < i.Size(length), i, i - i.Size(length));
  const Tensor cycles = i.To(GT_F64);
  return (cycles / (cycles.Size(length) * call.Operand("d", GT_F64, 1)))
      .To(call.Dtype("dtype", call.ResultType().dtype));
}

Tensor Window(Call& call) {
  call.IgnorePlacement();
  const Dim length = call.Size("window_length");
  const Tensor i = call.emitter().Iota(length).To(GT_F64);
  const Tensor part = i / i.Size(call.Flag("periodic", true) ? length : length - 1);
  const Tensor wave = (part * kTurn).Op("cos");
  Tensor y;
  if (call.op() == "bartlett_window") {
    y = 1 - Abs(part * 2 - 1);
  } else if (call.op() == "blackman_window") {
    y = 0.42 - 0.5 * wave + 0.08 * (part * (2 * kTurn)).Op("cos");
  } else if (call.op() == "hann_window") {
    y = 0.5 - 0.5 * wave;
  } else {
    y = call.Float("alpha", 0.54) - call.Float("beta", 0.46) * wave;
  }
  return Where(Eq(i.Size(length), 1), 1, y).To(call.Dtype("dtype", call.ResultType().dtype));
}

}  // namespace

Rows FourierOps() {
  return {
      {"fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_rfft fft_rfft2 fft_rfftn "
       "fft_irfft fft_irfft2 fft_irfftn fft_hfft fft_hfft2 fft_hfftn fft_ihfft fft_ihfft2 "
       "fft_ihfftn",
       Public},
      {"_fft_c2c _fft_r2c _fft_c2r", Internal},
      {"stft", ShortTime},
      {"istft", InverseShortTime},
      {"fft_fftfreq fft_rfftfreq", Frequencies},
      {"fft_fftshift fft_ifftshift", Shift},
      {"hann_window hamming_window blackman_window bartlett_window", Window},
  };
}

}  // namespace geartrain::pt2
