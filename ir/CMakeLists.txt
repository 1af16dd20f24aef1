lathe_library(lathe_formats SOURCES formats/*.cc DEPS lathe_support)
