#include "tools/server/service.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "support/json.h"
#include "tools/server/apis/errors.h"

namespace lathe::server {
namespace {

SchedulerOptions Recording(SchedulerOptions options, Metrics& metrics) {
  options.on_outcome = [&metrics, next = std::move(options.on_outcome)](const Outcome& outcome) {
    metrics.Record(outcome);
    if (next) next(outcome);
  };
  return options;
}

std::string Rfc3339(std::time_t time) {
  std::tm parts;
  char text[32];
  return {text, std::strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&time, &parts))};
}

Json ModelCard(const HttpRequest& request, const std::string& name, std::time_t created,
               const ModelInfo& info) {
  if (SpeaksAnthropic(request)) {
    return {{"id", name},
            {"type", "model"},
            {"display_name", name},
            {"created_at", Rfc3339(created)},
            {"lifecycle", "active"},
            {"max_input_tokens", info.context}};
  }
  return {{"id", name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "lathe"},
          {"meta", {{"n_ctx", info.context}, {"n_vocab", info.vocabulary}}}};
}

}  // namespace

Service::Service(Model model, SchedulerOptions scheduling, ApiOptions api)
    : name_(api.model_name),
      parallel_(scheduling.parallel),
      model_(std::move(model)),
      scheduler_(model_, Recording(std::move(scheduling), metrics_)),
      apis_(model_, scheduler_, std::move(api)) {}

void Service::Infer(const HttpRequest& request, HttpResponse& response) const {
  apis_.Handle(request, response);
}

void Service::Health(const HttpRequest& request, HttpResponse& response) const {
  const absl::Status health = scheduler_.health();
  if (!health.ok()) return SendError(request, 503, std::string(health.message()), response);
  response.Send(200, R"({"status":"ok"})");
}

void Service::ReportMetrics(const HttpRequest& request, HttpResponse& response) const {
  response.Send(200, metrics_.Text(scheduler_.metrics()),
                "text/plain; version=0.0.4; charset=utf-8");
}

void Service::ListModels(const HttpRequest& request, HttpResponse& response) const {
  const Json data = Json::array({ModelCard(request, name_, started_, scheduler_.info())});
  response.Send(
      200,
      Dump(SpeaksAnthropic(request)
               ? Json{{"data", data}, {"has_more", false}, {"first_id", name_}, {"last_id", name_}}
               : Json{{"object", "list"}, {"data", data}}));
}

// A request may call the model by any name, so any name finds it.
void Service::DescribeModel(const HttpRequest& request, HttpResponse& response) const {
  response.Send(200, Dump(ModelCard(request, name_, started_, scheduler_.info())));
}

void Service::Properties(const HttpRequest& request, HttpResponse& response) const {
  const ModelInfo info = scheduler_.info();
  Json decisions = Json::array();
  for (const Decision& decision : info.decisions) {
    decisions.push_back(
        {{"what", decision.what}, {"choice", decision.choice}, {"why", decision.why}});
  }
  response.Send(200, Dump({{"model_alias", name_},
                           {"total_slots", parallel_},
                           {"default_generation_settings", {{"n_ctx", info.context}}},
                           {"modalities", {{"vision", false}, {"audio", false}}},
                           {"device", info.device},
                           {"prefill_device", info.prefill_device},
                           {"decisions", decisions}}));
}

}  // namespace lathe::server
