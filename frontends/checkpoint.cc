#include "frontends/checkpoint.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "frontends/gguf/gguf.h"
#include "frontends/gguf/parts.h"
#include "frontends/model_file.h"
#include "frontends/raw_checkpoint.h"
#include "frontends/safetensors/folder.h"
#include "frontends/safetensors/reader.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// A GGUF file, or else a Hugging Face folder and perhaps the weights chosen in it.
struct Location {
  fs::path gguf;
  fs::path folder;
  fs::path weights;
};

bool IsGguf(const MappedFile& file) { return AsText(file.bytes()).starts_with(kGgufMagic); }

absl::StatusOr<Location> LocateFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const auto file, MapModelFile(path));
  if (IsGguf(*file)) return Location{.gguf = path};
  if (LooksLikeSafetensors(file->bytes())) {
    return Location{.folder = path.has_parent_path() ? path.parent_path() : ".", .weights = path};
  }
  if (AsText(file->bytes()).starts_with("PK\3\4")) {
    return Invalid(path, " is a PyTorch or zip archive; convert it to safetensors or GGUF");
  }
  return Invalid(path, " is neither GGUF nor safetensors, or is damaged; give a file in one of ",
                 "those formats, or a model's folder");
}

// The name counts too, so that a broken file is reported and not passed over.
bool IsGgufModel(const fs::path& path) {
  if (IsGgufCompanion(path) || path.filename().native().starts_with('.')) return false;
  if (path.extension() == ".gguf") return true;
  const auto file = MappedFile::Open(path);
  return file.ok() && IsGguf(**file);
}

absl::StatusOr<Location> LocateInFolder(const fs::path& folder) {
  const std::vector<fs::path> files = ListFolder(folder);
  const bool has_safetensors = std::ranges::any_of(
      files, [](const fs::path& file) { return file.extension() == ".safetensors"; });
  if (has_safetensors && IsPresent(folder / kConfigFile)) return Location{.folder = folder};

  Location found;
  std::set<std::string> models;
  for (const fs::path& file : files) {
    if (IsGgufModel(file) && models.insert(FirstGgufPart(file).filename()).second)
      found.gguf = file;
  }
  if (models.size() == 1) return found;
  if (models.size() > 1) {
    return Invalid(folder,
                   " holds several GGUF models; give one of: ", absl::StrJoin(models, ", "));
  }
  if (has_safetensors || IsPresent(folder / kConfigFile) || IsPresent(folder / "tokenizer.json")) {
    return Location{.folder = folder};
  }
  return Invalid(folder, " holds no model; give a folder with a GGUF file, or with ", kConfigFile,
                 " and safetensors weights");
}

absl::StatusOr<Location> Locate(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? LocateInFolder(path) : LocateFile(path);
}

}  // namespace

absl::StatusOr<Checkpoint> OpenCheckpoint(const fs::path& path) {
  ASSIGN_OR_RETURN(const Location at, Locate(path));
  return at.gguf.empty() ? OpenFolder(at.folder, at.weights) : OpenGguf(at.gguf);
}

absl::StatusOr<RawCheckpoint> OpenRawCheckpoint(const fs::path& path) {
  ASSIGN_OR_RETURN(const Location at, Locate(path));
  return at.gguf.empty() ? OpenRawFolder(at.folder, at.weights) : OpenRawGguf(at.gguf);
}

absl::StatusOr<TextAssets> ReadTextAssets(const fs::path& path) {
  ASSIGN_OR_RETURN(const Location at, Locate(path));
  if (at.gguf.empty()) return ReadFolderTextAssets(at.folder);
  ASSIGN_OR_RETURN(const GgufFile file, OpenFirstGgufPart(at.gguf));
  return ReadGgufTextAssets(file);
}

}  // namespace lathe
