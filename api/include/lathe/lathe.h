/* Public API: lathe for C99, and for any language that can call C. docs/c-api.md is the manual.
 *
 * The binary interface is stable. Later releases only add: functions, options, enumerators, and
 * fields at the end of structs, which the library alone allocates.
 *
 * Errors    A function that can fail returns NULL, or an error that the caller frees. After an
 *           error, a result that is a pointer is NULL.
 * Pointers  NULL is an error, except for `options`, `control` and `cache`, for an array of no
 *           elements, and in the functions that return nothing. Handles may be freed in any order.
 * Options   NULL, or an array of "name=value" that ends with NULL. A name that the function does
 *           not know is an error.
 * Threads   Any number of threads may use a model and its caches, and take turns at computing. A
 *           generation is for one thread at a time. Nothing may be freed while a call uses it.
 * Text      UTF-8, with a size in bytes. Text from the library also ends with a zero byte.
 */
#ifndef LATHE_LATHE_H_
#define LATHE_LATHE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises with each release that adds to this header. */
#define LATHE_API_VERSION 1

/* The library's LATHE_API_VERSION. A program runs with its own, or any higher one. */
int32_t lathe_api_version(void);
/* The release, such as "0.1.0". */
const char* lathe_version(void);

/* ---- Errors ---- */

typedef struct lathe_error lathe_error;

/* Treat a code that is not listed as LATHE_FAILED. */
enum {
  LATHE_OK = 0,
  LATHE_FAILED = 1,             /* For a cause that has no code of its own. */
  LATHE_CANCELLED = 2,          /* By lathe_control_cancel. */
  LATHE_INVALID_ARGUMENT = 3,   /* An argument, an option, or a file that one names. */
  LATHE_OUT_OF_RANGE = 4,       /* More tokens than the context holds, or logits that overflow. */
  LATHE_OUT_OF_MEMORY = 5,      /* Or of another resource, such as threads. */
  LATHE_FAILED_PRECONDITION = 6 /* The model or the machine cannot do that, or it is closed. */
};

/* For NULL, these give LATHE_OK and "". The message lives as long as the error. */
int32_t lathe_error_code(const lathe_error* error);
const char* lathe_error_message(const lathe_error* error);
void lathe_error_free(lathe_error* error);

/* ---- Following and cancelling long calls ---- */

typedef struct lathe_control lathe_control;

/* One line for the user, such as that compiling has begun. lathe itself prints nothing. */
typedef void (*lathe_notice_callback)(void* user, const char* line);
/* Called often while a file downloads, and last with `done` equal to `total`. */
typedef void (*lathe_download_callback)(void* user, const char* file, int64_t done, int64_t total);

/* Either callback may be NULL. They run only during a call that was given the control, on its
 * thread. */
lathe_error* lathe_control_new(lathe_notice_callback on_notice, lathe_download_callback on_download,
                               void* user, lathe_control** control);
/* Makes the calls that have this control end with LATHE_CANCELLED, until it is reset. Safe from any
 * thread, from a callback and from a signal handler. */
void lathe_control_cancel(lathe_control* control);
void lathe_control_reset(lathe_control* control);
void lathe_control_free(lathe_control* control);

/* ---- Models ---- */

typedef struct lathe_model lathe_model;

/* As it was when the model had loaded. */
typedef struct lathe_info {
  int64_t vocabulary; /* Logits in one row. */
  int64_t context;    /* The most tokens in a prompt and its reply. */
  int32_t has_tokenizer;
  int32_t has_chat_template;
  const char* device; /* Such as "cpu" or "cuda:0". */
  const char* prefill_device;
  double compile_seconds;
  double load_seconds;
} lathe_info;

/* Opens a .lathe file. lathe_model_load takes every other kind of model. */
lathe_error* lathe_model_open(const char* artifact, const char* const* options,
                              lathe_control* control, lathe_model** model);
/* The result lives until the model is freed. */
lathe_error* lathe_model_info(const lathe_model* model, const lathe_info** info);
/* Gives back the model's memory and threads, even while other threads use it. Their calls, and all
 * later ones, end with LATHE_FAILED_PRECONDITION. */
