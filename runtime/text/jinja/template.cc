#include "runtime/text/jinja/template.h"

#include "runtime/text/jinja/evaluator.h"
#include "runtime/text/jinja/parser.h"

namespace lathe::jinja {

absl::StatusOr<Template> Template::Parse(std::string_view source) try {
  if (source.size() > kMaxSourceBytes) {
    Fail("the source exceeds the limit of ", kMaxSourceBytes >> 20, " MiB");
  }
  return Template(jinja::Parse(source));
} catch (const Error& error) {
  return error.ToStatus();
}

absl::StatusOr<Text> Template::Render(const Dict& variables) const try {
  Budget budget;
  return Evaluate(root_, variables);
} catch (const Error& error) {
  return error.ToStatus();
}

}  // namespace lathe::jinja
