# A lavapipe with cooperative matrices and a validation layer that knows them, as Debian 12's do
# not. scripts/test installs them in build/lavapipe.
name: lathe-lavapipe
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mesa-lavapipe=26.2.3
  - vulkan-validation-layers=1.4.341.0
