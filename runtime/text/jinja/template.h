// An interpreter for Jinja as transformers sets it up for chat templates: sandboxed, with
// `trim_blocks`, `lstrip_blocks`, loop controls and Python's `json.dumps` for `tojson`.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/text/jinja/syntax.h"

namespace lathe::jinja {

// Errors give the line and column. Any source is safe to parse and render, within the limits of
// error.h.
class Template {
 public:
  static absl::StatusOr<Template> Parse(std::string_view source);

  // The keys of `variables` are strings. Of two with the same name, the later counts.
  absl::StatusOr<Text> Render(const Dict& variables) const;

 private:
  explicit Template(Node root) : root_(std::move(root)) {}
  Node root_;
};

}  // namespace lathe::jinja
