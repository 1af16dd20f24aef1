// The variables that configure every client of the Hugging Face Hub.
#pragma once

#include <filesystem>
#include <string>

namespace lathe {

struct HubEnvironment {
  static HubEnvironment Read();

  std::filesystem::path cache;
  std::string endpoint;  // With no slash at its end.
  std::string token;
  std::string offline_variable;  // The one that forbids the network, if any does.
  std::string ca_bundle;
  std::string ca_folder;
  long listing_timeout_s = 0;
  long download_timeout_s = 0;
};

}  // namespace lathe
