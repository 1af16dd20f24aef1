lathe_library(lathe_tokenizer SOURCES text/tokenizer/*.cc
              DEPS lathe_support PkgConfig::pcre2 PkgConfig::utf8proc)
lathe_library(lathe_jinja SOURCES text/jinja/*.cc DEPS lathe_support PkgConfig::utf8proc)
lathe_library(lathe_text SOURCES text/*.cc DEPS lathe_tokenizer lathe_jinja)
lathe_library(lathe_runtime SOURCES *.cc devices/*.cc DEPS lathe_support Threads::Threads)
lathe_library(lathe_generation SOURCES generation/*.cc DEPS lathe_text)
