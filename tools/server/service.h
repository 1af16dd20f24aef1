// A loaded model behind its endpoints.
#pragma once

#include <ctime>
#include <string_view>

#include "lathe/model.h"
#include "tools/server/apis.h"
#include "tools/server/http.h"
#include "tools/server/metrics.h"
#include "tools/server/scheduler.h"

namespace lathe::server {

// Any thread may call it.
class Service {
 public:
  Service(Model model, SchedulerOptions scheduling, ApiOptions api);

  void Infer(const HttpRequest& request, HttpResponse& response) const;
  void Health(const HttpRequest& request, HttpResponse& response) const;
  void ReportMetrics(const HttpRequest& request, HttpResponse& response) const;
  void ListModels(const HttpRequest& request, HttpResponse& response) const;
  void DescribeModel(const HttpRequest& request, HttpResponse& response) const;
  // llama-server's /props, with lathe's placement and decisions.
  void Properties(const HttpRequest& request, HttpResponse& response) const;

  // Ends the replies in progress, and any later one, with an error.
  void Abort() { scheduler_.Abort(); }

 private:
  const std::string name_;
  const int64_t parallel_;
  const std::time_t started_ = std::time(nullptr);
  Model model_;
  Metrics metrics_;
  Scheduler scheduler_;
  Apis apis_;
};

}  // namespace lathe::server
