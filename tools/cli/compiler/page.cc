#include "tools/cli/compiler/page.h"

#include <openssl/sha.h>

#include <array>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "runtime/engine.h"
#include "runtime/phase.h"
#include "support/labels.h"
#include "support/status.h"

namespace lathe::cli {

// The build makes these of the files in page/.
extern const char* const kPageHtml;
extern const char* const kPageCss;
extern const char* const kPageJs;

namespace {

// Passes and kernels share most of their lines, so the page has each distinct line once. A text is
// a list of their indices, in which -n stands for the n indices after the last one.
class Lines {
 public:
  Json Add(std::string_view text) {
    std::vector<int64_t> runs;
    int64_t last = -2;
    for (size_t at = 0, end = 0; at < text.size(); at = end + 1) {
      end = std::min(text.find('\n', at), text.size());
      const auto [entry, added] = indices_.try_emplace(text.substr(at, end - at), all.size());
      if (added) all.push_back(entry->first);
      if (entry->second != last + 1) {
        runs.push_back(entry->second);
      } else if (runs.back() >= 0) {
        runs.push_back(-1);
      } else {
        --runs.back();
      }
      last = entry->second;
    }
    return runs;
  }

  std::vector<std::string_view> all;

 private:
  std::unordered_map<std::string_view, int64_t> indices_;
};

template <typename Range, typename Function>
Json Each(const Range& items, Function describe) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

// A buffer is [arena, offset, bytes a row, first launch, last launch, whether it is a workspace,
// the launch that writes it].
Json Describe(const Program& program, const Phase& phase) {
  using enum Binding::Kind;
  Json buffers = Json::array();
  Json launches = Json::array();
  std::map<std::pair<Binding::Kind, int64_t>, size_t> newest;  // By where they start.
  for (const Launch& launch : phase.launches) {
    const int64_t now = std::ssize(launches);
    // What a loop of waves reads or writes lives through all of it.
    const auto loop = std::ranges::find_if(
        phase.fetches, [&](const Fetch& fetch) { return fetch.first <= now && now < fetch.end; });
    const bool waves = loop != phase.fetches.end();
    const int64_t first = waves ? loop->first : now;
    const int64_t last = waves ? loop->end - 1 : now;
    std::vector<int64_t> reads;
    std::vector<int64_t> weights;
    std::vector<int64_t> caches;
    for (const Binding& binding : launch.bindings) {
      if (binding.kind == kWeight) weights.push_back(binding.value);
      if (binding.kind == kCache) caches.push_back(binding.value);
      if (binding.kind != kRows && binding.kind != kScores) continue;
      const int64_t workspace =
          &binding == &launch.bindings.back() ? program.kernels[launch.kernel].workspace : 0;
      const std::pair place(binding.kind, binding.value);
      if (binding.written > 0 || workspace > 0) {
        newest[place] = buffers.size();
        buffers.push_back({binding.kind == kRows ? "rows" : "scores", binding.value,
                           workspace > 0 ? workspace : binding.stride, workspace > 0 ? now : first,
                           workspace > 0 ? now : last, workspace > 0, now});
      } else if (const auto read = newest.find(place); read != newest.end()) {
        reads.push_back(static_cast<int64_t>(read->second));
        buffers[read->second][4] = last;
      }
    }
    int64_t transferred = 0;
    for (const Transfer& transfer : launch.transfers) transferred += transfer.bytes;
    launches.push_back({launch.kernel, launch.label, LayerOf(launch.label), reads, weights, caches,
                        transferred, launch.wanted_rows, waves, launch.guess != GuessForm::kNone});
  }
  return {{"arenas", {{"rows", phase.row_bytes}, {"scores", phase.score_bytes}}},
          {"buffers", std::move(buffers)},
          {"launches", std::move(launches)}};
}

Json Describe(const Kernel& kernel, std::span<const Transcript::Code> code, Lines& lines) {
  const auto stage = [](const Stage& s) {
    return Json{s.name, s.units, s.rows_per_task, s.scratch_bytes, s.threads};
  };
  const auto form = [&](const Transcript::Code& c) {
    return Json::array({c.form, lines.Add(c.text)});
  };
  return {{"name", kernel.name},
          {"label", kernel.label},
          {"device", kernel.device},
          {"arithmetic", kernel.cost.arithmetic},
          {"stages", Each(kernel.stages, stage)},
          {"code", Each(code, form)}};
}

absl::StatusOr<Json> Describe(const ShownProgram& shown, const RunOptions& run, Lines& lines) {
  const Program& program = shown.program;
  const Transcript& transcript = shown.transcript;
  ASSIGN_OR_RETURN(const Footprint footprint, PlanFootprint(program, run));
  std::vector<Decision> decisions = program.decisions;
  decisions.insert(decisions.end(), footprint.decisions.begin(), footprint.decisions.end());
  std::vector<std::string> devices = program.gpus;
  devices.insert(devices.begin(), "cpu");
  Json phases = {{"prefill", Describe(program, program.prefill)},
                 {"decode", Describe(program, program.decode)}};
  if (!program.greedy.launches.empty()) phases["greedy"] = Describe(program, program.greedy);

  const auto node = [](const Transcript::Node& n) {
    const auto tensor = [](const auto& t) { return Json::array({t.first, t.second}); };
    return Json{n.op, n.label, LayerOf(n.label), n.shape, n.inputs, Each(n.tensors, tensor)};
  };
  const auto step = [&](const Transcript::Step& s) {
    return Json{s.pass, s.level, s.seconds, s.ops, lines.Add(s.text)};
  };
  const auto kernel = [&](const Kernel& k) {
    const auto code = transcript.kernels.find(k.name);
    return code == transcript.kernels.end() ? Describe(k, {}, lines)
                                            : Describe(k, code->second, lines);
  };
  const auto weight = [](const Weight& w) {
    return Json{w.source, w.format, w.rows, w.bytes, w.device, w.panel};
  };
  const auto cache = [](const CacheRegion& c) { return Json{c.name, c.pool, c.bytes, c.window}; };
  const auto memory = [](const Footprint::Memory& m) {
    return Json{m.weight_bytes, m.kv_bytes, m.scratch_bytes};
  };
  const auto decision = [](const Decision& d) { return Json{d.what, d.choice, d.why, d.fallback}; };
  return Json{{"target", program.target},
              {"notices", shown.notices},
              {"devices", devices},
              {"context", footprint.context},
              {"chunk", footprint.chunk},
              {"page", kPagePositions},
              {"graph", Each(transcript.graph, node)},
              {"steps", Each(transcript.steps, step)},
              {"kernels", Each(program.kernels, kernel)},
              {"phases", std::move(phases)},
              {"weights", Each(program.weights, weight)},
              {"caches", Each(program.caches, cache)},
              {"memory", Each(footprint.devices, memory)},
              {"decisions", Each(decisions, decision)}};
}

// How a Content-Security-Policy names the one inline text that it allows.
std::string Digest(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> sum{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), sum.data());
  return "sha256-" + absl::Base64Escape(std::string(sum.begin(), sum.end()));
}

}  // namespace

absl::StatusOr<std::string> RenderPage(const Json& summary, std::span<const ShownProgram> programs,
                                       const Json& profile, const RunOptions& run) {
  Json about = {{"summary", summary}, {"profile", profile}};
  Lines lines;
  for (const ShownProgram& shown : programs) {
    ASSIGN_OR_RETURN(Json program, Describe(shown, run, lines));
    about["programs"].push_back(std::move(program));
  }
  about["lines"] = lines.all;
  // Only these two can end a script element early, or keep it from ending.
  const std::string data =
      absl::StrReplaceAll(about.dump(-1, ' ', false, Json::error_handler_t::replace),
                          {{"</", "\\u003c/"}, {"<!", "\\u003c!"}});
  return absl::StrReplaceAll(kPageHtml, {{"@STYLE_DIGEST@", Digest(kPageCss)},
                                         {"@SCRIPT_DIGEST@", Digest(kPageJs)},
                                         {"@STYLE@", kPageCss},
                                         {"@SCRIPT@", kPageJs},
                                         {"@DATA@", data}});
}

}  // namespace lathe::cli
