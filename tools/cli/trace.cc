#include "tools/cli/trace.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/phase.h"
#include "support/json.h"
#include "support/labels.h"
#include "support/status.h"
#include "support/text_file.h"

namespace lathe::cli {
namespace {

using Span = Profile::Span;

// Devices' tracks follow it.
constexpr int kStepTrack = 1;

std::string Line(const Json& event) {
  // A tensor's name need not be UTF-8.
  return ",\n" + event.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json Describe(const Span& span, const std::string& phase, const Program& program) {
  const auto event = [&](const char* category, int64_t track, Json arguments) {
    return Json{{"name", span.kind == Span::Kind::kStep ? phase : std::string(span.name)},
                {"cat", category},
                {"ph", "X"},
                {"pid", 1},
                {"tid", track},
                {"args", std::move(arguments)}};
  };
  const int64_t device = kStepTrack + 1 + span.device;
  switch (span.kind) {
    case Span::Kind::kStep:
      return event("step", kStepTrack, {{"rows", span.amount}});
    case Span::Kind::kHost:
      return event("host", kStepTrack, Json::object());
    case Span::Kind::kTransfer:
      return event("transfer", device, {{"bytes", span.amount}});
    case Span::Kind::kStage:
      return event("stage", device, {{"tasks", span.amount}});
    case Span::Kind::kLaunch:
      break;
  }
  const Launch& launch = *span.launch;
  Json described = event(
      "launch", device,
      {{"kernel", span.name}, {"rows", span.amount}, {"tensors", TensorsOf(program, launch)}});
  if (!launch.label.empty()) described["name"] = launch.label;
  if (const int64_t layer = LayerOf(launch.label); layer >= 0) described["args"]["layer"] = layer;
  return described;
}

}  // namespace

void Trace::Add(const std::string& phase, const Program& program, const Profile& profile) {
  // Of spans that begin together, readers take the first for the outer one, which ended last.
  std::vector<Span> spans(profile.spans.rbegin(), profile.spans.rend());
  std::ranges::stable_sort(spans, {}, &Span::begin);
  const int64_t start = end_;
  for (const Span& span : spans) {
    const auto at = [&](Profile::Clock::time_point time) {
      return start + std::chrono::nanoseconds(time - spans.front().begin).count();
    };
    Json event = Describe(span, phase, program);
    event.update({{"ts", at(span.begin) / 1e3}, {"dur", (at(span.end) - at(span.begin)) / 1e3}});
    events_ += Line(event);
    end_ = std::max(end_, at(span.end));
  }
  dropped_ += profile.dropped_spans;
}

absl::Status Trace::Write(const std::filesystem::path& path,
                          std::span<const std::string> devices) const {
  const auto name = [](const char* what, size_t track, const std::string& text) {
    return Line(
        {{"name", what}, {"ph", "M"}, {"pid", 1}, {"tid", track}, {"args", {{"name", text}}}});
  };
  std::string text =
      Cat(R"({"displayTimeUnit":"ns","otherData":{"dropped_events":)", dropped_,
          R"(},"traceEvents":[)", name("process_name", kStepTrack, "lathe").substr(1),
          name("thread_name", kStepTrack, "steps"));
  for (size_t i = 0; i < devices.size(); ++i) {
    text += name("thread_name", kStepTrack + 1 + i, devices[i]);
  }
  return WriteTextFile(path, text + events_ + "\n]}\n");
}

}  // namespace lathe::cli
