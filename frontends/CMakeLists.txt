lathe_library(lathe_hub SOURCES hub/*.cc DEPS lathe_support CURL::libcurl OpenSSL::Crypto)
lathe_library(lathe_checkpoint SOURCES *.cc gguf/*.cc safetensors/*.cc tokenizer/*.cc
              DEPS lathe_formats lathe_text)
