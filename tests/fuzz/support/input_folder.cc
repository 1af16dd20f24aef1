#include "tests/fuzz/support/input_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "frontends/safetensors/folder.h"
#include "support/records.h"

namespace lathe::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestFile = 1 << 19;
constexpr size_t kMostFiles = 12;

struct TemporaryFolder {
  TemporaryFolder() {
    std::string name = "/dev/shm/lathe-fuzz-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) std::abort();
    path = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { fs::remove_all(path); }

  fs::path path;
};

// A tensor that would not fit in the file gets no bytes.
std::string Safetensors(const std::string& lines) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto line : absl::StrSplit(lines, '\n')) {
    const std::pair<std::string, std::string> halves =
        absl::StrSplit(line, absl::MaxSplits('=', 1));
    const std::vector<std::string> words = absl::StrSplit(halves.first, ' ', absl::SkipEmpty());
    if (words.size() < 2) continue;
    size_t size = words[1].ends_with("32") ? 4 : words[1].ends_with("16") ? 2 : 1;
    for (size_t i = 2; i < words.size(); ++i) {
      size *= std::strtoull(words[i].c_str(), nullptr, 10);
    }
    const size_t start = data.size();
    data.resize(start + (size <= kLargestFile - start ? size : 0));
    const std::string& pattern = halves.second;
    for (size_t at = start; !pattern.empty() && at < data.size(); at += pattern.size()) {
      pattern.copy(&data[at], data.size() - at);
    }
    entries.push_back(absl::StrCat("\"", words[0], R"(":{"dtype":")", words[1], R"(","shape":[)",
                                   absl::StrJoin(words.begin() + 2, words.end(), ","),
                                   R"(],"data_offsets":[)", start, ",", data.size(), "]}"));
  }
  std::string file;
  AppendBlock(file, "{" + absl::StrJoin(entries, ",") + "}");
  return file + data;
}

void UnpackFile(const fs::path& folder, const std::string& heading, const std::string& content) {
  const std::pair<std::string, std::string> words = absl::StrSplit(heading, ' ');
  const std::string& name = words.first;
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-';
  };
  if (name.empty() || name.size() > 64 || name[0] == '.' || !std::ranges::all_of(name, plain))
    return;
  fs::path path = folder / name;
  if (path.extension() == ".tensors") {
    return WriteFile(path.replace_extension("safetensors"), Safetensors(content));
  }
  if (path.extension() == ".jinja" && name != "chat_template.jinja") {
    fs::create_directory(folder / kTemplateFolder);
    path = folder / kTemplateFolder / name;
  }
  size_t size = 0;
  if (!absl::SimpleAtoi(words.second, &size) || size > kLargestFile) size = 0;
  if (name != kTemplateFolder) WriteFile(path, WithBlockSizes(content), size);
}

}  // namespace

std::string WithBlockSizes(std::string_view input) {
  std::string out;
  std::vector<size_t> starts;
  while (true) {
    const size_t opening = input.find("<[");
    const size_t closing = starts.empty() ? input.npos : input.find("]>");
    const size_t mark = std::min(opening, closing);
    out.append(input.substr(0, mark));
    if (mark == input.npos) return out;
    input.remove_prefix(mark + 2);
    if (mark == opening) {
      AppendInteger(out, 0);
      starts.push_back(out.size());
    } else {
      const uint64_t size = out.size() - starts.back();
      std::memcpy(&out[starts.back() - sizeof size], &size, sizeof size);
      starts.pop_back();
    }
  }
}

const fs::path& EmptyFolder() {
  static const TemporaryFolder kFolder;
  for (const fs::directory_entry& entry : fs::directory_iterator(kFolder.path)) {
    fs::remove_all(entry);
  }
  return kFolder.path;
}

void WriteFile(const fs::path& path, std::string_view content, size_t size) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (write(file, content.data(), content.size()) != std::ssize(content) ||
      ftruncate(file, static_cast<off_t>(std::max(size, content.size()))) != 0) {
    std::abort();
  }
  close(file);
}

const fs::path& Unpack(std::string_view input, const std::string& first) {
  const fs::path& folder = EmptyFolder();
  const std::vector<std::string> files =
      absl::StrSplit(std::string(input), absl::MaxSplits("\n==> ", kMostFiles));
  if (!files[0].empty()) UnpackFile(folder, first, files[0]);
  for (size_t i = 1; i < files.size(); ++i) {
    const std::pair<std::string, std::string> file =
        absl::StrSplit(files[i], absl::MaxSplits('\n', 1));
    UnpackFile(folder, file.first, file.second);
  }
  return folder;
}

}  // namespace lathe::fuzz
