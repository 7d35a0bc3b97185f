#include "plugins/pt2/call_tree.h"

#include "absl/strings/str_cat.h"

namespace geartrain::pt2 {
namespace {

// Writes trees, using up the leaves in order.
class TreeWriter {
 public:
  explicit TreeWriter(const std::vector<std::string>& leaves) : leaves_(leaves) {}

  bool matched() const { return used_ == leaves_.size(); }

  std::string Write(const Tree& tree) {
    if (tree.kind == Tree::kLeaf) return ++used_ <= leaves_.size() ? leaves_[used_ - 1] : "";
    const char* sequence = tree.kind == Tree::kList ? "list" : "tuple";
    return absl::StrCat("{\"", tree.kind == Tree::kDict ? "dict" : sequence, "\":[",
                        Children(tree, /*as_members=*/false), "]", tree.json_details, "}");
  }

  // A dict's children become pairs, or else the members of an object.
  std::string Children(const Tree& tree, bool as_members) {
    std::string json;
    for (size_t i = 0; i < tree.children.size(); ++i) {
      if (i > 0) json += ",";
      const std::string child = Write(tree.children[i]);
      if (tree.kind != Tree::kDict) {
        json += child;
      } else if (as_members) {
        absl::StrAppend(&json, tree.json_keys[i], ":", child);
      } else {
        absl::StrAppend(&json, "[", tree.json_keys[i], ",", child, "]");
      }
    }
    return json;
  }

 private:
  const std::vector<std::string>& leaves_;
  size_t used_ = 0;
};

}  // namespace

absl::StatusOr<std::string> CallJson(const Program& program, const std::vector<std::string>& inputs,
                                     const std::vector<std::string>& outputs,
                                     const std::string& twins) {
  TreeWriter input_writer(inputs);
  TreeWriter output_writer(outputs);
  const std::string args = input_writer.Children(program.args, /*as_members=*/false);
  const std::string kwargs = input_writer.Children(program.kwargs, /*as_members=*/true);
  const std::string result = output_writer.Write(program.result);
  if (!input_writer.matched() || !output_writer.matched()) {
    return absl::DataLossError("the program's arguments or results do not match its graph");
  }
  return absl::StrCat(R"({"args":[)", args, R"(],"arg_names":[)", program.json_arg_names,
                      R"(],"kwargs":{)", kwargs, R"(},"result":)", result,
                      twins.empty() ? "" : R"(,"equal_inputs":)", twins, "}");
}

}  // namespace geartrain::pt2
