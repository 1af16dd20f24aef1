lathe_library(lathe_support DEPS absl::status absl::statusor absl::strings absl::str_format
              absl::flat_hash_map absl::flat_hash_set nlohmann_json::nlohmann_json PkgConfig::xxhash)
target_link_libraries(lathe_support PRIVATE PkgConfig::utf8proc)
