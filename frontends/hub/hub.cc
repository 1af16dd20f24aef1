#include "frontends/hub/hub.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "frontends/hub/cache.h"
#include "frontends/hub/download.h"
#include "frontends/hub/environment.h"
#include "frontends/hub/http.h"
#include "frontends/hub/selection.h"
#include "frontends/model_file.h"
#include "frontends/settings.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLongestAnswer = 64 << 20;
constexpr int kMostPages = 1000;
constexpr std::string_view kAccessRemedy = "if it is private or gated, get access and set HF_TOKEN";

bool IsRepoName(std::string_view name) {
  const auto is_word = [](std::string_view word) {
    return !word.empty() && word[0] != '.' && std::ranges::all_of(word, [](char c) {
      return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
    });
  };
  const size_t slash = name.find('/');
  return slash != name.npos && is_word(name.substr(0, slash)) && is_word(name.substr(slash + 1));
}

// A few repositories are named like files, so the folder must exist too.
bool IsPlainlyLocal(const fs::path& path) {
  const fs::path type = path.extension();
  return (type == ".gguf" || type == ".safetensors" || type == ".lathe") &&
         IsPresent(path.parent_path());
}

class Repo {
 public:
  Repo(const std::string& name, Selection selection)
      : name_(name), selection_(std::move(selection)), cache_(environment_.cache, name) {}

  absl::StatusOr<fs::path> Resolve(const HubOptions& options) {
    const std::optional<std::string> cached = cache_.MainCommit();
    if (cached) {
      if (auto path = FindComplete(*cached)) return *path;
    }
    HttpClient http(environment_);
    const absl::StatusOr<Revision> revision = FetchRevision(http);
    if (revision.ok()) return Fetch(*revision, http, options);
    // With no way to ask what is missing, what is here has to do.
    if (cached && absl::IsUnavailable(revision.status())) {
      if (auto path = FindCached(*cached, cache_.PresentFiles(*cached))) return *path;
    }
    return Invalid(name_, " is not a file or folder, and ", Explain(revision.status()));
  }

 private:
  struct Revision {
    std::string commit;
    HubListing files;
  };

  std::optional<fs::path> FindCached(const std::string& commit, const HubListing& files) const {
    const fs::path snapshot = cache_.Snapshot(commit);
    const auto path = GatherModel(files, selection_, snapshot, [&](const std::string& name) {
      return HasSize(snapshot / name, files.at(name).size) ? absl::OkStatus()
                                                           : absl::NotFoundError(name);
    });
    // Any other error is in the model's own files, and opening them reports it.
    return absl::IsNotFound(path.status()) ? std::nullopt : std::optional(path.value_or(snapshot));
  }

  // Older clients do not record a commit's files. A folder that one of them filled counts as
  // complete if each of the usual files is there or is marked as absent from the repository.
  std::optional<fs::path> FindComplete(const std::string& commit) const {
    if (const auto recorded = cache_.RecordedFiles(commit)) return FindCached(commit, *recorded);
    const HubListing present = cache_.PresentFiles(commit);
    std::optional<fs::path> path = FindCached(commit, present);
    if (!path || path->extension() == ".gguf") return path;
    for (const char* name : {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}) {
      if (!present.contains(name) && !cache_.KnownAbsent(commit, name)) return std::nullopt;
    }
    return path;
  }

  // The answer is under the key "answer", since it may be a list.
  absl::StatusOr<Settings> Ask(HttpClient& http, const std::string& url) const {
    std::string body;
    RETURN_IF_ERROR(
        http.Get(url, 0, environment_.listing_timeout_s, [&](int64_t, std::string_view piece) {
          body += piece;
          return body.size() <= kLongestAnswer ? absl::OkStatus() : Nonsense();
        }));
    auto answer = Settings::Parse(Cat(R"({"answer":)", body, "}"), url);
    return answer.ok() ? std::move(answer) : Nonsense();
  }

  // Unavailable, because a captive portal is the usual cause.
  static absl::Status Nonsense() { return absl::UnavailableError("the answer is not the Hub's"); }

