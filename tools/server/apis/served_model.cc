#include "tools/server/apis/served_model.h"

#include <algorithm>
#include <utility>

#include "runtime/grammar/matcher.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "tools/server/apis/errors.h"
#include "tools/server/apis/reasoning_budget.h"

namespace lathe::server {
namespace {

Json CallableTools(const Inquiry& inquiry) {
  Json tools = Json::array();
  for (const Json& tool : inquiry.tools) {
    const auto& name = tool["function"]["name"].get_ref<const std::string&>();
    if (inquiry.allowed_tools.empty() || inquiry.allowed_tools.contains(name)) {
      tools.push_back(tool);
    }
  }
  return tools;
}

int64_t LongestToken(const ModelText& text) {
  int64_t longest = 1;
  if (!text.tokenizer) return longest;
  for (const TokenizerSpec::Token& token : text.tokenizer->spec().tokens) {
    longest = std::max(longest, std::ssize(token.text));
  }
  return longest;
}

// Agents shorten their history when they meet Anthropic's words for this, or llama-server's.
absl::Status CheckLength(int64_t tokens, int64_t context, std::string_view bound = "") {
  if (tokens <= context) return absl::OkStatus();
  return absl::OutOfRangeError(Cat("prompt is too long: ", bound, tokens, " tokens > ", context,
                                   " maximum, which exceeds the available context size; ",
                                   "shorten it, or start the server with a larger -c"));
}

}  // namespace

ServedModel::ServedModel(const ModelText& text, ApiOptions options)
    : text_(text),
      options_(std::move(options)),
      longest_token_(LongestToken(text)),
      without_tools_(text.chat, options_.prompt, /*has_tools=*/false),
      with_tools_(text.chat, options_.prompt, /*has_tools=*/true) {}

absl::Status ServedModel::CheckSize(std::string_view text, int64_t context) const {
  RETURN_IF_ERROR(text_.RequireTokenizer());
  return CheckLength(CeilDiv(std::ssize(text), longest_token_), context, "at least ");
}

absl::StatusOr<ReplyPlan> ServedModel::Plan(const Inquiry& inquiry, int64_t context) const {
  ReplyPlan plan;
  for (const Inquiry::RawPrompt& prompt : inquiry.prompts) {
    if (const auto* tokens = std::get_if<std::vector<int32_t>>(&prompt)) {
      plan.prompts.push_back(*tokens);
    } else {
      const auto& text = std::get<std::string>(prompt);
      RETURN_IF_ERROR(CheckSize(text, context));
      ASSIGN_OR_RETURN(plan.prompts.emplace_back(), text_.Tokenize(text));
    }
  }
  MarkupFormat format;
  ChatPrompt chat;
  if (inquiry.prompts.empty()) {
    if (inquiry.continues && (inquiry.schema || inquiry.tool_choice == ToolChoice::kRequired)) {
      return Invalid("a reply that is held to a schema or to a call cannot continue the ",
                     "assistant's message; end with the user's");
    }
    RETURN_IF_ERROR(text_.RequireTokenizer());
    const ChatDialect& dialect = inquiry.tools.empty() ? without_tools_ : with_tools_;
    ASSIGN_OR_RETURN(chat, dialect.Render(inquiry));
    RETURN_IF_ERROR(CheckSize(chat.text, context));
    ASSIGN_OR_RETURN(plan.prompts.emplace_back(), EncodeChat(*text_.tokenizer, chat));
    format = dialect.markup();
  }
  for (const auto& prompt : plan.prompts) RETURN_IF_ERROR(CheckLength(std::ssize(prompt), context));
  const Json callable = CallableTools(inquiry);
  const ReplyRules rules = {.tools = &callable,
                            .tool_choice = inquiry.tool_choice,
                            .parallel_calls = inquiry.parallel_calls,
                            .schema = inquiry.schema ? &*inquiry.schema : nullptr,
                            .narrowed = callable.size() < inquiry.tools.size(),
                            .splits_reasoning = inquiry.splits_reasoning};
  ASSIGN_OR_RETURN(plan.markup, ReplyMarkup::Create(format, chat.text, rules));
  return plan;
}

absl::StatusOr<Job> ServedModel::JobFor(const Inquiry& inquiry, const ReplyPlan& plan,
                                        int64_t choice) const {
  Job job = {.prompt = plan.prompts[choice / inquiry.choices],
             .options = inquiry.options,
             .cache_prompt = inquiry.cache_prompt};
  if (job.options.seed) *job.options.seed += choice % inquiry.choices;
  if (text_.tokenizer) job.options.spelled_tokens = plan.markup.SpelledTokens(*text_.tokenizer);
  ASSIGN_OR_RETURN(job.filter, MatcherFor(plan.markup, job.options));
  if (inquiry.reasoning_budget && !plan.markup.reasoning_end().empty()) {
    const Tokenizer& tokenizer = *text_.tokenizer;
    ASSIGN_OR_RETURN(std::vector<int32_t> closing,
                     tokenizer.Encode(plan.markup.reasoning_end(), {.add_special_tokens = false}));
    job.filter = std::make_unique<ReasoningBudget>(
        *inquiry.reasoning_budget, std::move(closing), plan.markup,
        StreamDecoder(tokenizer, StreamDecoder::Position::kAfterPrompt, job.options.spelled_tokens),
        std::move(job.filter));
  }
  return job;
}

absl::StatusOr<std::unique_ptr<TokenFilter>> ServedModel::MatcherFor(
    const ReplyMarkup& markup, const GenerateOptions& options) const {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Grammar> grammar, markup.BuildGrammar());
  if (!grammar) return std::unique_ptr<TokenFilter>();
  RETURN_IF_ERROR(text_.RequireTokenizer());
  if (options.end_tokens && options.end_tokens->empty()) {
    return InvalidField("ignore_eos", "cannot hold for a schema or a limit on calls; send false");
  }
  auto matcher = grammar::Matcher::Create(*grammar, vocabulary(), options.spelled_tokens);
  if (!matcher.ok()) return Invalid(matcher.status().message());
  return std::unique_ptr<TokenFilter>(std::make_unique<grammar::Matcher>(*std::move(matcher)));
}

bool ServedModel::Ends(int32_t token, const GenerateOptions& options) const {
  const auto& ends = options.end_tokens ? *options.end_tokens : text_.generation.end_tokens;
  return std::ranges::count(ends, token) > 0;
}

std::string ServedModel::BytesOf(int32_t token) const {
  if (!text_.tokenizer || !text_.tokenizer->HasToken(token)) return "";
  return vocabulary()->BytesOf(token);
}

const std::shared_ptr<const grammar::Vocabulary>& ServedModel::vocabulary() const {
  std::call_once(vocabulary_once_, [&] {
    vocabulary_ =
        std::make_shared<const grammar::Vocabulary>(*text_.tokenizer, text_.generation.end_tokens);
  });
  return vocabulary_;
}

}  // namespace lathe::server
