#include <cstdlib>

#include "support/status.h"
#include "tests/devices/simt_compiler.h"

namespace lathe {

Backend TheBackend() {
  Backend backend{SimtCompiler(EmitPtx, PrepareContextForPtx), {}, ListCudaDevices, OpenCudaDevice};
  // Turing has other instructions for copies and products, and Blackwell other ones for the rest.
  for (const int sm : {75, 90, 120}) {
    const auto open = [sm] {
      setenv("LATHE_CUDA_LIBRARY", StandIn("libcuda.so.1").c_str(), /*overwrite=*/1);
      setenv("STAND_IN_CUDA_SM", Cat(sm).c_str(), /*overwrite=*/1);
      return OpenCudaDevice(0);
    };
    backend.variants.push_back({Cat("cuda_sm_", sm), open, Cat("cuda:sm_", sm)});
  }
  return backend;
}

}  // namespace lathe
