/* A conversation with a compiled model. Each line of input is a turn, and Ctrl-C stops a reply.
 *
 *   chat MODEL.lathe [OPTION...]    such as: chat model.lathe temperature=0 max_tokens=64
 */
#define _POSIX_C_SOURCE 200809L

#include <lathe/lathe.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static lathe_control* control;

static void check(lathe_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "chat: %s\n", lathe_error_message(error));
  lathe_error_free(error);
  exit(1);
}

static void on_notice(void* user, const char* line) { fprintf((FILE*)user, "chat: %s\n", line); }

static void on_interrupt(int number) {
  (void)number;
  lathe_control_cancel(control);
}

static void write_escaped(FILE* json, const char* text, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    const unsigned char c = (unsigned char)text[i];
    fprintf(json, c < ' ' || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
  }
}

/* Prints the reply as it comes, and adds it to the history. */
static void answer(lathe_generation* generation, FILE* history) {
  const lathe_reply* reply = NULL;
  size_t shown = 0;
  lathe_control_reset(control);
  do {
    lathe_error* error = lathe_generation_next(generation, control, &reply);
    if (lathe_error_code(error) == LATHE_CANCELLED) {
      lathe_error_free(error);
      break;
    }
    check(error);
    fwrite(reply->text + shown, 1, reply->size - shown, stdout);
    fflush(stdout);
    write_escaped(history, reply->text + shown, reply->size - shown);
    shown = reply->size;
  } while (reply->finish_reason == LATHE_FINISH_NONE);
  puts("");
  fflush(stdout);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fputs("usage: chat MODEL.lathe [OPTION...]\n", stderr);
    return 2;
  }
  const char* const* options = (const char* const*)argv + 2; /* argv ends with NULL. */
  lathe_model* model = NULL;
  lathe_cache* cache = NULL;
  check(lathe_control_new(on_notice, NULL, stderr, &control));
  check(lathe_model_open(argv[1], NULL, control, &model));
  check(lathe_cache_new(model, &cache));
  struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);

  char* json = NULL;
  size_t json_size = 0;
  FILE* history = open_memstream(&json, &json_size);
  if (history == NULL) return 1;
  fputs("{\"messages\": [", history);
  char* line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
    fputs("{\"role\": \"user\", \"content\": \"", history);
    write_escaped(history, line, strcspn(line, "\n"));
    fputs("\"}]}", history);
    fflush(history);

    /* Each turn gives the whole conversation, and the cache spares what has been computed. */
    lathe_text* prompt = NULL;
    lathe_generation* generation = NULL;
    check(lathe_chat_prompt(model, json, json_size, NULL, &prompt));
    check(lathe_generation_new(model, cache, prompt->tokens, prompt->token_count, options,
                               &generation));
    lathe_text_free(prompt);

    fseek(history, -2, SEEK_CUR); /* Opens the list again. */
    fputs(", {\"role\": \"assistant\", \"content\": \"", history);
    answer(generation, history);
    fputs("\"}, ", history);
    lathe_generation_free(generation);
  }

  signal(SIGINT, SIG_DFL);
  free(line);
  fclose(history);
  free(json);
  lathe_cache_free(cache);
  lathe_model_free(model);
  lathe_control_free(control);
  return 0;
}
