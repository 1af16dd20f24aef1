// The syntax tree. Each kind's comment lists its children.
#pragma once

#include <string>
#include <vector>

#include "runtime/text/jinja/value.h"

namespace lathe::jinja {

struct Node {
  enum Kind {
    // Expressions.
    kLiteral,
    kVariable,
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...
    kTest,         // subject, arguments...
    kNamed,        // value: a keyword argument, or a parameter with its default
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kOperator,     // left, right
    kComparison,   // first, then one kNamed (operator, operand) for each link of the chain
    kConditional,  // condition, if true, if false
    kCapture,      // body: its output as a string
    kMacro,        // parameters..., body

    // Statements. An expression in a statement's place is printed.
    kBody,  // statements...
    kIf,    // condition, body, condition, body...
    kFor,   // target, items, condition, body, body if there were no items
    kSet,   // target, value
    kBreak,
    kContinue,
  };

  Kind kind;
  Position position;
  std::string name;  // Of a variable, attribute, filter, test, argument or operator.
  Value literal;
  std::vector<Node> children;
  int height = 0;
};

}  // namespace lathe::jinja
