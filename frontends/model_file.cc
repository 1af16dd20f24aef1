#include "frontends/model_file.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "support/printable.h"
#include "support/status.h"

namespace lathe {

namespace fs = std::filesystem;

absl::StatusOr<std::shared_ptr<const MappedFile>> MapModelFile(const fs::path& path) {
  ASSIGN_OR_RETURN(auto file, MappedFile::Open(path));
  const std::string start(AsText(file->bytes()).substr(0, 64));
  if (start.empty()) return Invalid(path, " is empty; download it again");
  RETURN_IF_ERROR(RefuseLfsPointer(start, path.native()));
  if (absl::StartsWithIgnoreCase(start, "<!doctype") ||
      absl::StartsWithIgnoreCase(start, "<html")) {
    return Invalid(path, " is a web page, not a model; download the file that the page shows");
  }
  return file;
}

bool IsPresent(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

std::vector<fs::path> ListFolder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder, error); !error && it != end(it); it.increment(error)) {
    entries.push_back(it->path());
  }
  std::ranges::sort(entries);
  return entries;
}

bool StaysInside(std::string_view name) {
  const fs::path path(name);
  return path.has_filename() && path.is_relative() && !HasControlCharacter(name) &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

absl::Status Damaged(const fs::path& path, std::string_view cause) {
  return Invalid(path, " is damaged: ", cause, "; download or convert it again");
}

absl::Status Truncated(const fs::path& path, std::string_view cause) {
  return Invalid(path, " is truncated or damaged: ", cause, "; download it again");
}

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 120;
  return Cat("'", Printable(absl::Utf8SafeCHexEscape(std::string(text.substr(0, kLongest)))),
             text.size() > kLongest ? "...'" : "'");
}

}  // namespace lathe
