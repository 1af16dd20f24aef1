// The half of the C API that lies in lathe::compiler.
#include <utility>

#include "api/c/options.h"
#include "api/c/shared_model.h"

using namespace lathe;
using namespace lathe::c;

lathe_error* lathe_model_load(const char* name, const char* const* options, lathe_control* control,
                              lathe_model** model) {
  return Guard(model, [&]() -> absl::StatusOr<lathe_model*> {
    LATHE_REQUIRE(name);
    ASSIGN_OR_RETURN(LoadOptions load, ReadLoadOptions(options, Purpose::kLoad));
    return SharedModel::Load(std::move(load), control,
                             [&](const LoadOptions& all) { return Load(name, all); });
  });
}

lathe_error* lathe_compile(const char* name, const char* artifact, const char* const* options,
                           lathe_control* control) {
  return Guard([&]() -> absl::Status {
    LATHE_REQUIRE(name);
    LATHE_REQUIRE(artifact);
    ASSIGN_OR_RETURN(LoadOptions load, ReadLoadOptions(options, Purpose::kCompile));
    return UnderControl(control, load, [&] { return Compile(name, artifact, load); });
  });
}

lathe_error* lathe_print_ir(const char* name, const char* stage, const char* const* options,
                            lathe_control* control, lathe_text** result) {
  return Guard(result, [&]() -> absl::StatusOr<lathe_text*> {
    LATHE_REQUIRE(name);
    LATHE_REQUIRE(stage);
    ASSIGN_OR_RETURN(LoadOptions load, ReadLoadOptions(options, Purpose::kPrintIr));
    absl::StatusOr<std::string> text;
    RETURN_IF_ERROR(
        UnderControl(control, load, [&] { return (text = PrintIr(name, stage, load)).status(); }));
    return NewText(*std::move(text), {});
  });
}
