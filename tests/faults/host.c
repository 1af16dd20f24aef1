/* Prints a greedy reply to one message. Whatever runs out of memory, it tries again.
 *
 *   host MODEL.lathe
 */
#include <lathe/lathe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failed(lathe_error* error) {
  if (error == NULL) return 0;
  fprintf(stderr, "%d: %s\n", (int)lathe_error_code(error), lathe_error_message(error));
  lathe_error_free(error);
  return 1;
}

static int answer(lathe_model* model, lathe_cache* cache) {
  const char* json = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi there\"}]}";
  const char* const options[] = {"temperature=0", "max_tokens=4", "ignore_eos=1", NULL};
  lathe_text* prompt = NULL;
  lathe_generation* generation = NULL;
  const lathe_reply* reply = NULL;
  const int answered = !failed(lathe_chat_prompt(model, json, strlen(json), NULL, &prompt)) &&
                       !failed(lathe_generation_new(model, cache, prompt->tokens,
                                                    prompt->token_count, options, &generation)) &&
                       !failed(lathe_generation_finish(generation, NULL, &reply));
  for (size_t i = 0; answered && i < reply->token_count; ++i) printf("%d\n", (int)reply->tokens[i]);
  lathe_generation_free(generation);
  lathe_text_free(prompt);
  return answered;
}

int main(int argc, char** argv) {
  const char* const options[] = {"threads=2", NULL};
  int answered = 0;
  for (int load = 0; argc == 2 && load < 2 && !answered; ++load) {
    lathe_model* model = NULL;
    lathe_cache* cache = NULL;
    answered = !failed(lathe_model_open(argv[1], options, NULL, &model)) &&
               !failed(lathe_cache_new(model, &cache)) &&
               (answer(model, cache) || answer(model, cache));
    lathe_cache_free(cache);
    lathe_model_free(model);
  }
  return answered ? EXIT_SUCCESS : EXIT_FAILURE;
}