void lathe_model_close(lathe_model* model);
/* Closes it too. */
void lathe_model_free(lathe_model* model);

/* ---- Text ---- */

/* A text and its tokens. */
typedef struct lathe_text {
  const char* text;
  size_t size;
  const int32_t* tokens;
  size_t token_count;
} lathe_text;

/* Adds the BOS that the model asks for. The text may spell control tokens. */
lathe_error* lathe_tokenize(const lathe_model* model, const char* text, size_t size,
                            lathe_text** result);
/* Control tokens give no text. */
lathe_error* lathe_detokenize(const lathe_model* model, const int32_t* tokens, size_t count,
                              lathe_text** result);
/* A conversation in the model's chat template, ready for the assistant's turn. `json` is
 * {"messages": [...], "tools": [...], other template variables}. */
lathe_error* lathe_chat_prompt(const lathe_model* model, const char* json, size_t size,
                               const char* const* options, lathe_text** result);
void lathe_text_free(lathe_text* text);

/* ---- Computing ---- */

/* Keeps what a model has computed. Of a later call's tokens, those at the start that it already
 * holds are not computed again, and the others replace the rest. */
typedef struct lathe_cache lathe_cache;

lathe_error* lathe_cache_new(lathe_model* model, lathe_cache** cache);
void lathe_cache_free(lathe_cache* cache);

/* Writes a row of logits for each of the last `rows` tokens. `logits` has room for `capacity`
 * floats, which must be at least `rows` times the vocabulary. */
lathe_error* lathe_logits(lathe_model* model, lathe_cache* cache, const int32_t* tokens,
                          size_t count, size_t rows, lathe_control* control, float* logits,
                          size_t capacity);

/* A reply in the making. It computes only inside lathe_generation_next and _finish. */
typedef struct lathe_generation lathe_generation;

enum {
  LATHE_FINISH_NONE = 0,  /* It goes on. */
  LATHE_FINISH_STOP = 1,  /* At an end token or a stop string. */
  LATHE_FINISH_LENGTH = 2 /* At `max_tokens` or the end of the context. */
};

/* A reply as far as it has come. It lives until the next call with its generation. */
typedef struct lathe_reply {
  const char* text; /* Whole characters, without the end token or stop string. It only grows. */
  size_t size;
  const int32_t* tokens; /* With them. */
  size_t token_count;
  int32_t finish_reason;
  uint64_t seed;
  size_t computed_tokens; /* Those of the prompt that the cache did not hold. */
  double prefill_seconds;
  double decode_seconds;
} lathe_reply;

/* Checks the request, and computes nothing. */
lathe_error* lathe_generation_new(lathe_model* model, lathe_cache* cache, const int32_t* prompt,
                                  size_t count, const char* const* options,
                                  lathe_generation** generation);
/* These compute until the reply has at least one more token, and until it has ended. After
 * LATHE_CANCELLED, another call goes on where this one stopped. */
lathe_error* lathe_generation_next(lathe_generation* generation, lathe_control* control,
                                   const lathe_reply** reply);
lathe_error* lathe_generation_finish(lathe_generation* generation, lathe_control* control,
                                     const lathe_reply** reply);
/* Abandons the reply, if it has not ended. */
void lathe_generation_free(lathe_generation* generation);

/* ---- The compiler ----
 *
 * These are in lathe::compiler, and all that is above is in lathe::runtime. `name` is a GGUF file,
 * a folder or .safetensors file in Hugging Face layout, or a hub name owner/repo[:file-or-quant],
 * which is downloaded. */

/* Compiles, unless the compile cache has the program, and loads. It also takes a .lathe file. */
lathe_error* lathe_model_load(const char* name, const char* const* options, lathe_control* control,
                              lathe_model** model);
/* Writes a .lathe file: whole, or not at all. */
lathe_error* lathe_compile(const char* name, const char* artifact, const char* const* options,
                           lathe_control* control);
/* The IR at a stage such as "graph" or "asm", without tokens. The text itself is not stable. */
lathe_error* lathe_print_ir(const char* name, const char* stage, const char* const* options,
                            lathe_control* control, lathe_text** result);

#ifdef __cplusplus
}
#endif

#endif /* LATHE_LATHE_H_ */