  absl::StatusOr<Revision> FetchRevision(HttpClient& http) const {
    if (!environment_.offline_variable.empty()) return absl::UnavailableError("offline");
    const std::string api = Cat(environment_.endpoint, "/api/models/", name_);
    ASSIGN_OR_RETURN(const Settings info, Ask(http, api + "/revision/main"));
    Revision revision{info.Object("answer").String("sha")};
    if (!IsHex(revision.commit, 40)) return Nonsense();
    std::string url = Cat(api, "/tree/", revision.commit, "?recursive=true");
    for (int pages = 0; !url.empty(); url = http.NextPage()) {
      ASSIGN_OR_RETURN(const Settings page, Ask(http, url));
      for (const Settings& entry : page.Objects("answer")) {
        if (entry.String("type") != "file") continue;
        const std::string name = entry.String("path");
        const HubFile file{entry.Integer("size", 0, INT64_MAX), entry.String("oid"),
                           entry.Object("lfs").String("oid", "")};
        // The Hub masks checksums for those who may not download.
        if (file.sha256.starts_with('*')) return absl::PermissionDeniedError("it is gated");
        if (!StaysInside(name) || !IsHex(file.blob_name(), file.sha256.empty() ? 40 : 64))
          return Nonsense();
        revision.files[name] = file;
      }
      if (!page.status().ok() || ++pages > kMostPages) return Nonsense();
    }
    return revision;
  }

  std::string Explain(const absl::Status& failure) const {
    if (!environment_.offline_variable.empty()) {
      return Cat("no such model is complete in ", environment_.cache, "; check the name, or unset ",
                 environment_.offline_variable, " to download it");
    }
    if (absl::IsNotFound(failure) || absl::IsPermissionDenied(failure)) {
      return Cat(environment_.endpoint, " offers no model of that name (", failure.message(),
                 "); check the spelling, or ", kAccessRemedy);
    }
    return Cat("looking for it at ", environment_.endpoint, " failed: ", failure.message(),
               "; check the name and the network");
  }

  absl::StatusOr<fs::path> Fetch(const Revision& revision, HttpClient& http,
                                 const HubOptions& options) const {
    const auto& [commit, files] = revision;
    auto path =
        GatherModel(files, selection_, cache_.Snapshot(commit), [&](const std::string& name) {
          const std::string url =
              Cat(environment_.endpoint, "/", name_, "/resolve/", commit, "/", EscapeUrlPath(name));
          absl::Status status =
              DownloadFile({url, commit, name, files.at(name), environment_.download_timeout_s},
                           http, cache_, options);
          if (status.ok() || absl::IsInvalidArgument(status)) return status;
          return Invalid("cannot download ", Quote(name), ": ", status.message(), "; ",
                         absl::IsPermissionDenied(status) ? kAccessRemedy : "try again");
        });
    RETURN_IF_ERROR(WithContext(path.status(), name_));
    // Last, so that a failed update leaves the previous snapshot in use. A read-only cache that
    // already names this one will do.
    absl::Status recorded = cache_.Record(commit, files);
    if (!recorded.ok() && cache_.MainCommit() != commit) return recorded;
    return path;
  }

  const HubEnvironment environment_ = HubEnvironment::Read();
  const std::string name_;
  const Selection selection_;
  const RepoCache cache_;
};

}  // namespace

absl::StatusOr<fs::path> ResolveModel(std::string_view model, const HubOptions& options) {
  // A path that cannot be examined is returned too, so that opening it reports the true cause.
  std::error_code error;
  if (fs::symlink_status(model, error).type() != fs::file_type::not_found) return fs::path(model);
  const size_t colon = model.find(':');
  const std::string repo(model.substr(0, colon));
  if (!IsRepoName(repo) || IsPlainlyLocal(repo)) {
    return Invalid(
        "'", model,
        "': no such file or folder; give a model's path, or a hub name such as owner/repo");
  }
  const std::string selector(colon == model.npos ? "" : model.substr(colon + 1));
  return Repo(repo, {selector, options.weights, options.raw}).Resolve(options);
}

}  // namespace lathe
