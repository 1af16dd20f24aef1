// Brings one file into the cache.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "frontends/hub/cache.h"
#include "frontends/hub/http.h"
#include "frontends/hub/hub.h"

namespace lathe {

struct Download {
  std::string url;
  std::string commit;
  std::string name;
  HubFile file;
  long timeout_s = 0;
};

// Waits for any other process that is at the same file, and resumes what an earlier one left. The
// file gets its name only once its checksum is right.
absl::Status DownloadFile(const Download& download, HttpClient& http, const RepoCache& cache,
                          const HubOptions& options);

}  // namespace lathe
