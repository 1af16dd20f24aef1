// Runs schemas for the Python tests. The first line of stdin lists tokens, as lists of bytes. Each
// later line is a job, and gets a line back.
//   job:    {"schema": ..., "texts": [...], "walks": N, "replay": [token, ...]}
//   answer: {"accepted": [for each text], "walks": [text], "seconds": [for each token replayed]}
//           or {"error": ...}
#include <algorithm>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/escaping.h"
#include "support/status.h"
#include "tests/grammar/vocabularies.h"

namespace lathe::grammar {
namespace {

constexpr int kLongestWalk = 3000;

class Job {
 public:
  Job(const Json& schema, std::shared_ptr<const Vocabulary> vocabulary)
      : grammar_(Grammar::Schema(schema)), vocabulary_(std::move(vocabulary)) {}

  absl::StatusOr<Matcher> Start() const { return Matcher::Create(grammar_, vocabulary_); }

  bool Accepts(const std::string& text) const {
    Matcher matcher = Start().value();
    return std::ranges::all_of(text, [&](uint8_t byte) { return matcher.Accept(byte).ok(); }) &&
           matcher.Accept(kEnd).ok();
  }

  // A model that picks at random, and leans more and more to what closes a value.
  absl::StatusOr<std::string> Walk() {
    Matcher matcher = Start().value();
    std::string text;
    for (int step = 0; step < kLongestWalk; ++step) {
      std::vector<float> logits(vocabulary_->tokenizer().size());
      RETURN_IF_ERROR(matcher.Apply(logits));
      const std::vector<int32_t> allowed = FiniteIn(logits);
      if (allowed.empty())
        return absl::InternalError(Cat("a dead end after ", absl::CEscape(text)));
      int32_t token = allowed[random_() % allowed.size()];
      const unsigned lean = std::min(30 + step, 120);
      for (const int32_t closer : {+'"', +']', +'}', kEnd}) {
        if (std::isfinite(logits[closer]) && random_() % 400 < lean) token = closer;
      }
      RETURN_IF_ERROR(matcher.Accept(token));
      if (token == kEnd) return text;
      text += vocabulary_->BytesOf(token);
    }
    return absl::InternalError(Cat("no end to ", absl::CEscape(text)));
  }

  absl::StatusOr<std::vector<double>> Time(const std::vector<int32_t>& tokens) const {
    Matcher matcher = Start().value();
    std::vector<float> logits(vocabulary_->tokenizer().size());
    std::vector<double> seconds;
    for (const int32_t token : tokens) {
      std::ranges::fill(logits, 0);
      const std::clock_t start = std::clock();
      RETURN_IF_ERROR(matcher.Apply(logits));
      RETURN_IF_ERROR(matcher.Accept(token));
      seconds.push_back(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
      if (!std::isfinite(logits[token])) return absl::InternalError(Cat("masked: ", token));
    }
    return seconds;
  }

 private:
  Grammar grammar_;
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::mt19937 random_;
};

absl::StatusOr<Json> Answer(const std::string& line, std::shared_ptr<const Vocabulary> vocabulary) {
  ASSIGN_OR_RETURN(const Json request, ParseJson(line, "the job"));
  Job job(request["schema"], std::move(vocabulary));
  RETURN_IF_ERROR(job.Start().status());
  Json answer = {{"accepted", Json::array()}, {"walks", Json::array()}};
  for (const Json& text : request["texts"]) answer["accepted"].push_back(job.Accepts(text));
  for (int i = 0; i < request["walks"]; ++i) {
    ASSIGN_OR_RETURN(const std::string text, job.Walk());
    answer["walks"].push_back(text);  // Printing it throws unless it is UTF-8.
  }
  if (!request["replay"].empty()) {
    ASSIGN_OR_RETURN(answer["seconds"], job.Time(request["replay"]));
  }
  return answer;
}

void Serve() {
  std::string line;
  std::getline(std::cin, line);
  std::vector<TokenizerSpec::Token> tokens;
  for (const std::vector<uint8_t> bytes : Json::parse(line)) {
    tokens.push_back({TokenizerSpec::Token::Kind::kText, {bytes.begin(), bytes.end()}});
  }
  const std::shared_ptr<const Vocabulary> vocabulary = VocabularyOf(tokens);
  while (std::getline(std::cin, line)) {
    const absl::StatusOr<Json> answer = Answer(line, vocabulary);
    std::cout << (answer.ok() ? *answer : Json{{"error", std::string(answer.status().message())}})
              << '\n'
              << std::flush;
  }
}

}  // namespace
}  // namespace lathe::grammar

int main() { lathe::grammar::Serve(); }
