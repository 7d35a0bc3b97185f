// Walks the file's nodes and translates each.
#ifndef PLUGINS_PT2_INTERPRETER_H_
#define PLUGINS_PT2_INTERPRETER_H_

#include "plugins/pt2/autocast.h"
#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// The scope's inputs are already bound. Every node's results are bound afterwards, refused or not.
void TranslateNodes(Tracer& tracer, Scope& scope, Autocast autocast = {});

// Translates a graph that is an argument of a node, and gives its results.
Bindings TranslateGraph(Tracer& tracer, const Argument& graph, const Bindings& inputs,
                        Autocast autocast);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_INTERPRETER_H_
