lathe_library(lathe_hub SOURCES hub/*.cc DEPS lathe_checkpoint CURL::libcurl OpenSSL::Crypto)
lathe_library(lathe_checkpoint SOURCES *.cc gguf/*.cc safetensors/*.cc tokenizer/*.cc
              DEPS lathe_formats lathe_text simdjson::simdjson)
lathe_library(lathe_models MLIR SOURCES models/*.cc DEPS lathe_ir)
