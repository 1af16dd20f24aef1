/* What a program that was built against version 1 of the header relies on. Never edit a line here:
 * a later version gets a file of its own. It passes by compiling and linking. */
#include <lathe/lathe.h>

#define HOLDS(name, condition) typedef char name[(condition) ? 1 : -1]
#define FIELD(type, field, offset, field_type)              \
  HOLDS(type##_##field, offsetof(type, field) == (offset)); \
  field_type const* type##_##field##_of(const type* value) { return &value->field; }

FIELD(lathe_info, vocabulary, 0, int64_t)
FIELD(lathe_info, context, 8, int64_t)
FIELD(lathe_info, has_tokenizer, 16, int32_t)
FIELD(lathe_info, has_chat_template, 20, int32_t)
FIELD(lathe_info, device, 24, const char*)
FIELD(lathe_info, prefill_device, 32, const char*)
FIELD(lathe_info, compile_seconds, 40, double)
FIELD(lathe_info, load_seconds, 48, double)
FIELD(lathe_text, text, 0, const char*)
FIELD(lathe_text, size, 8, size_t)
FIELD(lathe_text, tokens, 16, const int32_t*)
FIELD(lathe_text, token_count, 24, size_t)
FIELD(lathe_reply, text, 0, const char*)
FIELD(lathe_reply, size, 8, size_t)
FIELD(lathe_reply, tokens, 16, const int32_t*)
FIELD(lathe_reply, token_count, 24, size_t)
FIELD(lathe_reply, finish_reason, 32, int32_t)
FIELD(lathe_reply, seed, 40, uint64_t)
FIELD(lathe_reply, computed_tokens, 48, size_t)
FIELD(lathe_reply, prefill_seconds, 56, double)
FIELD(lathe_reply, decode_seconds, 64, double)

HOLDS(codes, LATHE_OK == 0 && LATHE_FAILED == 1 && LATHE_CANCELLED == 2 &&
                 LATHE_INVALID_ARGUMENT == 3 && LATHE_OUT_OF_RANGE == 4 &&
                 LATHE_OUT_OF_MEMORY == 5 && LATHE_FAILED_PRECONDITION == 6);
HOLDS(endings, LATHE_FINISH_NONE == 0 && LATHE_FINISH_STOP == 1 && LATHE_FINISH_LENGTH == 2);

#define FUNCTION(result, name, ...) result (*name)(__VA_ARGS__) = lathe_##name
#define FALLIBLE(name, ...) FUNCTION(lathe_error*, name, __VA_ARGS__)
typedef const char* const* options;

FUNCTION(int32_t, api_version, void);
FUNCTION(const char*, version, void);
FUNCTION(int32_t, error_code, const lathe_error*);
FUNCTION(const char*, error_message, const lathe_error*);
FUNCTION(void, error_free, lathe_error*);
FALLIBLE(control_new, void (*)(void*, const char*), void (*)(void*, const char*, int64_t, int64_t),
         void*, lathe_control**);
FUNCTION(void, control_cancel, lathe_control*);
FUNCTION(void, control_reset, lathe_control*);
FUNCTION(void, control_free, lathe_control*);
FALLIBLE(model_open, const char*, options, lathe_control*, lathe_model**);
FALLIBLE(model_info, const lathe_model*, const lathe_info**);
FUNCTION(void, model_close, lathe_model*);
FUNCTION(void, model_free, lathe_model*);
FALLIBLE(tokenize, const lathe_model*, const char*, size_t, lathe_text**);
FALLIBLE(detokenize, const lathe_model*, const int32_t*, size_t, lathe_text**);
FALLIBLE(chat_prompt, const lathe_model*, const char*, size_t, options, lathe_text**);
FUNCTION(void, text_free, lathe_text*);
FALLIBLE(cache_new, lathe_model*, lathe_cache**);
FUNCTION(void, cache_free, lathe_cache*);
FALLIBLE(logits, lathe_model*, lathe_cache*, const int32_t*, size_t, size_t, lathe_control*, float*,
         size_t);
FALLIBLE(generation_new, lathe_model*, lathe_cache*, const int32_t*, size_t, options,
         lathe_generation**);
FALLIBLE(generation_next, lathe_generation*, lathe_control*, const lathe_reply**);
FALLIBLE(generation_finish, lathe_generation*, lathe_control*, const lathe_reply**);
FUNCTION(void, generation_free, lathe_generation*);
FALLIBLE(model_load, const char*, options, lathe_control*, lathe_model**);
FALLIBLE(compile, const char*, const char*, options, lathe_control*);
FALLIBLE(print_ir, const char*, const char*, options, lathe_control*, lathe_text**);

int main(void) { return api_version() == LATHE_API_VERSION && api_version() >= 1 ? 0 : 1; }
