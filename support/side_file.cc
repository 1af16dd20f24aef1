#include "support/side_file.h"

#include "support/files.h"
#include "support/status.h"
#include "support/text_file.h"

namespace lathe {

absl::StatusOr<std::string> ReadSideFile(const std::filesystem::path& path) {
  constexpr size_t kMostMebibytes = 256;
  ASSIGN_OR_RETURN(const auto file, MappedFile::Open(path));
  const std::string_view bytes = AsText(file->bytes());
  if (bytes.size() > kMostMebibytes << 20) {
    return Invalid(path, " is larger than ", kMostMebibytes, " MiB; is it the right file?");
  }
  RETURN_IF_ERROR(RefuseLfsPointer(bytes, path.native()));
  return DecodeText(std::string(bytes), path.native());
}

}  // namespace lathe
