// Load, Compile and PrintIr of lathe/compiler.h, for a source that is open and has the options.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/loading/model_source.h"
#include "ir/view.h"

namespace lathe {

absl::StatusOr<Model> LoadSource(const std::shared_ptr<ModelSource>& source);
absl::Status CompileSource(const std::shared_ptr<ModelSource>& source,
                           const std::filesystem::path& artifact);
absl::StatusOr<std::string> PrintSource(const std::shared_ptr<ModelSource>& source,
                                        std::string_view stage, const View& view = {});

}  // namespace lathe
