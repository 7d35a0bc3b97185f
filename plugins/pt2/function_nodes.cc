#include "plugins/pt2/function_nodes.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

// Only Dynamo marks a Function. Otherwise the stack trace keeps the frames that are named
// `forward`, and a Function shows as one more of those than there are modules.
namespace geartrain::pt2 {
namespace {

struct Frame {
  std::string_view place;  // As in: File "model.py", line 12, in forward
  std::string_view code;

  bool IsForward() const { return place.ends_with(", in forward"); }
  bool IsGenerated() const {
    return absl::StrContains(place, "/_dynamo/") || absl::StrContains(place, "<eval_with_key>");
  }
  bool IsBuiltInModule() const {
    return absl::StrContains(place, "/torch/nn/modules/") &&
           !absl::StrContains(place, "/_functions.py");
  }
};

std::vector<Frame> FramesOf(const FxNode& node) {
  std::vector<Frame> frames;
  for (std::string_view line : absl::StrSplit(node.stack_trace, '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (line.starts_with("File \"")) {
      frames.push_back({line});
    } else if (!frames.empty() && frames.back().code.empty()) {
      frames.back().code = line;
    }
  }
  return frames;
}

bool IsInName(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Whether a name with a capital is directly followed by `text`, as a class's would be.
bool FollowsClass(std::string_view code, std::string_view text) {
  bool capital = false;
  for (size_t i = 0; i < code.size(); ++i) {
    if (capital && code.substr(i).starts_with(text)) return true;
    capital = absl::ascii_isupper(code[i]) || (capital && IsInName(code[i]));
  }
  return false;
}

bool CallsApply(const Frame& frame) { return FollowsClass(frame.code, ".apply("); }

bool CallsBaseClass(const Frame& frame) {
  return absl::StrContains(frame.code, ".forward(self") ||
         (absl::StrContains(frame.code, "super(") && absl::StrContains(frame.code, ").forward("));
}

// As `helper.forward(x)` and `Swish()(x)` do, which leave the stack of modules as it is.
bool CallsUnlistedModule(const Frame& frame) {
  return absl::StrContains(frame.code, ".forward(") ||
         (FollowsClass(frame.code, "(") && absl::StrContains(frame.code, ")("));
}

// Finds the lines that hand their module to a plain function named `forward`, as wrappers do. Such
// a function gives itself away by naming one of the module's weights or parts, on any of its lines.
class PlainCalls {
 public:
  explicit PlainCalls(const Program& program) {
    for (const Spec& spec : program.input_specs) {
      if (!IsWeight(spec)) continue;
      for (const std::string_view part : absl::StrSplit(spec.target, '.')) {
        if (!part.empty() && !absl::ascii_isdigit(part[0])) parts_.insert(part);
      }
    }
    Visit(program.graph);
  }

  bool Has(const Frame& caller) const { return callers_.contains(caller.place); }

 private:
  void Visit(const FxGraph& graph) {
    for (const FxNode& node : graph.nodes) {
      const std::vector<Frame> frames = FramesOf(node);
      for (size_t i = 1; i < frames.size(); ++i) {
        if (absl::StrContains(frames[i - 1].code, "(self,") && !frames[i].IsBuiltInModule() &&
            NamesPart(frames[i].code)) {
          callers_.insert(frames[i - 1].place);
        }
      }
      for (const NamedArgument& input : node.inputs) {
        if (input.value.graph) Visit(*input.value.graph);
      }
    }
  }

  bool NamesPart(std::string_view code) const {
    std::string_view owner;
    for (const std::string_view piece : absl::StrSplit(code, '.')) {
      const std::string_view name(piece.begin(), std::ranges::find_if_not(piece, IsInName));
      const bool of_function = owner.ends_with("ctx") || owner.ends_with("context");
      if (!owner.empty() && !of_function && parts_.contains(name)) return true;
      owner = piece;
    }
    return false;
  }

  std::set<std::string_view> parts_;
  std::set<std::string_view> callers_;
};

// How many modules the stack has, and how many of those are of the user's own classes.
std::pair<int64_t, int64_t> CountModules(const FxNode& node) {
  int64_t all = 0;
  int64_t own = 0;
  for (const std::string_view module : absl::StrSplit(node.nn_module_stack, ';')) {
    ++all;
    if (!module.substr(module.rfind(',') + 1).starts_with("torch.nn.modules.")) ++own;
  }
  return {all, own};
}

bool HasForwardOfNoModule(const FxNode& node, const std::vector<Frame>& frames,
                          const PlainCalls& plain_calls) {
  if (node.nn_module_stack.empty()) return false;
  const auto is_own = [](const Frame& frame) {
    return frame.IsForward() && !frame.IsGenerated() && !frame.IsBuiltInModule();
  };
  // PyTorch's own modules after the last such frame may have been made on the spot.
  size_t end = frames.size();
  while (end > 0 && !is_own(frames[end - 1])) --end;

  int64_t all = 0;
  int64_t own = 0;
  bool any_static = false;
  for (size_t i = 0; i < end; ++i) {
    if (!frames[i].IsForward() || frames[i].IsGenerated()) continue;
    const Frame* before = i > 0 ? &frames[i - 1] : nullptr;
    const bool applied = before != nullptr && CallsApply(*before);
    if (before != nullptr && !applied &&
        (CallsBaseClass(*before) || plain_calls.Has(*before) ||
         (i + 1 == end && CallsUnlistedModule(*before)))) {
      continue;
    }
    ++all;
    if (!is_own(frames[i])) continue;
    ++own;
    any_static |= all > 1 && (applied || !absl::StrContains(frames[i].code, "self."));
  }
  const auto [modules, own_modules] = CountModules(node);
  return any_static && (all > modules || own > own_modules);
}

bool IsMarked(const FxNode& node) {
  return absl::StrContains(node.source_fn_stack, ",autograd.Function") ||
         absl::StrContains(node.stack_trace, "/_functorch/autograd_function.py") ||
         absl::StrContains(node.stack_trace, "higher_order.autograd_function_apply(");
}

bool IsViewOfItself(const FxNode& node, const std::vector<Frame>& frames) {
  return node.target == "aten.view_as.default" && node.inputs.size() == 2 &&
         node.inputs[0].value.text == node.inputs[1].value.text &&
         (frames.empty() || !absl::StrContains(frames.back().code, "view_as("));
}

class FunctionFinder {
 public:
  explicit FunctionFinder(const Program& program) : plain_calls_(program) {}

  FunctionNodes Run(const FxGraph& graph) {
    Visit(graph, std::nullopt);
    // A `forward` that goes by another name has no frame, so all of its caller's line counts.
    for (const auto& [node, place] : on_lines_that_apply_) {
      if (!explained_lines_.contains(place)) found_.emplace(node, FunctionSign::kStackTrace);
    }
    return std::move(found_);
  }

 private:
  void Visit(const FxGraph& graph, std::optional<FunctionSign> around) {
    for (const FxNode& node : graph.nodes) {
      if (!node.function_part.empty()) continue;  // Its backward is in the file.
      const std::optional<FunctionSign> sign = around ? around : SignOf(node);
      if (sign) found_[&node] = *sign;
      for (const NamedArgument& input : node.inputs) {
        if (input.value.graph) Visit(*input.value.graph, sign);
      }
    }
  }

  std::optional<FunctionSign> SignOf(const FxNode& node) {
    const std::vector<Frame> frames = FramesOf(node);
    std::optional<FunctionSign> sign;
    if (IsMarked(node)) {
      sign = FunctionSign::kMarked;
    } else if (HasForwardOfNoModule(node, frames, plain_calls_)) {
      sign = FunctionSign::kStackTrace;
    } else if (IsViewOfItself(node, frames)) {
      sign = FunctionSign::kViewOfItself;
    }
    if (sign) {
      for (const Frame& frame : frames) explained_lines_.insert(frame.place);
    } else if (!frames.empty() && CallsApply(frames.back()) && node.source_fn_stack.empty()) {
      on_lines_that_apply_.emplace_back(&node, frames.back().place);
    }
    return sign;
  }

  const PlainCalls plain_calls_;
  FunctionNodes found_;
  std::vector<std::pair<const FxNode*, std::string_view>> on_lines_that_apply_;
  std::set<std::string_view> explained_lines_;
};

}  // namespace

FunctionNodes FindFunctionNodes(const Program& program) {
  return FunctionFinder(program).Run(program.graph);
}

}  // namespace geartrain::pt2
