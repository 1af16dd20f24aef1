// OpenAI's and Anthropic's APIs for generating text. Each reads its request into an Inquiry, one
// loop runs that, and each writes the reply from the same pieces. The parts are in apis/.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "lathe/model.h"
#include "tools/server/http.h"
#include "tools/server/scheduler.h"

namespace lathe::server {

class ServedModel;

struct ApiOptions {
  std::string model_name;
  // These two give what a request leaves out.
  GenerateOptions defaults;
  PromptOptions prompt;
};

// Any thread may call it.
class Apis {
 public:
  // The model and the scheduler must outlive it.
  Apis(Model& model, Scheduler& scheduler, ApiOptions options);
  ~Apis();

  static bool Serves(std::string_view path);
  // For a path that it serves. It returns when the reply has ended or the client has left.
  void Handle(const HttpRequest& request, HttpResponse& response) const;

 private:
  std::unique_ptr<const ServedModel> model_;
  Scheduler& scheduler_;
  mutable std::mutex large_bodies_;
};

// By the request's path, or else by its anthropic-version header.
bool SpeaksAnthropic(const HttpRequest& request);

// In the shape of the API that the request speaks. The message need not be UTF-8.
void SendError(const HttpRequest& request, int status, std::string_view message,
               HttpResponse& response);

}  // namespace lathe::server
