#include "frontends/gguf/parts.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace lathe {

namespace {

namespace fs = std::filesystem;

constexpr size_t kDigits = 5;
constexpr std::string_view kOf = "-of-";

// 0 if the name is not a part's.
int CountParts(const std::string& name) {
  const size_t of = name.rfind(kOf);
  int number = 0;
  int count = 0;
  const bool numbered = of != name.npos && of >= kDigits &&
                        name.size() >= of + kOf.size() + kDigits &&
                        absl::SimpleAtoi(name.substr(of - kDigits, kDigits), &number) &&
                        absl::SimpleAtoi(name.substr(of + kOf.size(), kDigits), &count);
  return numbered && number >= 1 && number <= count ? count : 0;
}

fs::path Sibling(const fs::path& part, int number) {
  std::string name = part.filename();
  name.replace(name.rfind(kOf) - kDigits, kDigits, absl::StrFormat("%05d", number));
  return part.parent_path() / name;
}

}  // namespace

fs::path FirstGgufPart(const fs::path& path) {
  return CountParts(path.filename()) > 0 ? Sibling(path, 1) : path;
}

std::vector<fs::path> GgufParts(const fs::path& path) {
  std::vector parts = {FirstGgufPart(path)};
  const int count = CountParts(path.filename());
  for (int number = 2; number <= count; ++number) parts.push_back(Sibling(path, number));
  return parts;
}

bool IsGgufCompanion(const fs::path& path) {
  const std::string name = absl::AsciiStrToLower(path.stem().native());
  return absl::StrContains(name, "mmproj") || name.starts_with("imatrix") ||
         name.ends_with(".imatrix");
}

}  // namespace lathe
