# NVIDIA GPUs, with the NVIDIA Container Toolkit. Untested: only its syntax has been checked.
#     docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: all
            capabilities: [gpu]

services:
  backend:
    <<: *gpu
    build:
      args:
        BUILD_BASE: nvidia/cuda:12.8.1-devel-ubuntu24.04
        RUNTIME_BASE: nvidia/cuda:12.8.1-runtime-ubuntu24.04
        # No GPU is visible during a build, so the architecture cannot be the native one.
        CMAKE_ARGS: -DGGML_CUDA=ON -DGGML_NATIVE=OFF
  backend-2: *gpu
  backend-3: *gpu
