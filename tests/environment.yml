# The oracles and linters that scripts/test installs in build/env. lathe itself needs none of them.
name: lathe-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12.15
  - pytorch-cpu=2.13.0
  - llama.cpp=9222=cpu*
  - numpy=2.5.4
  - pip
  - pip:
      - anthropic==2.25.0
      - gguf==0.19.0
      - jinja2==3.1.6
      - jsonschema==4.26.0
      - lit==23.1.8
      - mlx[cpu]==0.32.5
      - mypy==2.5.0
      - nvidia-cuda-nvcc==13.3.73
      - nvidia-cuda-nvdisasm==13.3.73
      - nvidia-cuda-runtime==13.5.76
      - openai==3.76.1
      - pexpect==4.9.0
      - prometheus-client==0.27.0
      - pytest==9.2.0
      - ruff==0.17.8
      - safetensors==0.8.0
      - sentencepiece==0.2.3
      - tokenizers==0.23.3
      - transformers==5.27.1
# Only its headers and pycute are used, so scripts/setup.sh installs this without its dependencies.
# no-deps: nvidia-cutlass==4.2.0.0
