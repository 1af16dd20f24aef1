/* contract ARTIFACT: the header's promises that Python cannot reach. It prints those that fail. */
#include <lathe/lathe.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, int line, const char* what) {
  if (!holds) fprintf(stderr, "line %d: %s\n", line, what);
  failures += !holds;
}

static void expect_error(lathe_error* error, int32_t code, const char* words, int line) {
  const char* message = lathe_error_message(error);
  expect(lathe_error_code(error) == code && strstr(message, words) != NULL, line, message);
  lathe_error_free(error);
}

#define EXPECT(condition) expect(condition, __LINE__, #condition)
#define FAILS(call, code, words) expect_error(call, code, words, __LINE__)
#define WORKS(call) FAILS(call, LATHE_OK, "")
#define INVALID(call, words) FAILS(call, LATHE_INVALID_ARGUMENT, words)
#define OPTIONS(...) ((const char* const[]){__VA_ARGS__, NULL})

enum { kVocabulary = 320, kReply = 12 };
static const int32_t prompt[] = {5, 6, 7};
static const char* const sampling[] = {"seed=1", "temperature=1", "max_tokens=12", "ignore_eos=1",
                                       NULL};

static void null_is_an_error(const char* artifact, lathe_model* model) {
  lathe_model* opened = model;
  lathe_text* text = NULL;
  lathe_cache* cache = NULL;
  lathe_generation* generation = NULL;
  const lathe_info* info = NULL;
  const lathe_reply* reply = NULL;
  INVALID(lathe_model_open(NULL, NULL, NULL, &opened), "artifact must not be NULL");
  EXPECT(opened == NULL);
  INVALID(lathe_model_open(artifact, NULL, NULL, NULL), "NULL");
  INVALID(lathe_control_new(NULL, NULL, NULL, NULL), "NULL");
  INVALID(lathe_model_info(NULL, &info), "model");
  INVALID(lathe_tokenize(NULL, "a", 1, &text), "model");
  INVALID(lathe_tokenize(model, NULL, 1, &text), "text");
  INVALID(lathe_detokenize(model, NULL, 1, &text), "tokens");
  INVALID(lathe_chat_prompt(model, NULL, 1, NULL, &text), "json");
  INVALID(lathe_cache_new(NULL, &cache), "model");
  INVALID(lathe_logits(NULL, NULL, prompt, 3, 0, NULL, NULL, 0), "model");
  INVALID(lathe_logits(model, NULL, prompt, 3, 1, NULL, NULL, kVocabulary), "logits");
  INVALID(lathe_generation_new(NULL, NULL, prompt, 3, NULL, &generation), "model");
  INVALID(lathe_generation_new(model, NULL, NULL, 3, NULL, &generation), "prompt");
  INVALID(lathe_generation_next(NULL, NULL, &reply), "generation");
  INVALID(lathe_generation_finish(NULL, NULL, &reply), "generation");

  WORKS(lathe_detokenize(model, NULL, 0, &text));
  EXPECT(text->size == 0 && text->text[0] == '\0');
  lathe_text_free(text);
  lathe_text_free(NULL);
  lathe_control_cancel(NULL);
  lathe_control_reset(NULL);
  lathe_control_free(NULL);
  lathe_model_close(NULL);
  lathe_model_free(NULL);
  lathe_cache_free(NULL);
  lathe_generation_free(NULL);
}

static void sizes_and_options_are_checked(const char* artifact, lathe_model* model) {
  lathe_model* opened = NULL;
  lathe_text* text = NULL;
  lathe_generation* generation = NULL;
  float logits[kVocabulary + 1] = {0};
  INVALID(lathe_model_open(artifact, OPTIONS("context"), NULL, &opened), "not name=value");
  INVALID(lathe_model_open(artifact, OPTIONS("kv=f32"), NULL, &opened), "no option \"kv\"");
  INVALID(lathe_generation_new(model, NULL, prompt, 3, OPTIONS("logit_bias=5"), &generation),
          "TOKEN:BIAS");
  INVALID(lathe_tokenize(model, "\xff", 1, &text), "UTF-8");
  INVALID(lathe_tokenize(model, "a", (size_t)-1, &text), "too many");
  INVALID(lathe_chat_prompt(model, "{", 1, NULL, &text), "JSON");
  INVALID(lathe_logits(model, NULL, prompt, 3, 4, NULL, logits, kVocabulary), "last 4 of 3");
  INVALID(lathe_logits(model, NULL, prompt, 3, 2, NULL, logits, kVocabulary), "room for 320");
  WORKS(lathe_logits(model, NULL, prompt, 3, 1, NULL, logits, kVocabulary + 1));
  EXPECT(logits[kVocabulary - 1] != 0 && logits[kVocabulary] == 0);
}

static void a_cancelled_reply_goes_on(const char* artifact, lathe_model* model) {
  lathe_control* control = NULL;
  lathe_model* opened = NULL;
  lathe_generation *whole = NULL, *paused = NULL;
  const lathe_reply *expected = NULL, *reply = NULL;
  WORKS(lathe_control_new(NULL, NULL, NULL, &control));
  WORKS(lathe_generation_new(model, NULL, prompt, 3, sampling, &whole));
  WORKS(lathe_generation_new(model, NULL, prompt, 3, sampling, &paused));
  WORKS(lathe_generation_finish(whole, NULL, &expected));
  EXPECT(expected->token_count == kReply && expected->finish_reason == LATHE_FINISH_LENGTH);

  WORKS(lathe_generation_next(paused, control, &reply));
  EXPECT(reply->token_count == 1 && reply->finish_reason == LATHE_FINISH_NONE);
  lathe_control_cancel(control);
  FAILS(lathe_generation_finish(paused, control, &reply), LATHE_CANCELLED, "cancelled");
  FAILS(lathe_model_open(artifact, NULL, control, &opened), LATHE_CANCELLED, "cancelled");
  EXPECT(reply == NULL && opened == NULL);
  lathe_control_reset(control);
  WORKS(lathe_generation_finish(paused, control, &reply));
  WORKS(lathe_generation_next(paused, control, &reply)); /* Past its end, nothing changes. */
  EXPECT(reply->token_count == kReply &&
         memcmp(reply->tokens, expected->tokens, kReply * sizeof(int32_t)) == 0);
  lathe_generation_free(whole);
  lathe_generation_free(paused);
  lathe_control_free(control);
}

static void handles_outlive_their_model(lathe_model* model) {
  lathe_cache* cache = NULL;
  lathe_text* text = NULL;
  lathe_generation* generation = NULL;
  const lathe_reply* reply = NULL;
  WORKS(lathe_tokenize(model, "ab", 2, &text));
  WORKS(lathe_cache_new(model, &cache));
  WORKS(lathe_generation_new(model, cache, prompt, 3, sampling, &generation));
  WORKS(lathe_generation_next(generation, NULL, &reply));
  lathe_model_free(model);
  lathe_cache_free(cache);
  EXPECT(strcmp(text->text, "ab") == 0 && reply->token_count == 1);
  FAILS(lathe_generation_next(generation, NULL, &reply), LATHE_FAILED_PRECONDITION, "closed");
  lathe_generation_free(generation);
  lathe_text_free(text);
}

int main(int argc, char** argv) {
  lathe_model* model = NULL;
  WORKS(lathe_model_open(argv[argc - 1], OPTIONS("context=64"), NULL, &model));
  if (model == NULL) return 1;
  null_is_an_error(argv[1], model);
  sizes_and_options_are_checked(argv[1], model);
  a_cancelled_reply_goes_on(argv[1], model);
  handles_outlive_their_model(model);
  return failures > 0;
}
