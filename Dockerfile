# One image for both halves. docker-compose.gpu.yml swaps the bases for NVIDIA's.
ARG BUILD_BASE=debian:bookworm-slim
ARG RUNTIME_BASE=debian:bookworm-slim

FROM ${BUILD_BASE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates git python3-venv \
    && python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir uv
ENV PATH=/opt/uv/bin:$PATH \
    UV_PROJECT_ENVIRONMENT=/opt/tiller \
    UV_PYTHON=/usr/bin/python3 \
    UV_LINK_MODE=copy \
    UV_COMPILE_BYTECODE=1
WORKDIR /src

# The dependencies first, so that a change of Tiller's own code does not compile llama.cpp again.
# The build suits this machine's CPU; for an image that moves, pass CMAKE_ARGS=-DGGML_NATIVE=OFF.
ARG CMAKE_ARGS=""
COPY pyproject.toml uv.lock scripts/llama-cpp.cmake ./
RUN CMAKE_ARGS="$CMAKE_ARGS -DCMAKE_PROJECT_INCLUDE=/src/llama-cpp.cmake" \
    uv sync --frozen --no-dev --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --no-editable
# The final image has no compiler, so it brings Tiller's kernels for every CPU of its architecture.
RUN /opt/tiller/bin/python -m tiller.llama.kernels

FROM ${RUNTIME_BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 libstdc++6 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home tiller \
    && install -d -o tiller -g tiller /models /data
COPY --from=build /opt/tiller /opt/tiller
ENV PATH=/opt/tiller/bin:$PATH \
    XDG_CACHE_HOME=/models \
    TILLER_DATA_DIR=/data \
    LLAMA_ARG_HOST=0.0.0.0 \
    LLAMA_ARG_PORT=8080
USER tiller
EXPOSE 8080
ENTRYPOINT ["tiller"]
