#include "frontends/gguf/parts.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace lathe {

std::vector<std::filesystem::path> GgufParts(const std::filesystem::path& path) {
  constexpr size_t kDigits = 5;
  const std::string name = path.filename();
  const size_t of = name.rfind("-of-");
  int number = 0;
  int count = 0;
  if (of == name.npos || of < kDigits || name.size() < of + 4 + kDigits ||
      !absl::SimpleAtoi(name.substr(of - kDigits, kDigits), &number) ||
      !absl::SimpleAtoi(name.substr(of + 4, kDigits), &count) || number < 1 || number > count) {
    return {path};
  }
  std::vector<std::filesystem::path> parts;
  for (int i = 1; i <= count; ++i) {
    parts.push_back(path.parent_path() /
                    absl::StrFormat("%s%05d%s", name.substr(0, of - kDigits), i, name.substr(of)));
  }
  return parts;
}

bool IsGgufCompanion(const std::filesystem::path& path) {
  const std::string name = absl::AsciiStrToLower(path.stem().native());
  return absl::StrContains(name, "mmproj") || name.starts_with("imatrix") ||
         name.ends_with(".imatrix");
}

}  // namespace lathe
