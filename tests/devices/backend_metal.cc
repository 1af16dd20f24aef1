#include <cstdlib>

#include "tests/devices/simt_compiler.h"

namespace lathe {

Backend TheBackend() {
  const auto family = [](const char* number) {
    return [number] {
      setenv("LATHE_METAL_LIBRARY", StandIn("libmetal-shim.so").c_str(), /*overwrite=*/1);
      setenv("STAND_IN_METAL_FAMILY", number, /*overwrite=*/1);
      return OpenMetalDevice(0);
    };
  };
  return {SimtCompiler(EmitMsl),
          {{"metal", family("7"), "metal"}, {"metal_basic", family("6"), "metal:basic"}},
          ListMetalDevices,
          OpenMetalDevice};
}

}  // namespace lathe
