lathe_test(markup_test SOURCES *.cc DEPS lathe_markup lathe_text)
