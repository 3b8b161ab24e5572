# Shared by the other scripts: finds uv and fills .venv. Expects $root to be the checkout.
# shellcheck shell=bash disable=SC2154

fail() {
    echo "Error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

ensure_uv() {
    PATH="$PATH:$root/.tools/bin"
    uv --version >/dev/null 2>&1 && return
    has python3 || fail "Tiller needs Python 3.11 or newer, and python3 is not on the PATH."
    echo "Installing uv into .tools/" >&2
    # Debian and Ubuntu ship Python without venv, but often with pip.
    if python3 -m venv "$root/.tools" >/dev/null 2>&1; then
        "$root/.tools/bin/python" -m pip install --quiet uv
    elif python3 -m pip --version >/dev/null 2>&1; then
        python3 -m pip install --quiet --upgrade --target "$root/.tools" uv
    else
        fail "This Python has neither venv nor pip; install uv, or the python3-venv package."
    fi
    PATH="$root/.tools/bin:$PATH"
}

# Usage: sync_environment [flags of `uv sync`]
sync_environment() {
    local venv="${UV_PROJECT_ENVIRONMENT:-$root/.venv}"
    local built_with="$venv/cmake-args" rebuild=""
    ensure_uv

    # uv does not notice a change of CMAKE_ARGS, and would keep a CPU build where a GPU is wanted.
    if [ -n "${CMAKE_ARGS:-}" ] && [ "$CMAKE_ARGS" != "$(cat "$built_with" 2>/dev/null)" ]; then
        uv cache clean --quiet llama-cpp-python
        rebuild="--reinstall-package=llama-cpp-python"
    fi
    if [ -n "$rebuild" ] || ! compgen -G "$venv/lib/*/site-packages/llama_cpp" >/dev/null; then
        has "${CXX:-c++}" || has g++ || has clang++ ||
            fail "Tiller needs a C++ compiler: build-essential, or xcode-select --install."
        echo "Compiling llama.cpp for this machine, unless uv has it cached." \
            "This happens once, and takes 3 to 10 minutes on two cores." >&2
    fi

    CMAKE_ARGS="${CMAKE_ARGS:-} \"-DCMAKE_PROJECT_INCLUDE=$root/scripts/llama-cpp.cmake\"" \
        uv sync --project "$root" --frozen --inexact --compile-bytecode \
        ${rebuild:+"$rebuild"} "$@"
    if [ -n "$rebuild" ]; then
        echo "$CMAKE_ARGS" >"$built_with"
    fi
    PATH="$venv/bin:$PATH"
}
